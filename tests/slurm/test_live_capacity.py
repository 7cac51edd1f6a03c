"""What is free, usable and visible, against a real Slurm."""

import json
import os

import pytest

from tests.slurm.support import collect_live
from tests.support.command import gisfarm, wait_for
from tests.support.slurm import NODES

AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
CLOUD = """\
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=100000
NodeName=c[1-2] CPUs=8 RealMemory=8000 State=CLOUD
NodeName=f1 CPUs=4 RealMemory=1000 State=FUTURE
PartitionName=cloud Nodes=c[1-2],f1
"""


def lab_with(**options):
    return pytest.mark.parametrize("own_slurm", [options], indirect=True)


def run_job(lab, *options):
    job_id = lab.submit(*options)
    lab.wait_for_state(job_id, "RUNNING")
    return job_id


def test_every_node_drained_with_jobs_running(own_slurm, directory):
    own_slurm.submit("-a", "1-8", "-c", "2")
    wait_for(lambda: own_slurm.run("squeue", "-hr", "-t", "R", "-o", "x").count("x") == 8)
    own_slurm.run("scontrol", "update", f"NodeName={','.join(NODES)}", "State=DRAIN", "Reason=x")
    gisfarm("publish")
    queues = {one["queue"]: one for one in json.loads(gisfarm("queues", "--json").stdout)}
    short = queues["short"]
    assert {one["status"] for one in queues.values()} == {"queueing", "closed"}
    assert (short["total_cpus"], short["used_cpus"], short["running_jobs"]) == (0, 16, 8)
    assert short["status_info"] == "none of its nodes can take work"
    assert "can take work" in gisfarm("doctor", expect=2).stdout
    assert json.loads(gisfarm("match", "--cpus", "1", "--json", expect=None).stdout) == []


@lab_with(conf="SelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=10")
def test_free_cpus_are_those_that_a_job_gets_at_once(own_slurm, tmp_path):
    usual = ("scontrol", "create", "reservation", "StartTime=now", "Duration=600")
    owner = f"Users={own_slurm.user}"
    own_slurm.run(*usual, "Reservation=hushhush", "Nodes=n1", "CoreCnt=6", owner)
    own_slurm.run(*usual, "Nodes=gpu1", owner)
    run_job(own_slurm, "-w", "n1", "-n", "4", "--reservation=hushhush")
    run_job(own_slurm, "-w", "n1", "-n", "3")
    run_job(own_slurm, "-w", "n2", "--mem=64000")
    farm = collect_live()
    free = {node.name: node.free_cpus for node in farm.nodes}
    assert (free, farm.capacity().free_gpus) == ({"gpu1": 0, "n1": 7, "n2": 0, "n3": 32}, 0)
    assert (farm.capacity().used_cpus, farm.problems) == (8, ())
    gisfarm("capture", "--anonymize", tmp_path / "r")
    assert "hushhush" not in "".join(file.read_text() for file in (tmp_path / "r").iterdir())

    run_job(own_slurm, "-n", "7")
    one_more = own_slurm.submit()
    wait_for(lambda: own_slurm.run("squeue", "-hj", one_more, "-o", "%r").strip() != "None")
    assert own_slurm.state_of(one_more) == "PENDING"


@lab_with(conf=CLOUD)
def test_sleeping_cloud_nodes_count(own_slurm):
    farm = collect_live()
    (cloud,) = (queue for queue in farm.queues if queue.name == "cloud")
    assert (cloud.status, farm.capacity(cloud)[:2]) == ("production", (16, 16))
    assert cloud.max_memory_mb == 8000
    assert bool(farm.problems) == (own_slurm.version < (23, 2))


@lab_with(accounting=True, conf="AccountingStorageTRES=cpu")
def test_the_history_has_gpus_that_accounting_does_not_track(own_slurm, directory):
    options = ("--gres=gpu:a100:2", "--gpus=1", "--gpus-per-task=1 -n 2")
    ids = [own_slurm.submit("-H", "-p", "gpu", *one.split(), command="true") for one in options]
    assert [job.gpus for job in collect_live().jobs] == [2, 1, 2]
    gisfarm("publish")
    own_slurm.run("scontrol", "release", ",".join(ids))
    wait_for(lambda: own_slurm.run("sacct", "-Xn", "-o", "State").count("COMPLETED") == 3)
    gisfarm("publish")
    records = json.loads(gisfarm("history", "export", "--format", "json").stdout)
    assert {one["job_id"]: one["gpus"] for one in records} == dict(zip(ids, [2, 1, 2]))


@pytest.mark.skipif(os.getuid() != 0, reason="only root can run commands as another user")
@lab_with(
    accounting=True,
    conf="AccountingStorageEnforce=associations",
    slurmdbd_conf="PrivateData=users,accounts,jobs",
)
def test_a_slurmdbd_that_is_private_or_down_degrades(own_slurm, directory, configure, tmp_path):
    for account, user in (("phys", "daemon"), ("bio", "bin"), ("bio", "nobody")):
        own_slurm.run("sacctmgr", "-i", "add", "account", account, check=False)
        own_slurm.run("sacctmgr", "-i", "add", "user", user, f"account={account}")
    own_slurm.run("scontrol", "update", "PartitionName=long", "DenyAccounts=phys")
    assert [problem.public for problem in collect_live(0, prefix=AS_NOBODY).problems] == [
        "who may submit cannot be read from slurmdbd",
        "Slurm's accounting does not tell of finished jobs",
    ]
    own_slurm.run("sacctmgr", "-i", "modify", "user", "nobody", "set", "AdminLevel=Operator")
    assert collect_live(0, prefix=AS_NOBODY).problems == ()

    (tmp_path / "map").write_text('"/CN=Ann" daemon\n"/CN=Bob" bin\n"/CN=Eve" sys\n')
    configure(f"grid: {{mapfile: {tmp_path}/map}}\n")
    gisfarm("publish")
    own_slurm.stop_daemon("slurmdbd", kill=True)
    for _ in range(2):
        gisfarm("publish", expect=3)
        assert directory.one("(objectClass=farmJobManager)")["farmHealth"] == ["degraded"]
        assert directory.one("(farmQueueName=long)")["farmAuthorizedUser"] == ["/CN=Bob"]
