import os
import stat
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.cli import main
from gisfarm.config import load_settings
from gisfarm.history import apel
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from tests.history.apel_reader import records_in, taken_from

START = 1_790_000_000
SETTINGS = """
site: FJORD-T2
glue: {endpoint_url: 'https://ce.example.org:8443/arex', benchmark: {hepscore23: 15.2, hs06: 14}}
jobmanagers: [{provider: slurm, queues: {'old*': {benchmark: {hs06: 9.5}}}}]
"""


def job(local_id, **fields):
    known = {"submit_time": START - 5, "start_time": START, "end_time": START + 100}
    known |= {"queue": "short", "cpu_seconds": 350, "cpus": 4, "grid_user": "/CN=Ann"}
    return JobRecord("redfin", str(local_id), "batch")._replace(**known | fields)


def store(*jobs):
    with open_history(load_settings(), create=True) as history:
        history.add(jobs)


@pytest.fixture
def folder(tmp_path, configure):
    configure(SETTINGS)
    return tmp_path / "outgoing"


def export(folder, *options):
    return main(["history", "export", "--format", "apel", "-o", str(folder), *options])


def sent(folder, *options):
    assert export(folder, *options) == 0
    return [record["LocalJobId"] for record in records_in(*taken_from(folder))]


def test_a_record(folder):
    fields = {"user": "atlas01", "vo": "atlas", "fqan": "/atlas/Role=production"}
    store(job(1, hosts=("n1", "n2"), used_memory_mb=2, grid_user="/CN=José", **fields))
    export(folder)
    assert records_in(*taken_from(folder)) == [
        {
            "Site": "FJORD-T2",
            "SubmitHost": "https://ce.example.org:8443/arex",
            "InfrastructureDescription": "GISFARM-ARC-SLURM",
            "ServiceLevelType": "hepscore23",
            "ServiceLevel": "15.2",
            "MachineName": "redfin",
            "Queue": "short",
            "LocalJobId": "1",
            "LocalUserId": "atlas01",
            "GlobalUserName": "/CN=Jos\\xC3\\xA9",
            "FQAN": "/atlas/Role=production",
            "VO": "atlas",
            "WallDuration": "100",
            "CpuDuration": "350",
            "Processors": "4",
            "NodeCount": "2",
            "StartTime": str(START),
            "EndTime": str(START + 100),
            "InfrastructureType": "grid",
            "MemoryReal": "2048",
        }
    ]


def test_a_queue_has_its_own_benchmark_and_none_is_invented(folder, configure, capfd):
    store(job(1, queue="old2", vo="dune", fqan="/pilots"))
    export(folder)
    (record,) = records_in(*taken_from(folder))
    assert (record["ServiceLevelType"], record["ServiceLevel"]) == ("hepspec", "9.5")
    assert (record["VO"], record.get("FQAN")) == ("dune", None)
    configure("site: FJORD-T2")
    export(folder, "--again")
    (record,) = records_in(*taken_from(folder))
    assert not {"ServiceLevelType", "ServiceLevel"} & record.keys()
    assert "no HEPscore for 1 job" in capfd.readouterr().err


def test_each_job_goes_once_and_late_ones_go_too(folder):
    store(job(1), job(2, grid_user=None), job(3, cpu_seconds=None))
    assert sent(folder) == ["1"]
    assert sent(folder) == []
    long_ago = {"submit_time": START - 9000, "start_time": START - 8000, "end_time": START - 7000}
    store(job(2), job(3), job(4, **long_ago))
    assert sent(folder) == ["2", "3", "4"]
    corrected = job(1, source="accounting", start_time=START + 20)
    store(corrected, job(2, start_time=START + 500, end_time=START + 600))
    assert sent(folder) == ["2"]
    assert len(sent(folder, "--again")) == 5
    assert sent(folder) == []


def test_a_trial_takes_nothing_from_the_real_folder(folder, tmp_path, capfd):
    store(job(1))
    export("-")
    assert len(records_in(capfd.readouterr().out)) == 1
    assert sent(tmp_path / "trial") == ["1"]
    assert sent(folder) == ["1"]


def test_local_jobs_go_only_on_request(folder):
    now = int(time.time())
    store(job(1, grid_user=None, vo="atlas"), job(2, grid_user=None, end_time=now))
    assert sent(folder) == []
    export(folder, "--local-jobs")
    (record,) = records_in(*taken_from(folder))
    assert (record["LocalJobId"], record["InfrastructureType"]) == ("1", "local")


def test_jobs_that_apel_cannot_take_are_counted_and_named(folder, capfd):
    store(
        *(job(number, cpu_seconds=None) for number in range(1, 13)),
        job(20, cpu_seconds=0),
        job(21, end_time=START - 1),
        job(22, end_time=2 * START),
        job(23, end_time=None),
        job(24, start_time=None, cpu_seconds=0),
    )
    assert sent(folder) == ["20"]
    assert capfd.readouterr().err.replace("gisfarm: ", "").splitlines() == [
        "left out 2 jobs: an end before the start, or in the future: 21, 22",
        "left out 1 job: no known start or end: 23",
        "left out 12 jobs: no measured CPU time: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ...",
    ]


def test_messages_keep_within_the_limits(folder):
    wide = dict.fromkeys(("grid_user", "fqan", "user", "queue"), "/" + "x" * 250)
    store(*(job(n) for n in range(1500)), *(job(n, **wide) for n in range(1500, 2500)))
    export(folder)
    messages = taken_from(folder)
    assert max(len(records_in(one)) for one in messages) == 1000
    assert 490_000 < max(map(len, messages)) <= 500_000
    assert sorted(int(one["LocalJobId"]) for one in records_in(*messages)) == list(range(2500))


@pytest.mark.parametrize("step", ["_write_durably", "_note", "_release"])
@pytest.mark.parametrize("is_done", [False, True], ids=["before", "after"])
def test_a_killed_run_neither_loses_nor_repeats_a_job(folder, monkeypatch, step, is_done):
    monkeypatch.setattr(apel, "MAX_RECORDS", 2)
    store(*map(job, range(6)))
    if not (child := os.fork()):
        real, calls = getattr(apel, step), []

        def dying(*arguments):
            calls.append(arguments)
            if len(calls) == 1 or is_done:
                real(*arguments)
            if len(calls) == 2:
                os.kill(os.getpid(), 9)

        try:
            setattr(apel, step, dying)
            export(folder)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9
    first = [record["LocalJobId"] for record in records_in(*taken_from(folder))]
    assert sorted(first + sent(folder)) == list("012345")
    assert [file for file in folder.rglob("*") if file.is_file()] == []


def test_messages_are_for_the_folders_group_and_nobody_else(folder):
    folder.mkdir()
    folder.chmod(0o2775)
    store(job(1))
    export(folder)
    modes = sorted(stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*"))
    assert modes == [0o660, 0o2770]


def test_a_folder_that_cannot_be_written_costs_no_job(folder, capfd):
    store(job(1))
    folder.touch()
    assert export(folder) == 1
    assert f"{folder}: cannot be written" in capfd.readouterr().err
    folder.unlink()
    assert sent(folder) == ["1"]


PIECES = st.sampled_from(["%", "%%", "\n", "\r", "\x85", "\u2028", "\x1c", "\nVO: cms", ":", " "])
TEXT = st.lists(PIECES | st.characters(), max_size=12).map(lambda pieces: "".join(pieces))


@given(
    st.fixed_dictionaries(dict.fromkeys(("user", "grid_user", "queue", "vo", "fqan"), TEXT)), TEXT
)
def test_no_text_adds_a_field_or_a_record(texts, local_id):
    text = apel.format_record(job(f"7{local_id}", **texts), {"Site": "S"})
    first, second = records_in(apel.HEADER + text * 2)
    keys = {"LocalUserId", "GlobalUserName", "Queue", "VO", "FQAN", "MachineName", "Processors"}
    assert first == second
    assert (
        first.keys() - keys
        == {*records_in(apel.HEADER + apel.format_record(job(7), {"Site": "S"}))[0]} - keys
    )
    assert first["CpuDuration"] == "350"
    assert ("VO" in first) == bool(texts["vo"].strip(" "))


def test_an_imported_cpu_time_of_under_a_second_was_measured(folder, tmp_path):
    times = "c|COMPLETED|2026-03-01T08:00:00|2026-03-01T08:00:01"
    rows = f"JobID|Cluster|State|Start|End|TotalCPU\n1|{times}|00:00.035\n2|{times}|00:00:00\n"
    (tmp_path / "sacct.txt").write_text(rows)
    assert main(["history", "import", str(tmp_path / "sacct.txt")]) == 0
    assert sent(folder, "--local-jobs") == ["1"]
