import re
import socket
import stat

import pytest

from benchmarks.grown_slurm import grow
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.cycle.batch_systems import BatchSystem
from gisfarm.demo import RECORDING
from gisfarm.errors import CollectionError
from gisfarm.model import JobCounts
from gisfarm.model.changes import compare_jobs
from gisfarm.runner.capture import RecordingRunner
from gisfarm.runner.live import LiveRunner
from gisfarm.runner.replay import ReplayRunner
from tests.slurm.support import collect_live, listed
from tests.support.command import gisfarm, wait_for


def replay(folder):
    runner = ReplayRunner(folder)
    return BatchSystem(JobManagerSettings(), runner.provider).collect(runner, runner.now - 3600)


def everything_in(folder):
    return "".join(file.read_text(errors="replace") for file in folder.iterdir())


def test_a_recording_replays_to_the_same_farm(slurm, tmp_path):
    folder = tmp_path / "new" / "recording"
    assert f"7 queues, {listed(slurm)} jobs" in gisfarm("capture", folder).stdout
    live, replayed = collect_live(), replay(folder)
    assert (replayed.queues, replayed.nodes) == (live.queues, live.nodes)
    assert [job[:10] for job in replayed.jobs] == [job[:10] for job in live.jobs]
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert gisfarm("ldif", "--replay", folder).stdout.count("\nfarmLocalJobID:") == listed(slurm)


def test_an_anonymous_recording_has_the_same_counts_and_no_names(slurm, tmp_path):
    gisfarm("capture", "--anonymize", tmp_path / "r")
    live, replayed = collect_live(), replay(tmp_path / "r")
    for real, anonymous in zip(live.queues, replayed.queues):
        assert replayed.job_counts(anonymous) == live.job_counts(real)
        assert replayed.capacity(anonymous) == live.capacity(real)
    gpu = next(queue for queue in replayed.queues if queue.name == "gpu")
    assert gpu.access[0].admits([replayed.jobs[0].group])
    text = everything_in(tmp_path / "r")
    names = ("run-short", "forged", "gsiftp", "gpu1", "disk", "=staff ", "/tmp", "127.0", "getent")
    assert [name for name in (*names, f"={socket.gethostname()} ") if name in text] == []


@pytest.mark.parametrize("own_slurm", [{"accounting": True}], indirect=True)
def test_accounting_is_anonymous_too(own_slurm, tmp_path):
    own_slurm.run("sacctmgr", "-i", "add", "account", "hushhush")
    own_slurm.run("sacctmgr", "-i", "add", "user", "daemon", "account=hushhush")
    own_slurm.run("scontrol", "update", "PartitionName=long", "AllowAccounts=hushhush")
    own_slurm.submit("-J", "hushhush\nhushhush", command="exit 3")
    wait_for(lambda: "FAILED" in own_slurm.run("sacct", "-X"))
    gisfarm("capture", "--anonymize", "--provider", "slurm", tmp_path / "r")
    text = everything_in(tmp_path / "r")
    assert [name for name in ("hushhush", "daemon", "= lab") if name in text] == []
    farm = replay(tmp_path / "r")
    assert [(run.job.name, run.exit_code) for run in farm.finished_jobs] == [("job1", 3)]
    (member,) = dict(farm.account_users)["account1"]
    assert re.fullmatch(r"user\d", member)


@pytest.mark.parametrize("options", [[], ["--anonymize"]])
def test_a_failure_is_recorded(own_slurm, tmp_path, options):
    own_slurm.stop_controller()
    done = gisfarm("capture", "--provider", "slurm", *options, tmp_path / "r", expect=1)
    assert "has a recording of that" in done.stderr
    with pytest.raises(CollectionError, match="controller down"):
        replay(tmp_path / "r")


def test_errors_lose_their_names(tmp_path, configure):
    for program in ("squeue", "scontrol"):
        script = "#!/bin/sh\necho hush; echo 'error: user hush at 10.1.2.3 denied' >&2; exit 1\n"
        (tmp_path / program).write_text(script)
        (tmp_path / program).chmod(0o755)
    configure(f"jobmanagers:\n- provider: slurm\n  path: {tmp_path}\n")
    gisfarm("capture", "--anonymize", tmp_path / "r", expect=1)
    text = everything_in(tmp_path / "r")
    assert "error: user x at x.x.x.x denied" in text
    assert "hush" not in text


def test_each_jobmanager_has_its_folder(slurm, tmp_path, configure):
    configure("jobmanagers:\n- {provider: slurm, name: one}\n- {provider: slurm, name: two}\n")
    gisfarm("capture", tmp_path / "r")
    assert [len(replay(tmp_path / "r" / name).jobs) for name in ("one", "two")] == [
        listed(slurm)
    ] * 2


@pytest.mark.parametrize("target", [".", "precious"])
def test_nothing_is_overwritten(tmp_path, target):
    (tmp_path / "precious").write_text("kept")
    assert "not an empty folder" in gisfarm("capture", tmp_path / target, expect=2).stderr
    assert (tmp_path / "precious").read_text() == "kept"


def test_every_way_a_command_ends_is_replayed(tmp_path):
    folder = tmp_path / "r"
    folder.mkdir()
    (tmp_path / "file").write_text("text\n")
    noisy = ["sh", "-c", r"printf 'caf\351'; echo oops >&2; exit 3"]
    recorder = RecordingRunner(LiveRunner(JobManagerSettings(timeout=1)), folder, "slurm")
    for new_runner in (lambda: recorder, lambda: ReplayRunner(folder)):
        runner = new_runner()
        with pytest.raises(CollectionError, match="no full answer"):
            runner.run(["sleep", "600"])
        with pytest.raises(CollectionError, match="cannot be run"):
            runner.run(["no-such-program"])
        assert runner.start(noisy).result() == ("caf\ufffd", "oops\n", 3)
        assert runner.read_file(str(tmp_path / "file")) == "text\n"
        assert runner.read_file(str(tmp_path / "missing")) is None
        runner.close()


def test_the_demo():
    farm = replay(RECORDING)
    assert [queue.name for queue in farm.queues] == ["short", "long", "gpu", "maint"]
    assert (farm.job_counts(), farm.problems) == (JobCounts(running=11, idle=15, held=3), ())
    assert len({job.user for job in farm.jobs}) == 4
    assert "/tmp" not in everything_in(RECORDING)


def test_a_failure_is_recorded_without_naming_the_provider(own_slurm, tmp_path):
    own_slurm.stop_controller()
    assert "controller down" in gisfarm("capture", tmp_path / "r", expect=1).stderr
    assert list((tmp_path / "r").rglob("commands.tsv"))


def test_a_grown_recording_changes_by_a_twentieth_at_each_step(tmp_path):
    sizes = {"jobs": 400, "nodes": 100, "queues": 20}
    before, after = (replay(grow(tmp_path / str(n), step=n, **sizes)) for n in (1, 2))
    assert (len(after.jobs), len(after.nodes), len(after.queues)) == tuple(sizes.values())
    _, changes = compare_jobs(before.jobs, after.jobs)
    assert (len(changes.added), len(changes.changed), len(changes.removed)) == (10, 0, 10)
    assert len(after.finished_jobs) == 10


@pytest.mark.parametrize(("recording", "provider"), [("openpbs", "pbs"), ("volclava", "lsf")])
def test_other_batch_systems_are_anonymized(standins, tmp_path, recording, provider):
    standins(recording)
    gisfarm("capture", "--provider", provider, tmp_path / "real")
    gisfarm("capture", "--provider", provider, "--anonymize", tmp_path / "anonymous")
    real, anonymous = replay(tmp_path / "real"), replay(tmp_path / "anonymous")
    assert real.jobs
    assert anonymous.job_counts() == real.job_counts()
    words = set(re.findall(r"[\w-]+", everything_in(tmp_path / "anonymous")))
    assert not words & {*(job.user for job in real.jobs), *(node.name for node in real.nodes)}
