"""On generated farms, `match` offers a queue exactly where `sbatch --test-only` takes the job."""

import grp
import os
import pwd
import random
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import pytest

from gisfarm import match_queues
from tests.support.command import gisfarm, wait_for
from tests.support.slurm import NODES, SlurmLab

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can submit as other users")

# SLURM_FARMS=50 tries more.
SEEDS = range(int(os.environ.get("SLURM_FARMS", 4)))
# Accounts that every Debian has.
USERS = ("daemon", "bin", "sys", "man", "lp")
PARENTS = {"phys": "root", "bio": "root", "atlas": "phys"}
QUEUES = ("p1", "p2", "p3", "p4", "p5")
CONF = """\
AccountingStorageEnforce=associations,limits,qos
EnforcePartLimits=ALL
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=10
"""
QOS_LIMITS = (
    *("MaxTRES=cpu=12", "MaxTRES=cpu=40", "MaxTRES=node=1", "MaxTRES=gres/gpu=1", "MaxWall=90"),
    *("MaxTRESPerUser=cpu=20", "MaxTRESPerNode=cpu=10", "MaxTRESPerNode=mem=40000"),
    *("GrpTRES=cpu=24", "MinTRES=cpu=4"),
)
PARTITION_OPTIONS = (
    (0.4, ["MaxTime=60", "MaxTime=600"]),
    (0.3, ["MaxNodes=1", "MaxNodes=2"]),
    (0.2, ["MaxCPUsPerNode=6", "MaxCPUsPerNode=12"]),
    (0.2, ["MaxMemPerNode=20000", "MaxMemPerNode=70000"]),
    (0.4, ["AllowAccounts=phys", "AllowAccounts=bio,atlas", "DenyAccounts=phys"]),
    (0.3, ["AllowQos=gold", "DenyQos=normal", "DenyQos=gold"]),
    (0.15, ["AllowGroups=daemon,bin,sys"]),
    (0.15, ["State=DRAIN", "State=INACTIVE", "ReqResv=YES", "RootOnly=YES"]),
)


class Shape(NamedTuple):
    cpus: int = 1
    minutes: int = 30
    memory_mb: int = 0
    gpus: int = 0

    def options(self):
        memory = [f"--mem={self.memory_mb}"] * bool(self.memory_mb)
        gpus = [f"--gpus={self.gpus}"] * bool(self.gpus)
        return [f"--ntasks={self.cpus}", f"--time={self.minutes}", *memory, *gpus]


class GeneratedFarm:
    """Gives the lab new partitions, accounts, QOS, reservations and drained nodes."""

    def __init__(self, lab, seed):
        self.lab, self.seed, self.random = lab, seed, random.Random(seed)
        # By user, the accounts and QOS that a job may name.
        self.choices = dict.fromkeys(USERS, ((None, None),))
        self._clear()
        self._add_accounts()
        for name in QUEUES:
            self._add_partition(name)
        self._close_nodes()

    def sbatch_takes(self, user, queue, shape):
        ids = pwd.getpwnam(user)
        for account, qos in self.choices[user]:
            named = [f"--account={account}", f"--qos={qos}"] * bool(account)
            done = subprocess.run(
                ["sbatch", "--test-only", "-p", queue, *named, *shape.options(), "--wrap=true"],
                env={"PATH": os.environ["PATH"], **self.lab.env},
                cwd="/",
                user=ids.pw_uid,
                group=ids.pw_gid,
                extra_groups=[one.gr_gid for one in grp.getgrall() if user in one.gr_mem],
                capture_output=True,
                text=True,
            )
            if " to start at " in done.stderr:
                return True, done.stderr
        return False, done.stderr

    def shapes(self):
        """Mostly just at a limit, or just past it."""
        pick = self.random.choice
        cpus = pick([1, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 56, 64]) + pick([0, 1])
        megabytes = pick([20000, 32000, 40000, 64000, 70000, 128000]) + pick([0, 1])
        yield Shape(cpus)
        yield Shape(4, minutes=pick([60, 90, 120, 600]) + pick([0, 1]))
        yield Shape(pick([4, cpus]), memory_mb=megabytes)
        yield Shape(pick([4, cpus]), gpus=pick([1, 2, 3]))

    def _manage(self, command):
        # Removing or changing nothing is an error to sacctmgr.
        self.lab.run("sacctmgr", "-i", *command.split(), check=command.startswith("add"))

    def _clear(self):
        run = self.lab.run
        for word in run("scontrol", "-o", "show", "reservation").split():
            if word.startswith("ReservationName="):
                run("scontrol", "delete", word)
        for name in set(run("sinfo", "-aho", "%R").split()):
            run("scontrol", "delete", f"PartitionName={name}")
        run("scontrol", "update", f"NodeName={','.join(NODES)}", "State=RESUME", check=False)
        self._manage(f"delete user {','.join(USERS)}")

    def _add_accounts(self):
        pick, chance = self.random.choice, self.random.random
        # A queue has one set of limits for all, so these are the same for every user.
        cpus, minutes = pick([-1, -1, 48]), pick([-1, 120])
        self._manage(f"modify qos normal,gold set MaxTRES=cpu={cpus}")
        self._manage(f"modify account phys,bio set MaxWall={minutes}")
        for user in self.random.sample(USERS, len(USERS) - 1):
            accounts = self.random.sample(sorted(PARENTS), pick([1, 1, 2]))
            held = pick([["normal"], ["gold"], ["normal", "gold"]])
            for account in accounts:
                options = f"account={account} qos={','.join(held)} defaultqos={held[0]}"
                options += f" partition={pick(QUEUES)}" * (chance() < 0.25)
                self._manage(f"add user {user} {options}" + " MaxSubmitJobs=0" * (chance() < 0.1))
            self.choices[user] = tuple(product(accounts, held))

    def _add_partition(self, name):
        pick, chance = self.random.choice, self.random.random
        options = [pick(values) for share, values in PARTITION_OPTIONS if chance() < share]
        limits = pick(QOS_LIMITS) if chance() < 0.6 else ""
        # slurmctld learns of changes in their order, so this one also shows the users to be there.
        qos = f"{name}of{self.seed}"
        self._manage(f"add qos {qos} set Flags=DenyOnLimit {limits}")
        wait_for(lambda: f"QOS={qos}" in self.lab.run("scontrol", "show", "assoc_mgr", "flags=qos"))
        nodes = ",".join(self.random.sample(NODES, pick([1, 2, 3, 4, 4])))
        options += [f"QOS={qos}"] * bool(limits)
        self.lab.run("scontrol", "create", f"PartitionName={name}", f"Nodes={nodes}", *options)

    def _close_nodes(self):
        drained, whole, part = self.random.sample(NODES, 3)
        usual = ("StartTime=now", "Duration=30", "Users=root")
        self.lab.run("scontrol", "create", "reservation", f"Nodes={whole}", *usual)
        some = ("CoreCnt=2", "PartitionName=all")
        self.lab.run("scontrol", "create", "PartitionName=all", "Nodes=ALL", "RootOnly=YES")
        self.lab.run("scontrol", "create", "reservation", f"Nodes={part}", *some, *usual)
        self.lab.run("scontrol", "update", f"NodeName={drained}", "State=DRAIN", "Reason=test")


@pytest.fixture
def lab(monkeypatch):
    with SlurmLab(accounting=True, conf=CONF) as lab:
        monkeypatch.setenv("SLURM_CONF", lab.env["SLURM_CONF"])
        lab.run("sacctmgr", "-i", "add", "qos", "gold", "set", "Flags=DenyOnLimit")
        lab.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "Flags=DenyOnLimit")
        for account, parent in PARENTS.items():
            lab.run("sacctmgr", "-i", "add", "account", account, f"parent={parent}")
        yield lab


def offered(user, shape):
    result = match_queues(
        subject=f"/CN={user}",
        cpus=shape.cpus,
        walltime_seconds=60 * shape.minutes,
        memory_mb=shape.memory_mb or None,
        gpus=shape.gpus or None,
    )
    assert {one.authorization for one in result.matches} <= {"granted"}
    return {one.queue: "" for one in result.matches} | {
        one.queue: one.reasons for one in result.rejections
    }


def test_match_agrees_with_sbatch(lab, directory, configure, tmp_path):
    (tmp_path / "map").write_text("".join(f'"/CN={user}" {user}\n' for user in USERS))
    configure(f"grid: {{mapfile: {tmp_path}/map}}\n")
    verdicts, disagreements = Counter(), []
    for seed in SEEDS:
        farm = GeneratedFarm(lab, seed)
        gisfarm("publish")
        jobs = [(user, shape) for user in USERS for shape in (Shape(4), *farm.shapes())]
        refusals = {job: offered(*job) for job in jobs}
        trials = [(user, queue, shape) for user, shape in jobs for queue in QUEUES]
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(farm.sbatch_takes, *zip(*trials))
        for (user, queue, shape), (takes, said) in zip(trials, answers):
            verdicts[takes] += 1
            if takes == bool(reasons := refusals[user, shape][queue]):
                partition = lab.run("scontrol", "-o", "show", "partition", queue)
                disagreements.append(f"{seed} {user} {shape}: {said}{reasons}\n{partition}")
    assert not disagreements, "\n".join(disagreements)
    assert min(verdicts[True], verdicts[False]) > 15 * len(SEEDS), verdicts
