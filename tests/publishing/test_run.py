"""One run, with a batch system and a clock that the test sets."""

import json
import os
import time
from dataclasses import replace

import pytest

import gisfarm
from gisfarm.cli import main
from gisfarm.config import load_settings
from gisfarm.cycle import Request, batch_systems
from gisfarm.cycle.backlog import Cursor
from gisfarm.cycle.last_good import LastGoodFile
from gisfarm.cycle.run import run
from gisfarm.demo import RECORDING
from gisfarm.history.queries import all_jobs
from gisfarm.history.store import open_history
from gisfarm.model import Farm, FinishedJob, Job, Node, Queue
from tests.support.command import wait_for
from tests.support.published import by_name, stamps

HOUR, DAY = 3600, 86400
BASE = "host: ce\njobmanagers: [{provider: slurm}]\n"


class Site:
    """Stands in for the batch system. Its accounting can fail, or refuse a long span."""

    def __init__(self):
        self.now = int(time.time())
        self.jobs, self.ended = [], []
        self.nodes = (Node("n1", True, 8, 8),)
        self.is_up, self.longest_span, self.kept_seconds = True, 365 * DAY, None

    def submit(self, local_id, queue="short"):
        job = Job(local_id, "running", (queue,), "ann", submit_time=self.now, start_time=self.now)
        self.jobs.append(job)
        return job

    def end(self, job):
        self.jobs.remove(job)
        self.ended.append(FinishedJob(job._replace(state="unknown"), "completed", self.now))

    def farm(self, since, until):
        if not self.is_up:
            raise gisfarm.CollectionError("the server is down")
        queues = tuple(Queue(name, node_names=("n1",)) for name in ("short", "secret"))
        farm = Farm("slurm", "1", "lab", queues, self.nodes, tuple(self.jobs))
        if since is None:
            return farm
        until = until or self.now
        if until - since > self.longest_span:
            return replace(farm, finished_jobs_failure="accounting did not answer")
        if self.kept_seconds is not None:
            since, until = max(since, self.now - self.kept_seconds), self.now
        ended = tuple(one for one in self.ended if since <= one.end_time <= until)
        return replace(farm, finished_jobs=ended, finished_jobs_kept_seconds=self.kept_seconds)


@pytest.fixture
def site(monkeypatch, configure):
    site = Site()

    class Provider(gisfarm.Provider):
        def collect(self, finished_since=None):
            return site.farm(finished_since, self.finished_until)

    monkeypatch.setattr(batch_systems, "load_provider", lambda name: Provider)
    monkeypatch.setattr(time, "time", lambda: float(site.now))
    configure(BASE)
    return site


def go(goal="publish", schemas=("farm",), **fields):
    """The exit code, the messages and the output."""
    printed = []
    outcome = run(load_settings(), Request(goal, schemas=schemas, output=printed.append, **fields))
    return outcome.exit_code, "\n".join(map(str, outcome.messages)), "".join(printed)


def history():
    with open_history(load_settings()) as opened:
        return sorted((one.local_id, one.outcome) for one in all_jobs(opened))


def files_of(state_dir):
    """SQLite makes its two side files for a reader too."""
    return {
        path: path.is_file() and (path.stat().st_ino, path.read_bytes())
        for path in state_dir.rglob("*")
        if "directory" not in path.parts and not path.name.endswith(("-wal", "-shm"))
    }


@pytest.fixture
def gateway(tmp_path, site):
    """The settings of a gateway that knows job 1."""
    folder = tmp_path / "spool"
    folder.mkdir(mode=0o755)
    site.submit("1")
    (folder / "1.json").write_text(
        json.dumps({"version": 1, "local_id": "1", "subject": "/CN=Ann"})
    )
    os.utime(folder / "1.json", (site.now, site.now))
    site.now += 60
    return f"grid: {{gateways: [{{type: spool, path: {folder}}}]}}\n"


def test_a_dry_run_shows_the_removal_of_a_renamed_site(directory, site, configure):
    site.submit("1")
    configure(BASE + "site: old")
    go()
    site.now += HOUR
    configure(BASE + "site: new")
    before = stamps(directory)
    _, _, changes = go("dry-run")
    assert stamps(directory) == before
    directory.modify(changes)
    assert [entry.dn for entry in directory.search("(objectClass=farmJobManager)")] == [
        "farmJobManagerID=ce/jobmanager-slurm,farmSiteName=new,o=grid"
    ]


def test_a_dry_run_of_two_jobmanagers_adds_their_site_once(directory, site, configure):
    configure("jobmanagers: [{provider: slurm, name: a}, {provider: slurm, name: b}]")
    directory.modify(go("dry-run")[2])
    assert sorted(by_name(directory.search(), "farmJobManagerName")) == ["a", "b"]


def test_nothing_before_apply_writes(directory, site, gateway, configure, state_dir):
    configure(BASE + gateway)
    for _ in ("with no state", "with that of a run"):
        before = files_of(state_dir)
        assert gisfarm.collect()[0].farm.jobs[0].grid.subject == "/CN=Ann"
        assert "/CN=Ann" in go("ldif")[2]
        assert go("dry-run", schemas=("farm", "glue2"))[2]
        assert files_of(state_dir) == before
        assert go()[:2] == (0, "")
        assert all(any((state_dir / name).iterdir()) for name in ("grid", "waits", "compiled"))
        site.now += 60
        site.end(site.submit("2"))


def test_a_replay_neither_reads_nor_writes_the_live_cache(
    directory, site, gateway, configure, state_dir, monkeypatch
):
    configure(BASE + gateway)
    go()
    before, read = files_of(state_dir / "grid"), []
    real = gisfarm.state.StoredFile.read
    monkeypatch.setattr(
        gisfarm.state.StoredFile, "read", lambda file: read.append(file.path) or real(file)
    )
    site.jobs.clear()
    assert go(replay=RECORDING)[0] == 0
    assert files_of(state_dir / "grid") == before != {}
    assert {path.relative_to(state_dir).parts[0] for path in read} == {"replay"}


def test_a_damaged_history_neither_holds_the_snapshot_back_nor_loses_jobs(
    directory, site, state_dir
):
    site.kept_seconds = 100
    go()
    file = state_dir / "history.sqlite3"
    sound = file.read_bytes()
    file.write_bytes(b"noise" * 1000)
    for number in "123":
        job = site.submit(number)
        site.now += 200
        assert go()[0] == 1
        site.end(job)
    site.submit("4")
    assert str(file) in go()[1]
    site.is_up = False
    assert "GLUE2ComputingShareRunningJobs: 1\n" in go("ldif", schemas=("glue2",))[2]

    file.write_bytes(sound)
    site.is_up, site.now = True, site.now + 500
    assert go()[:2] == (0, "")
    # Job 1 and job 2 were forgotten by the batch system before the next run.
    assert history() == [("1", "unknown"), ("2", "unknown"), ("3", "completed")]
    assert list(state_dir.glob("unrecorded/*/*")) == []


def test_no_job_of_a_hidden_queue_enters_the_history(directory, site, configure):
    seen_before = site.submit("1", "secret")
    go()
    configure("host: ce\njobmanagers: [{provider: slurm, queues: {'s?cret': {hide: true}}}]")
    site.now += 60
    for job in (seen_before, site.submit("2", "secret"), site.submit("3", "sacret")):
        site.end(job)
    site.end(site.submit("4"))
    assert go()[:2] == (0, "")
    assert history() == [("4", "completed")]


def test_a_queue_is_hidden_also_while_the_batch_system_is_down(directory, site, configure):
    site.submit("1", "secret"), site.submit("2")
    go()
    configure("host: ce\njobmanagers: [{provider: slurm, queues: {secret: {hide: true}}}]")
    for site.is_up in (False, False, True):
        assert go()[0] == (0 if site.is_up else 3)
        entries = directory.search()
        assert [*by_name(entries, "farmQueueName"), *by_name(entries, "farmLocalJobID")] == [
            "short",
            "2",
        ]


def test_a_damaged_header_does_not_send_the_history_back_for_years(directory, site, state_dir):
    go()
    (file,) = state_dir.glob("snapshots/*")
    file.write_bytes(file.read_bytes().replace(b'"complete_until":1', b'"complete_until":'))
    assert "the last good data cannot be read" in go()[1]
    assert go()[:2] == (0, "")


def test_a_gap_is_asked_for_again_when_accounting_fails(directory, site):
    go()
    site.now += HOUR
    site.end(site.submit("1"))
    site.now += HOUR
    site.longest_span = 0
    assert "the next run asks again: accounting did not answer" in go()[1]
    site.now, site.longest_span = site.now + 60, DAY
    assert go()[:2] == (0, "")
    assert history() == [("1", "completed")]


@pytest.mark.parametrize("longest_span", [8 * DAY, 4 * DAY])
def test_a_long_gap_is_closed_in_steps(directory, site, longest_span):
    go()
    for number in range(16):
        site.now += DAY
        site.end(site.submit(str(number)))
    site.longest_span, said = longest_span, []
    while message := go()[1]:
        said.append(message)
        site.now += 60
        assert len(said) < 12
    assert any("the history is catching up" in message for message in said)
    assert len(history()) == 16


def test_a_gap_that_the_batch_system_has_forgotten_is_said_once(directory, site):
    site.kept_seconds = 300
    assert go()[:2] == (0, "")
    site.now += 20 * DAY
    assert "the history may lack jobs that ended from" in go()[1]
    site.now += 60
    assert go()[:2] == (0, "")


def test_a_misspelt_queue_is_said(directory, site, configure):
    file = configure(
        "jobmanagers: [{provider: slurm, queues: {Secret: {hide: true}, secret: {hide: true}}}]\n"
        "grid: {queues: {shrot: {applications: X}, 'sh*': {applications: Y}, secret: {}}}"
    )
    assert [line.partition(" match")[0] for line in go()[1].splitlines()] == [
        f"{file}: jobmanagers.queues: the settings for the queue 'Secret'",
        f"{file}: grid.queues: the settings for the queue 'shrot'",
    ]


def test_doctor_is_not_well_while_no_node_can_take_work(directory, site, capsys):
    go()
    assert main(["doctor"]) == 0, capsys.readouterr().out
    site.nodes = (Node("n1", False, 8, 0), Node("n2", True, 8, 8))
    assert main(["doctor"]) == 1
    assert "no node of the queue short can take work" in capsys.readouterr().out
    site.nodes = site.nodes[:1]
    assert main(["doctor"]) == 2
    assert "no node can take work" in capsys.readouterr().out.splitlines()[0]


@pytest.mark.parametrize("own_slurm", [{"accounting": True, "conf": "MinJobAge=2"}], indirect=True)
def test_a_live_sacct_that_fails_after_ten_days_loses_no_job(
    own_slurm, directory, configure, state_dir, tmp_path
):
    configure(f"host: ce\njobmanagers: [{{provider: slurm, path: {tmp_path}}}]")
    go()
    file = LastGoodFile(state_dir, "ce/jobmanager-slurm")
    then = int(time.time()) - 10 * DAY
    file.save(file.load()._replace(cursor=Cursor(then, then)))
    job_id = own_slurm.submit(command="true")
    wait_for(lambda: not own_slurm.run("squeue", "-ht", "all").strip())

    broken = tmp_path / "sacct"
    broken.write_text("#!/bin/sh\nexit 1")
    broken.chmod(0o755)
    exit_code, said, _ = go()
    assert (exit_code, "the next run asks again" in said, history()) == (3, True, [])
    broken.unlink()
    assert "the history is catching up" in go()[1]
    assert go()[:2] == (0, "")
    assert history() == [(job_id, "completed")]
