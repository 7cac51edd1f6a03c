"""Logs as sites and spreadsheets really write them: no job is lost or shifted without a word."""

import gzip
import io
import json
import tarfile
from datetime import timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.history.formats.values import count
from gisfarm.model.windows import time_zone
from gisfarm.waits.traces import queues_of_trace
from tests.history.helpers import RECORDINGS, SAMPLES, has, read, read_clean
from tests.slurm.support import ACCOUNTING, accounted, collect_text
from tests.support.command import gisfarm, public

END = 1772615100
RAN, KILLED = (SAMPLES / "lsf10.lsb.acct").read_text().splitlines()
SWF_JOB = "1 0 15 400 2 90.5 -1 2 600 -1 1 4 1 -1 1 1 -1 -1"


@pytest.fixture
def log(tmp_path):
    def write(*lines, name="log"):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


def complaint_of(file):
    jobs, (complaint,) = read(file, chosen_zone=timezone.utc)
    assert jobs == []
    return complaint


@pytest.mark.parametrize(
    "title",
    [
        "sep=;\nFinished jobs of March 2026;;;;;\nExported;2026-03-04 08:00",
        "[root@n1 ~]$ sacct -S 2026-01-01 -E 2026-02-01 -o User,JobID\nsacct: warning: old",
        "$ sacct -P -o User,JobID,State",
        "```text\n# from the wiki",
    ],
)
@pytest.mark.parametrize("name", ["sacct.txt", "four.ccjl", "trace.swf", "openlava.lsb.acct"])
def test_a_title_is_no_fault(log, name, title):
    titled = log(title, (SAMPLES / name).read_text(), "```", name=name)
    assert read_clean(titled) == read_clean(SAMPLES / name)


@pytest.mark.parametrize(
    ("damaged", "sample"),
    [
        ("6|ann|COMPLETED|2026-03-01T08:00:00", SAMPLES / "sacct.txt"),
        ("0 10 100 4 90.5 2048", SAMPLES / "trace.swf"),
        (RAN[20:], SAMPLES / "openlava.lsb.acct"),
        ("=long ctime=5 end=9", RECORDINGS / "torque/accounting.log"),
    ],
)
def test_a_damaged_first_record_is_no_title(log, damaged, sample):
    jobs, (complaint,) = read(log(damaged, sample.read_text()))
    assert (len(jobs), "log:1: " in complaint) == (len(read_clean(sample)), True)


def test_what_is_passed_over_is_counted(log):
    file = log("March", "JobID|State|End", "1|RUNNING|", "2|FAILED|9", "7.0|FAILED|9", "Total||")
    assert gisfarm("history", "import", "--cluster", "c", file).stdout.splitlines()[1:] == [
        "Passed over lines above the first record or header: 1.",
        "Passed over jobs that have not ended: 1.",
        "Passed over steps that do not follow their job: 1.",
        "Passed over rows of totals or units: 1.",
    ]


@given(st.integers(0, 10**11))
def test_numbers_in_any_spelling(number):
    forms = (f"{number}.0", f"{number},00", f"{number:.11E}", f"{number:,}".replace(",", "\xa0"))
    assert {count("n", form) for form in forms} == {number}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1.000", "may be 1 or 1000"), ("1.77E+09", "lost its last digits"), ("1.5", "whole number")],
)
def test_numbers_that_cannot_be_trusted(text, cause):
    with pytest.raises(ValueError, match=cause):
        count("n", text)


@pytest.mark.parametrize(
    "text",
    [
        *("2026/03/04 09:05:00", "2026-03-04 09:05", "2026.3.4 9:05:00 AM", "04.03.2026 09:05"),
        *("4 Mar 2026 09:05:00", "March 4, 2026 9:05", "Wed Mar  4 09:05:00 UTC 2026"),
        *("2026-03-04T10:05:00.000+0100", "2026-03-04T09:05Z", "2026-03-04 04:05:00-05"),
        *("20260304090500", f"{END}.0", "1,772,615,100"),
    ],
)
def test_times_with_one_reading(log, text):
    has(*read_clean(log("Job ID;End Time", f"1;{text}"), chosen_zone=timezone.utc), end_time=END)


@pytest.mark.parametrize(
    "text", ["3/4/2026 09:05", "46085", "46085.378", "20260304", "2026-03-04 09:05:00 CET"]
)
def test_times_that_would_be_shifted_are_refused(log, text):
    assert f":2: sacct: End is '{text}'" in complaint_of(log("JobID;End", f"1;{text}"))


@pytest.mark.parametrize(
    "lines",
    [
        ("JobID,User,End,NCPUS,MaxRSS", "12.0,ann,9,8.0,", "12.0,,9,,2097152.0"),
        ("JobID,User,End,NCPUS,MaxRSS", "12,ann,9,8,", "12,,9,,2M"),
        ("JobID,End,NCPUS,MaxRSS", "12.0,9,8,", "12.0,9,,2M"),
        ("User\tJobID\tEnd\tNCPUS\tMaxRSS", "ann\t12\t9\t8", "\t12.batch\t9\t\t2M"),
        ("JobName|JobID|End|NCPUS|MaxRSS", "#fit|12|9|8|", "# note", "batch|12.batch|9||2M"),
        ("JobID^|^JobName^|^End^|^NCPUS^|^MaxRSS", "12^|^a|b^|^9^|^8^|^2M"),
        ("JobID|JobName|End|NCPUS|MaxRSS", "12|two", "or three", "lines|9|8|1,5M"),
        ("JobID,End,NCPUS,MaxRSS,JobName", '12,9,8,2M,"two', 'lines"'),
    ],
)
def test_one_job_with_its_step(log, lines):
    has(*read_clean(log(*lines)), local_id="12", end_time=9, cpus=8, used_memory_mb=2)


def test_a_name_cannot_bring_a_header_of_its_own_past_the_delimiter(log):
    lines = ("JobID;End;JobName", "1;9;fit", "JobID|End|User", "7|9|bo", "2;9;plot")
    jobs, complaints = read(log(*(line.replace(";", "|#~%|") for line in lines)))
    assert ([job.local_id for job in jobs], len(complaints)) == (["1", "2"], 2)


def test_steps_alone_are_a_fault(log):
    assert "has only steps" in complaint_of(log("JobID|End", "12.batch|9", "12.0|9"))


def test_bars_go_to_the_text_that_can_hold_them(log):
    file = log("JobID|JobName|End|User|Constraints", "1|a|9|bo|x|y", "2|a|b|9|bo|x|y")
    assert [(job.name, job.user) for job in read_clean(file)] == [("a", "bo"), ("a|b", "bo")]
    has(*read_clean(log("JobID|End|WorkDir|User", "1|9|/a|b|bo")), user="bo")


def test_bars_that_could_shift_a_user_are_refused_unless_other_lines_tell(log):
    header, unsure = "JobID|End|JobName|User|Partition|Constraints", "2|9|align|bo|long|ice|genoa"
    assert "cannot be told apart" in complaint_of(log(header, unsure))
    _, job = read_clean(log(header, "1|9|fit|bo|long|", unsure))
    has(job, name="align", user="bo", queue="long")


@pytest.mark.parametrize(
    ("memory", "resources", "megabytes"),
    [
        ("2147485648Mn", "", 8000),
        (f"{2**63 + 2000}Mn", "", 8000),
        ("2097153.95Gn", "", None),
        ("4294967294M", "", None),
        ("0?", "", None),
        ("2Gn", "cpu=4,mem=8000M", 8000),
    ],
)
def test_requested_memory(log, memory, resources, megabytes):
    file = log("JobID|End|NNodes|NCPUS|ReqMem|ReqTRES", f"1|9|1|4|{memory}|{resources}")
    has(*read_clean(file), requested_memory_mb=megabytes)


def test_marks_for_no_value(log):
    header = "JobID|Start|End|TimelimitRaw|MaxRSS"
    file = log(header, "1|4294967294|9|4294967295|16?", "1.batch||9||16?")
    has(*read_clean(file), start_time=None, time_limit_seconds=None, used_memory_mb=None)


@pytest.mark.parametrize(
    ("job_id", "hosts", "cause"),
    [
        ("24_[1,4,9,...]", "", "SLURM_BITSTR_LEN=0"),
        ("24_[1,4,9", "", "SLURM_BITSTR_LEN=0"),
        ("24_[0-3999999%5]", "", "limit of 100,000"),
        ("24_[0-999999999999999999]", "", "limit of 100,000"),
        ("24", "n[1-3999999]", "limit of 100,000"),
        ("24", "n" + "[1-9999]" * 500, "limit of 100,000"),
        ("24", "n" * 5000 + "[1-99999]", "limit of 100,000"),
        ("24", "n[1-3,7+", "a whole list"),
        ("24_[1-99999]", "n[1-9999]", "tasks may share"),
    ],
    ids=lambda text: text[:20],
)
def test_lists_that_are_cut_or_vast(log, job_id, hosts, cause):
    assert cause in complaint_of(log("JobID|End|NodeList", f"{job_id}|9|{hosts}"))


def test_lsf_tasks_that_share_a_line(log):
    jobs = read_clean(log(RAN, KILLED.replace(" 1 2 6 1 ", " 2 2 3 1 10 14 4 ")))
    assert [(job.local_id, job.outcome) for job in jobs] == [
        ("640[1]", "completed"),
        *((f"640[{index}]", "cancelled") for index in (2, 3, 10, 14)),
    ]
    assert "limit of 100,000" in complaint_of(log(KILLED.replace(" 2 6 1 ", " 2 2000000000 1 ")))
    assert "list cannot be read" in complaint_of(log(KILLED.partition(" 5136")[0]))


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [(19, "node_fail"), (23, "cancelled"), (26, "node_fail"), (27, "cancelled"), (99, "failed")],
)
def test_lsf_reasons(log, reason, outcome):
    assert read_clean(log(KILLED.replace('"" 14 ""', f'"" {reason} ""')))[0].outcome == outcome


@pytest.mark.parametrize(
    ("request_", "megabytes"),
    [
        ("select[mem>9] rusage[mem=500.00:swp=1]", 1000),
        ("rusage[tmp=5, mem=2GB/task]", 6144),
        ("rusage[mem=(1G 3G):duration=(5)/job]", 6144),
        ("rusage[mem=1G/job]", 1024),
        ("rusage[mem=1||mem=2]", None),
        ("rusage[ngpus_physical=1:gmem=5]", None),
    ],
)
def test_lsf_requested_memory_and_time(log, request_, megabytes):
    line = RAN.replace('0 1 "wn1" 64', '0 2 "2*wn1" "wn2" 64')
    asked = line.replace('"normal" ""', f'"normal" "{request_}"')
    effective = line.replace('"0" 0 -1 0 0 ""', f'"0" 0 5400 0 0 "{request_}"')
    has(*read_clean(log(asked)), requested_memory_mb=megabytes, time_limit_seconds=None)
    has(*read_clean(log(effective)), requested_memory_mb=megabytes, time_limit_seconds=5400)


def test_the_run_limit_in_a_real_lsf_log():
    has(read_clean(public("lsf/xdmod-9.1/lsb.acct"))[0], time_limit_seconds=12 * 3600)


def test_pbs_jobs_that_were_deleted_before_they_started(log, tmp_path):
    (tmp_path / "logs").mkdir()
    log(
        "03/03/2026 10:00:00;Q;1.s;user=ann queue=q ctime=1772528400 qtime=1772528400",
        "03/03/2026 10:00:00;Q;2.s;queue=q",
        "03/03/2026 10:00:00;Q;3.s;queue=q",
        "03/03/2026 10:00:01;S;3.s;queue=q",
        name="logs/20260303",
    )
    log(*(f"03/04/2026 10:05:00;D;{n}.s;requestor=ann" for n in range(1, 5)), name="logs/20260304")
    has(read_clean(tmp_path / "logs")[0], outcome="cancelled", user="ann", end_time=END)
    jobs = read_clean(tmp_path / "logs", chosen_zone=time_zone("Europe/Rome"))
    assert [(job.local_id, job.end_time) for job in jobs] == [("1.s", END), ("2.s", END)]


@pytest.mark.parametrize(
    "line",
    [
        SWF_JOB.replace(" ", "\t") + "\tflow-a\t1",
        SWF_JOB + " ; late, again",
        SWF_JOB.replace(" ", ","),
        SWF_JOB.replace(" ", ", "),
        SWF_JOB.replace(" ", ";").replace(".", ","),
    ],
)
def test_traces_with_more_columns_or_other_separators(log, line):
    file = log("Job Submit Wait", line)
    has(*read_clean(file), cpus=2, cpu_seconds=180, end_time=415)
    assert [len(queue) for queue in queues_of_trace(file)] == [1]


def test_two_jobs_on_one_line_of_a_trace(log):
    assert "several jobs" in complaint_of(log(f"{SWF_JOB} {SWF_JOB}"))


def test_a_document_copied_from_a_page(log):
    document = {"jobId": 1, "cluster": "c", "startTime": "5.0", "duration": 4.0}
    document["resources"] = [{"hostname": "n", "hwthreads": [0.0, "1"]}]
    has(*read_clean(log("```json", "// a job", json.dumps(document), "```")), end_time=9, cpus=2)


def tar_header(kind, size):
    member = tarfile.TarInfo("lab/data.json")
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


def tar_of_one_job():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(SAMPLES / "meta.json", "lab/meta.json")
        return packed.getvalue()


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        *(
            (tar_header(kind, 2**40), "claims 1,099,511,627,776")
            for kind in (b"L", b"K", b"x", b"g")
        ),
        (tar_header(b"0", -512), "tar file"),
        (tar_header(b"0", 2**60), "ends too soon"),
        (tar_header(b"L", 0) * 2000, "cannot be read"),
        (b"x" * 512 + tar_of_one_job(), "is damaged"),
        (b"", "ends too soon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tar_file_is_refused_at_once(tmp_path, rest, cause):
    (tmp_path / "a.tgz").write_bytes(gzip.compress(tar_of_one_job() + rest))
    jobs, (complaint,) = read(tmp_path / "a.tgz")
    assert (len(jobs), cause in complaint) == (1, True)


def test_linked_folders_are_entered_once(log, tmp_path):
    for name in "logs", "old":
        (tmp_path / name).mkdir()
    log("job_id:1|end_time:9", name="old/log")
    (tmp_path / "logs/old").symlink_to(tmp_path / "old")
    (tmp_path / "logs/loop").symlink_to(tmp_path / "logs")
    assert len(read_clean(tmp_path / "logs")) == 1


def test_a_name_is_the_same_however_its_accents_are_stored(log):
    file = log("JobID,End,User,JobName", "1,9,Jose\u0301,a\xa0b", "2,9,Jos\xe9,a b")
    assert {(job.user, job.name) for job in read_clean(file)} == {("José", "a b")}


@pytest.mark.parametrize(
    ("used", "megabytes"), [("1048577", 2), ("5", 1), ("1025K", 2), ("2G", 2048)]
)
def test_the_provider_and_the_importer_round_memory_alike(used, megabytes, log):
    answer = accounted("1") + accounted("1.batch", MaxRSS=used)
    (live,) = collect_text(1700000000, config=ACCOUNTING, sacct=answer).finished_jobs
    (imported,) = read_clean(log("JobID|End|MaxRSS", "1|9|", f"1.batch|9|{used}"))
    assert live.used_memory_mb == imported.used_memory_mb == megabytes
