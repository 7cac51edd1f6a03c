"""Records gisfarm/demo anew: `python -m tests.support.slurm_demo`, as root."""

import shutil
import time

from gisfarm.cli.capture import record_anonymously
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.cycle.batch_systems import BatchSystem
from gisfarm.demo import RECORDING
from gisfarm.providers.base import Aliases
from tests.support.command import wait_for
from tests.support.slurm import SlurmLab

# Accounts that every Debian has, each standing in for a user, with its project.
PROJECTS = {"daemon": "physics", "bin": "physics", "sys": "genomics", "man": "climate"}
FINISHED = [
    ("daemon", "-J unpack-data", "sleep 8"),
    ("sys", "-J index-genome -c 4", "sleep 12"),
    ("man", "-J regrid", "sleep 3; exit 2"),
]
RUNNING = [
    ("daemon", "-J reconstruct -p short -w n1 -c 2 -a 1-4 -t 45"),
    ("bin", "-J simulate -p long -w n3 -c 8 -t 2-00:00:00"),
    ("sys", "-J align-reads -p long -w n3 -c 4 -a 1-3 -t 12:00:00"),
    ("man", "-J ocean-model -p long -N 2 -n 8 -w n[1-2] -t 5-00:00:00"),
    ("sys", "-J fold-proteins -p gpu --gres=gpu:1 -c 4 -t 8:00:00"),
    ("bin", "-J fit-spectra -p short -w n2 -c 2 -t 30"),
]
WAITING = [
    ("daemon", "-J merge-results -p short -d afterok:{reconstruct}"),
    ("bin", "-J parameter-scan -p long -c 16 -a 1-12 -t 6:00:00"),
    ("sys", "-J train-model -p gpu --gres=gpu:2 -c 4 -t 1-00:00:00"),
    ("man", "-J nightly-forecast -p long -c 8 -b now+8hours -t 4:00:00"),
    ("man", "-J make-plots -p short,long -c 16 -t 20"),
    ("sys", "-J call-variants -p long -c 4 -H"),
    ("daemon", "-J check-disks -p maint"),
]


class _OnlyPeople(Aliases):
    def of(self, kind, name):
        if kind == "cluster":
            return "demo"
        return super().of(kind, name) if kind in ("user", "group") else name


def _submit(lab, user, options, **command):
    lab.ids[options.split()[1]] = lab.submit(
        *(f"--uid={user}", f"--gid={user}", "-A", PROJECTS[user], "--mem=4G"),
        *options.format(**lab.ids).split(),
        **command,
    )


def _set_up(lab):
    for name, limits in (("short", "GrpJobs=20 GrpSubmit=200"), ("long", "GrpJobs=8")):
        lab.run("sacctmgr", "-i", "add", "qos", name, "set", *limits.split())
        wait_for(lambda name=name: f"QOS={name}" in lab.run("scontrol", "show", "assoc_mgr"))
        lab.run("scontrol", "update", f"PartitionName={name}", f"QOS={name}")
    lab.run("scontrol", "update", "PartitionName=gpu", "AllowGroups=ALL")
    for name in ("secret", "staffonly", "draining"):
        lab.run("scontrol", "delete", f"PartitionName={name}")
    # Slurm keeps a lower tier off the nodes on which a higher one has jobs waiting.
    for name in ("short", "long"):
        lab.run("scontrol", "update", f"PartitionName={name}", "PriorityTier=10")


def main():
    with SlurmLab(accounting=True) as lab:
        _set_up(lab)
        for user, options, command in FINISHED:
            _submit(lab, user, options, command=command)
        wait_for(lambda: not lab.run("squeue", "-h"))
        for user, options in RUNNING:
            _submit(lab, user, options)
            time.sleep(12)
        for user, options in WAITING:
            _submit(lab, user, options)
        time.sleep(10)
        shutil.rmtree(RECORDING, ignore_errors=True)
        RECORDING.mkdir()
        jobmanager = BatchSystem(JobManagerSettings(environment=lab.env, timezone="UTC"), "slurm")
        record_anonymously(jobmanager, RECORDING, _OnlyPeople())
    for file in RECORDING.iterdir():
        file.chmod(0o644)


if __name__ == "__main__":
    main()
