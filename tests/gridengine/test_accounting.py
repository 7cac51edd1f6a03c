"""The accounting file: its records, `history import`, and reading only its end."""

import gzip
import os
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.gridengine.accounting import Accounting, whole_records
from gisfarm.providers.gridengine.cell import AccountingFiles
from gisfarm.runner.live import LiveRunner
from tests.providers.systems import Tampering
from tests.support.command import gisfarm
from tests.support.published import history
from tests.support.standins import RECORDINGS

START = 1_700_000_000


def record(number=1, end=START + 60, failed=0, status=0, category="NONE", **more):
    host, task, peak = more.get("host", "n1"), more.get("task", "NONE"), more.get("peak", 0)
    return (
        f"all.q:{host}:staff:ann:job:{number}:sge:0:{end - 70}:{end - 60}:{end}:{failed}:{status}"
        f":60:1.0:1.0:2048.000000:{'0:' * 14}physics:defaultdepartment:smp:2:0:30.000000:0.0:0.0"
        f":{category}:0.000000:{task}:{peak}.000000:0:0\n"
    )


def read(text):
    accounting = Accounting(["gpu"])
    runs = (accounting.read(one) for _, one in whole_records(enumerate(text.split("\n"))))
    return list(filter(None, runs))


def test_a_parallel_job_has_its_tasks_hosts_and_time():
    category = "-U staff -l gpu=1,h_rt=7200,h_vmem=1G -soft -l h_rt=1 -pe smp 2"
    (run,) = read(record(host="n2", task="1.n2") + record(category=category))
    assert run.job[:8] == ("1", "unknown", ("all.q",), "ann", "staff", "physics", "job", 2)
    assert (run.job.hosts, run.job.time_limit_seconds) == (("n1", "n2"), 7200)
    assert run[1:] == ("completed", START + 60, 0, 60, 2048, 2, 2)


@pytest.mark.parametrize(
    ("failed", "status", "category", "peak", "outcome"),
    [
        (0, 1, "NONE", 0, "failed"),
        (37, 137, "NONE", 0, "timeout"),
        (37, 137, "-l h_rt=60", 0, "timeout"),
        (37, 137, "-l h_vmem=1M", 2**21, "out_of_memory"),
        (100, 138, "-l s_rt=55", 0, "timeout"),
        (100, 137, "-l h_rt=600", 0, "cancelled"),
        (100, 139, "NONE", 0, "failed"),
        (25, 99, "NONE", 0, "preempted"),
        (19, 0, "NONE", 0, "node_fail"),
        (15, 0, "NONE", 0, "failed"),
    ],
)
def test_outcomes(failed, status, category, peak, outcome):
    (run,) = read(record(failed=failed, status=status, category=category, peak=peak))
    assert run.outcome == outcome


@given(st.text(":\n#ab1 ,="))
def test_colons_and_line_breaks_in_a_request_change_nothing(text):
    assert read(record(category=f"-soft -l arch={text}") + record(2)) == read(record() + record(2))


@given(st.integers(0, 44), st.text("0123456789.-:eINF x", max_size=25))
def test_a_damaged_field_is_read_or_refused(position, text):
    fields = record().split(":")
    fields[position] = text
    try:
        runs = read(":".join(fields))
    except ValueError as error:
        assert "must be" in str(error) or "field" in str(error) or "before it" in str(error)
    else:
        assert all(run.end_time >= run.job.start_time and run.job.cpus > 0 for run in runs)


def test_milliseconds_and_further_fields():
    fields = record().strip().split(":")
    fields[8:11] = (f"{value}250" for value in fields[8:11])
    assert read(":".join([*fields, "NONE", "0", "master"])) == read(record())


def test_import_names_a_bad_line_and_keeps_the_rest(tmp_path):
    real = (RECORDINGS / "gridengine/accounting.log").read_text()
    (tmp_path / "accounting").write_text(real + record(77).replace(":60:1.0", ":soon:1.0"))
    done = gisfarm("history", "import", "--cluster", "lab", tmp_path / "accounting", expect=1)
    assert f"accounting:{real.count(chr(10)) + 1}:" in done.stderr
    assert "ru_wallclock is 'soon'" in done.stderr
    assert {name: row["state"] for name, row in history().items()} == {
        **dict.fromkeys(["1", "3.1", "3.2", "4"], "completed"),
        "2": "failed",
        "5": "timeout",
        "13": "cancelled",
    }


def finished(file, since, until=None):
    """The numbers of the jobs, and the bytes that were read."""
    sizes = []

    def measure(output):
        sizes.append(len(output))
        return output, 0

    with closing(Tampering(LiveRunner(JobManagerSettings()), None, measure)) as runner:
        source = AccountingFiles(runner, file)
        runs = source.finished(source.files(), Accounting([]), since, until)
    return [int(run.job.local_id) for run in runs], sum(sizes)


def records(first, last):
    return "".join(record(number, START + number) for number in range(first, last))


def test_only_the_end_of_a_long_file_is_read(tmp_path):
    file = tmp_path / "accounting"
    late, unfinished = record(99999, START), record(40000, START + 40000)[:-3]
    file.write_text(records(0, 30000) + late + unfinished)
    numbers, size = finished(file, START + 29900)
    assert numbers == [*range(29900, 30000), 99999] and size < file.stat().st_size / 10
    numbers, size = finished(file, START + 25000, START + 25100)
    assert numbers == [*range(25000, 25101), 99999] and size < file.stat().st_size / 2


def test_rotated_files_are_read_only_if_they_are_recent(tmp_path):
    for suffix, first in {".2.gz": 0, "-20231114.gz": 100, ".0": 200, "": 300, ".bak": 400}.items():
        file, content = tmp_path / f"accounting{suffix}", records(first, first + 100).encode()
        file.write_bytes(gzip.compress(content) if "gz" in suffix else content)
        os.utime(file, (START + first + 99, START + first + 99))
    numbers, size = finished(tmp_path / "accounting", START + 150)
    assert numbers == list(range(150, 400)) and size < len(records(0, 350))
    assert finished(tmp_path / "missing", START) == ([], 0)
