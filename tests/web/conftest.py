"""One farm that most tests read. Every personal text in it holds SECRET."""

import contextlib
import socket
import time

import pytest

from gisfarm.history.record import JobRecord
from gisfarm.model import GridIdentity, Queue, Window
from tests.monitor.conftest import outside_any_job  # noqa: F401
from tests.support.command import free_port
from tests.support.directory import PrivateDirectory
from tests.support.reports import datagram, store_reports
from tests.support.samples import sample_farm, sample_job
from tests.web.support import Served, chromium, entries_of, fresh_snapshot, store_history

SECRET = "s3cret"
SCRIPT = "<script>alert(1)</script>"
ODD_QUEUE = 'a/b & "c",d?'
NOW = int(time.time())
# With these, every template is rendered with something to show.
PATHS = (
    *("queues", "queue?queue=long", "queue?queue=long&span=month", "jobs", "jobs?offset=100"),
    *("job?id=7", "job?id=5", "job?id=9", "jobs?state=held", "job?report=2", "history", "reports"),
    *("explorer", "explorer?key=WorkerNode&by=MemoryMax"),
)


def _farm():
    owned = {"user": f"{SECRET}-user", "name": f"{SECRET}-name", "submit_time": NOW - 900}
    grid = GridIdentity(f"{SECRET}-gridid", f"/CN={SECRET}", None, f"Executable={SECRET};")
    started = {"start_time": NOW - 600, "wall_seconds": 600, "hosts": ("n1",)}
    why = f"Dependency on {SECRET}-reason"
    jobs = [
        sample_job("7", "running", "long", **owned, **started, grid=grid),
        sample_job("8", "running", "short", **{**owned, "name": SCRIPT}, **started),
        sample_job("9", "held", "long", **owned, pending_reason="Dependency", pending_detail=why),
        sample_job("10[1].x", "idle", ODD_QUEUE, **owned)._replace(queues=(ODD_QUEUE, "long")),
        *(
            sample_job(f"20_{n}", "idle", "long", **owned, pending_reason="Priority")
            for n in range(116)
        ),
    ]
    long = Queue(
        "long",
        node_names=("n1", "n2"),
        max_wall_seconds=129600,
        run_windows=(Window.parse("2001-01-01 08:00-2001-01-01 18:00", "UTC"),),
        restricted=True,
        authorized_subjects=(f"/CN={SECRET}",),
        estimated_wait_seconds=5400,
        worst_wait_seconds=7200,
    )
    queues = (long, Queue("short", node_names=("n1",)), Queue(ODD_QUEUE))
    return sample_farm(queues=queues, jobs=tuple(jobs))


def _records():
    names = ("user", "group", "project", "name", "grid_job_id", "grid_user", "vo")
    owned = {name: f"{SECRET}-{name}" for name in names}
    for local_id, end, outcome in (
        ("5", NOW - 60, "failed"),
        ("6", NOW - 7200, "completed"),
        ("7", NOW - 3 * 86400, "completed"),
    ):
        times = end - 1920, end - 1800, end
        yield JobRecord("lab", local_id, "batch", *times, outcome, "long", cpus=4, **owned)


def _reports():
    def report(job, at, **values):
        return datagram(f"{SECRET}-{job}", values, task=f"{SECRET}-task", at=at)

    yield report("a", NOW - 590, Status="Running", LocalJobID="7", WorkerNode="n1", Memory=100)
    yield report("a", NOW - 300, Status=f"{SECRET} step", Memory=150, **{f"{SECRET}Key": 1})
    yield report("a", NOW - 10, Memory=300, MemoryMax=300.5, User=SECRET, **{f"{SECRET}Key": 2})
    yield report("a", NOW - 5, JobExitReason=f"/home/{SECRET}/x", broker=f"{SECRET}s-laptop")
    yield report("b", NOW - 20, Status="Succeeded", WorkerNode="n2", MemoryMax=80.5)
    yield report("c", NOW - 1000, Status="Failed", LocalJobID="5", WorkerNode="n2", MemoryMax=90.5)


@pytest.fixture(scope="session")
def farm_directory(tmp_path_factory):
    with PrivateDirectory(tmp_path_factory.mktemp("web") / "state", "") as directory:
        directory.add(entries_of(fresh_snapshot(_farm())))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in directory.env.items():
                patch.setenv(name, value)
            store_history(_records())
            store_reports(_reports())
        yield directory


def _serving(directory, name, web):
    file = directory.state_dir.with_name(f"{name}.yaml")
    file.write_text(f"monitor: {{receive: false, lost_after: 1d}}\nweb: {web}")
    return Served(env={**directory.env, "GISFARM_CONFIG": str(file)})


@pytest.fixture(scope="session")
def discreet(farm_directory):
    """The farm, served as by default."""
    with _serving(farm_directory, "discreet", "{}") as served:
        yield served


@pytest.fixture(scope="session")
def frank(farm_directory):
    """The farm, served with personal data."""
    with _serving(farm_directory, "frank", "{personal_data: true}") as served:
        yield served


@pytest.fixture
def serve(configure):
    """`serve(yaml, *options)` serves the test's own state. Its commands report to it."""
    with contextlib.ExitStack() as stack:

        def start(config="", *options):
            port = free_port(socket.SOCK_DGRAM)
            configure(f"monitor: {{port: {port}, to: '127.0.0.1:{port}', interval: 1s}}\n{config}")
            return stack.enter_context(Served(*options))

        yield start


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def open_page(browser):
    """`open_page(url, **options)` gives a tab, in which no script may fail or raise a dialog."""
    troubles = []
    with contextlib.ExitStack() as stack:

        def start(url=None, **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(120_000)
            page.on("pageerror", lambda error: troubles.append(error))
            page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
            page.on("console", lambda note: "Security" in note.text and troubles.append(note.text))
            if url:
                page.goto(url)
            return page

        yield start
    assert not troubles
