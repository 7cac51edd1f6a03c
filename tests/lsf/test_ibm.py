"""IBM's LSF, as the Volclava recording under IBM's name and in IBM's JSON."""

import pytest

from gisfarm.providers.lsf.output import parse_product
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Result
from tests.lsf.cluster import BASIC_JSON, JSON, JSON_ALL, LONG, Cluster, json_listing, json_record

JOBS = Cluster().collect().jobs
RECORDS = [json_record(job, Calendar(0, "UTC")) for job in JOBS]


def version_10(answer):
    cluster = Cluster().as_ibm("10.1.0.6")
    cluster.answers[JSON] = cluster.answers[JSON_ALL] = answer
    return cluster


@pytest.mark.parametrize("chunk_bytes", [1, 7, 10**6])
def test_json_gives_the_same_jobs(chunk_bytes):
    cluster = version_10("Cannot connect to LSF. Please wait ...\n" + json_listing(*RECORDS))
    cluster.chunk_bytes = chunk_bytes
    assert cluster.collect().jobs == JOBS
    assert [call for call in cluster.calls if "bjobs" in call] == [JSON]


@pytest.mark.parametrize("version", ["9.1.3.0", "10.1.0.0"])
def test_older_versions_are_not_asked_for_json(version):
    cluster = Cluster().as_ibm(version)
    farm = cluster.collect()
    assert (farm.jobs, farm.lrms_version) == (JOBS, version)
    assert JSON not in cluster.calls


@pytest.mark.parametrize(
    "answer",
    [
        Result("", "Usage: bjobs [-h] [-V]", 255),
        Result("", "<PEND_REASON> in the format string is not a valid field name.", 99),
        "",
        json_listing(*RECORDS)[:2000],
        json_listing(*RECORDS)[:-1],
        json_listing(*RECORDS).replace('"JOBS": 16', '"JOBS": 17'),
        json_listing(*RECORDS).replace("two words", 'x"}, {"JOBID": "9", "STAT": "RUN'),
        json_listing({"OTHER": "shape"}),
    ],
    ids=range(8),
)
def test_json_that_is_refused_or_unsound_gives_way_to_the_long_listing(answer):
    cluster = version_10(answer)
    assert cluster.collect().jobs == JOBS
    assert LONG in cluster.calls


def test_a_recording_with_finished_jobs_serves_a_run_without():
    cluster = version_10(json_listing(*RECORDS))
    cluster.answers[JSON] = cluster.answers[BASIC_JSON] = Result("", "not in the recording", 127)
    assert cluster.collect().jobs == JOBS
    assert LONG not in cluster.calls


def test_a_record_that_holds_an_error():
    farm = version_10(json_listing(*RECORDS, {"JOBID": "77", "ERROR": "not found"})).collect()
    assert (farm.jobs, farm.problems[0].detail) == (JOBS, "'77'")


def test_no_jobs_with_an_exit_code():
    cluster = version_10(Result(json_listing(), "", 255))
    cluster.answers["bqueues -w"] = "QUEUE_NAME NJOBS\nnormal 0\n"
    farm = cluster.collect()
    assert (farm.job_counts().total, farm.problems) == (0, ())


def test_a_finished_job():
    ended = {
        "STAT": "EXIT",
        "FINISH_TIME": "Dec 25 08:59 L",
        "EXIT_CODE": "140",
        "EXIT_REASON": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
        "CPU_USED": "12.4 second(s)",
        "MAX_MEM": "2 Gbytes",
    }
    cluster = version_10(json_listing(RECORDS[0] | ended, *RECORDS[1:]))
    (finished,) = cluster.collect(finished_since=1798189170).finished_jobs
    assert finished[1:] == ("timeout", 1798189140, 140, 12, None, 2048, None)


@pytest.mark.parametrize("visible", [[], RECORDS[:1]])
def test_hidden_jobs_are_not_a_smaller_farm(visible):
    farm = version_10(json_listing(*visible)).collect()
    assert farm.job_counts() is None
    assert "SECURE_JOB_INFO_LEVEL" in farm.problems[0].public


def test_a_version_of_any_length_can_be_compared():
    assert parse_product(
        f"IBM Spectrum LSF 10.2.{'9' * 5000}, Jan 1 2026\nMy cluster name is c\n"
    ).has_json
