"""Output of other sites and versions, in the formats that the provider reads."""

import pytest

from gisfarm.providers.lsf import completeness, jobs, nodes, queues
from gisfarm.providers.lsf.groups import parse_groups
from gisfarm.providers.lsf.long_listing import read_long_listing
from gisfarm.providers.lsf.output import parse_product
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Result
from tests.lsf.cluster import Answered
from tests.support.command import public

CALENDAR = Calendar(1798188891, "UTC")


def sample(name):
    return public(f"lsf/{name}").read_text("utf-8")


def command(name, *options):
    return Answered(["bjobs", *options], Result(sample(name), "", 0), 100)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sanger-9.1.3/lsid.txt", ("ibm", "9.1.3.0", "pcs5", False)),
        ("ensembl-hive/lsid-10.1.0.0.txt", ("ibm", "10.1.0.0", "YODA", False)),
        ("ensembl-hive/lsid-10.1.0.6.txt", ("ibm", "10.1.0.6", "EBI", True)),
        ("ensembl-hive/lsid-openlava-2.2.txt", ("openlava", "2.2", "openlava", False)),
    ],
)
def test_lsid(name, expected):
    product = parse_product(sample(name))
    assert (*product, product.has_json) == expected


def test_long_queue():
    ((queue, host_list, users, *_),) = queues.parse_queues(
        sample("sanger-9.1.3/bqueues-l.txt"), "UTC", 0
    )
    assert (queue.priority, queue.max_running_jobs) == (500, 20)
    assert (queue.max_wall_seconds, queue.max_memory_mb) == (172800, 256000)
    assert (host_list, users) == (("pcs5a", "pcs5b+1", "others+2"), ("all",))


def test_queue_tables():
    assert queues.parse_queue_slots(sample("sanger-9.1.3/bqueues.txt"))["long"] == 31686
    assert queues.parse_queue_slots(sample("lsfmonitor/bqueues-w-pjobs.txt")) == {"normal": 2}


@pytest.mark.parametrize(
    ("name", "free"), [("bhosts-w.txt", [16, 16, 0, 2, 4]), ("bhosts.txt", [8, 16, 0, 6, 8])]
)
def test_hosts(name, free):
    machines = nodes.parse_machines(sample("sanger-9.1.3/lshosts.txt"))
    hosts = nodes.nodes_of(
        nodes.parse_batch_hosts(sample(f"sanger-9.1.3/{name}")), machines, {}, {}, {}
    )
    assert [node.free_cpus for node in hosts] == free
    assert {(n.usable, n.architecture, n.memory_mb) for n in hosts} == {(True, "X86_64", 262041)}


def test_host_groups_with_administrators():
    assert parse_groups(sample("lsfmonitor/bmgroup-w-r.txt"))["pd"][-2:] == ("dm003", "dm005")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lsfmonitor/bjobs-UF.txt", ("101", "user00001", "Tesf for lsfMonitor", 2, None)),
        ("lsfmonitor/bjobs-UF-openlava4.txt", ("305", "user01.example", "sleep 1000", 2, None)),
        ("toil/bjobs-l-running.txt", ("2924748", "exampleuser", "toil_job_64", 1, 605100)),
    ],
)
def test_running_jobs(name, expected):
    (job,) = read_long_listing(
        command(name, "-UF" if "UF" in name else "-l"), CALENDAR
    ).jobs.values()
    assert (job.local_id, job.user, job.name, job.cpus, job.time_limit_seconds) == expected
    assert (job.state, len(job.hosts)) == ("running", 1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bjobs-l-done.txt", ("pub.8h", "completed", 0, 86)),
        ("bjobs-l-exit.txt", ("pub.1h", "failed", 42, 6)),
        ("bjobs-l-with-year.txt", ("normal", "failed", 127, 0)),
    ],
)
def test_finished_jobs(name, expected):
    (ended,) = read_long_listing(command(f"gc3pie/{name}", "-l"), CALENDAR).finished.values()
    assert (*ended.job.queues, ended.outcome, ended.exit_code, ended.job.wall_seconds) == expected


@pytest.mark.parametrize(
    ("name", "number", "status"),
    [
        ("ensembl-hive/bjobs-w.txt", "6388676", "RUN"),
        ("sanger-9.1.3/bjobs-pending.txt", "4015755", "PEND"),
        ("sanger-9.1.3/bjobs-array.txt", "4019986", "RUN"),
    ],
)
def test_rolls(name, number, status):
    found = completeness.read_roll(command(name))
    assert sum(found.unfinished.values()) == len(sample(name).strip().splitlines()) - 1
    assert next(found.rows(number)).status == status


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("parallelcluster-fork-10/bjobs-json.json", 6, {"local_id": "217", "state": "running"}),
        ("parallelcluster-fork-10/bjobs-p-json.json", 2, {"state": "idle", "name": "sleep 1h"}),
        ("batcheuphoria-10/bjobs-json-finished.json", 6, {"end_time": 1767779940}),
        ("batcheuphoria-10/bjobs-json-hms-1.json", 1, {"used_memory_mb": 5324, "wall_seconds": 1}),
        ("batcheuphoria-10/bjobs-json-hms-2.json", 1, {"time_limit_seconds": 600}),
        ("ridgeback-10/bjobs-json-exit.json", 1, {"outcome": "cancelled"}),
        (
            "ridgeback-10/bjobs-json-pend.json",
            1,
            {"pending_reason": "New job is waiting for scheduling"},
        ),
        ("buildtest-10/bjobs-json-psusp.json", 1, {"state": "held", "group": "GEN014ECPCI"}),
    ],
)
def test_json(name, count, expected):
    records = list(jobs.json_records([sample("ridgeback-10/please-wait.txt"), sample(name)]))
    # Some of these sites did not ask for the id or the queue.
    entries = [jobs.parse_record({"JOBID": "1", "QUEUE": "q"} | r, CALENDAR) for r in records]
    values = entries[0]._asdict() | getattr(entries[0], "job", entries[0])._asdict()
    assert (len(entries), {key: values[key] for key in expected}) == (count, expected)
