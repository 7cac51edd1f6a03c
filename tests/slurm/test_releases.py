"""One farm, as each newer release of Slurm printed it.

To record the installed release, as root: `python -m tests.slurm.test_releases`.
"""

import shutil

import pytest

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.registry import load_provider
from gisfarm.runner.replay import ReplayRunner
from tests.support.command import gisfarm, wait_for
from tests.support.slurm import SlurmLab
from tests.support.standins import RECORDINGS


def record():
    with SlurmLab(samples=True, accounting=True) as lab:
        ahead = ("StartTime=now+1day", "Duration=8:00:00", "Flags=MAINT,IGNORE_JOBS")
        lab.run("scontrol", "create", "reservation", *ahead, "Nodes=ALL", f"Users={lab.user}")
        wait_for(lambda: "CANCELLED" in lab.run("sacct", "-nPX", "-j", lab.ids["cancelled"]))
        folder = RECORDINGS / "slurm-{}.{:02}".format(*lab.version)
        shutil.rmtree(folder, ignore_errors=True)
        gisfarm("capture", "--anonymize", folder, env=lab.env)
    for file in folder.iterdir():
        file.chmod(0o644)


@pytest.mark.parametrize("release", ["24.11", "26.05"])
def test_the_sample_farm_reads_as_it_was_set_up(release):
    runner = ReplayRunner(RECORDINGS / f"slurm-{release}")
    farm = load_provider("slurm")(runner, JobManagerSettings()).collect(runner.now - 3600)
    assert farm.lrms_version.startswith(release) and not farm.problems
    capacity, jobs = farm.capacity(), farm.job_counts()
    assert (capacity.total_cpus, capacity.used_cpus, capacity.free_cpus) == (40, 15, 25)
    assert (capacity.total_gpus, capacity.free_gpus) == (2, 1)
    assert (jobs.running, jobs.idle + jobs.held, jobs.unknown) == (5, 64, 0)
    assert sorted(node.state for node in farm.nodes) == ["busy", "busy", "busy", "offline"]
    assert [(one.kind, one.end - one.start) for one in farm.reservations] == [
        ("maintenance", 8 * 3600)
    ]
    assert [ended.outcome for ended in farm.finished_jobs] == ["cancelled"]


if __name__ == "__main__":
    record()
