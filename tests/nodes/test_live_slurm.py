"""Each answer against sinfo's, on a real Slurm."""

import json
import time
from datetime import datetime

from gisfarm.cli import main
from tests.support.command import gisfarm, wait_for

# The base of what `sinfo -o %T` prints.
STATES = {"mixed": "busy", "allocated": "busy", "drained": "offline", "maint": "reserved"}


def by_sinfo(lab):
    form = "NodeList:|,StateLong:|,CPUs:|,CPUsState:|,TimeStamp:|,Partition:|,Reason:"
    nodes = {}
    for line in lab.run("env", "SLURM_TIME_FORMAT=%s", "sinfo", "-ahN", "-O", form).splitlines():
        name, state, cpus, counts, since, queue, reason = line.split("|", 6)
        own = nodes.setdefault(name, {"queues": []})
        own.update(state=STATES.get(state, state), cpus=int(cpus))
        own["used_cpus"] = int(counts.partition("/")[0])
        own["queues"] = sorted([*own["queues"], queue.rstrip("*")])
        if reason.strip() != "none":
            own.update(reason=reason.strip(), since=int(since))
    return nodes


def test_through_drains_a_reservation_and_a_dead_controller(
    own_slurm, directory, configure, capsys
):
    lab = own_slurm

    def ask(*words, exit_code=0):
        assert main(words) == exit_code
        return capsys.readouterr().out

    def published(exit_code=0):
        ask("publish", exit_code=exit_code)
        rows = json.loads(ask("nodes", "--json"))
        for row in rows:
            since = row["since"] and datetime.strptime(row["since"], "%Y-%m-%dT%H:%M:%S%z")
            row["since"] = since and int(since.timestamp())
        return {row["name"]: row for row in rows}

    def agreed():
        ours, theirs = published(), by_sinfo(lab)
        assert {
            name: {key: row[key] for key in theirs[name]} for name, row in ours.items()
        } == theirs
        return {name: row["state"] for name, row in ours.items()}

    def update(name, *settings):
        lab.run("scontrol", "update", f"NodeName={name}", *settings)

    job, gpu_job = lab.submit("-w", "n1", "-c", 4), lab.submit("-p", "gpu", "--gres=gpu:1")
    for one in (job, gpu_job):
        lab.wait_for_state(one, "RUNNING")
    assert agreed() == {"gpu1": "busy", "n1": "busy", "n2": "idle", "n3": "idle"}
    assert json.loads(ask("nodes", "--gpus", "--json")) == [
        {"model": "a100", "gpus": 2, "free_gpus": 1}
    ]
    assert [(row["id"], row["gpus"]) for row in json.loads(ask("jobs", "--gpus", "--json"))] == [
        (gpu_job, 1)
    ]

    update("n1", "State=DRAIN", "Reason=disk | [bad] State=IDLE Comment=é", "Comment=rack 4")
    update("n2", "State=DOWN", "Reason=no power")
    window = ("StartTime=now", "Duration=60", f"Users={lab.user}", "Flags=MAINT")
    lab.run("scontrol", "create", "reservation", "Nodes=n3", *window)
    wait_for(lambda: by_sinfo(lab)["n3"]["state"] == "reserved")
    assert agreed() == {"gpu1": "busy", "n1": "draining", "n2": "down", "n3": "reserved"}

    lab.run("scancel", job)
    wait_for(lambda: by_sinfo(lab)["n1"]["state"] == "offline")
    lab.submit("-p", "short")
    assert agreed()["n1"] == "offline"
    report = gisfarm("doctor", expect=2).stdout
    assert "no node of the queue short can take work, and it has 1 job waiting" in report
    assert "32 of 72 CPUs (44%) are lost; of the nodes, 1 offline, 1 down" in report

    update("n2", "State=DOWN", "Reason=two\nlines")
    first_seen = published()["gpu1"]["since"]
    configure("validity: 1s")
    before = published()
    assert directory.one("(farmNodeName=n2)")["farmNodeReason"] == ["two lines"]
    lab.stop_controller()
    time.sleep(2)
    assert {row["state"] for row in published(exit_code=3).values()} == {"unknown"}
    configure("")
    lab.start_controller()
    wait_for(lambda: lab.run("sinfo", "-hn", "gpu1", "-p", "gpu", "-o", "%T").strip() == "mixed")
    after = published()
    assert (after["n1"]["state"], after["n1"]["reason"]) == ("offline", before["n1"]["reason"])
    assert after["gpu1"]["since"] == first_seen
