"""Grows the bundled Slurm recording into one of a large farm.

The command lines, the configuration and the shape of each record are the recording's. The values
are seeded random: jobs of 500 users with their own times, one in ten of them on several nodes.
"""

import json
import random
import shutil
from pathlib import Path

from gisfarm.demo import RECORDING
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.runner.replay import FACTS_FILE, ReplayRunner

USERS = 500
CPUS_PER_NODE = 64
SECONDS_BETWEEN_RUNS = 60
# The recording has only the keys that are read. A real line is three times as long.
_NODE = (
    "NodeName={name} Arch=x86_64 CoresPerSocket=32  CPUAlloc={used} CPUEfctv=64 CPUTot=64 "
    "CPULoad=0.35 AvailableFeatures=x86_64,el9 ActiveFeatures=x86_64,el9 Gres=(null) "
    "GresDrain=N/A GresUsed=gpu:0 NodeAddr={name} NodeHostName={name} Version=22.05.8 "
    "OS=Linux 5.14.0 #1 SMP PREEMPT_DYNAMIC  RealMemory=256000 AllocMem=0 FreeMem=23205 Sockets=2 "
    "Boards=1 State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A "
    "Partitions=queue0  BootTime=1700000000 SlurmdStartTime=1700000100 LastBusyTime=1700000200 "
    "CfgTRES=cpu=64,mem=250G,billing=64 AllocTRES=cpu={used} CapWatts=n/a CurrentWatts=0 "
    "AveWatts=0 ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s\n"
)


def grow(folder, *, jobs=50_000, nodes=10_000, queues=200, step=0, changed=0.05):
    """Write a recording of running jobs into a new folder, and return its Path.

    Each `step` is a minute later than the one before, and differs from it in the fraction
    `changed` of its jobs: half of those have ended, and half are new.
    """
    folder = Path(shutil.copytree(RECORDING, folder))
    seed = ReplayRunner(folder)
    files = {argv: answer.stdout_file for argv, answer in seed.answers.items()}
    squeue_file = files[squeue_format.command(seed.token)]
    record = squeue_file.read_text().split(squeue_format.terminator(seed.token))[0]
    template = squeue_format.parse(record, seed.token)
    now, turnover = seed.now + step * SECONDS_BETWEEN_RUNS, int(jobs * changed / 2)

    used = [0] * nodes
    with squeue_file.open("w") as output:
        for number in range(max(0, step - 1) * turnover, step * turnover + jobs):
            born_at_step = 0 if number < jobs else (number - jobs) // turnover + 1
            born = seed.now + born_at_step * SECONDS_BETWEEN_RUNS
            row, hosts = _job(number, born, born_at_step == 0, now, nodes, queues)
            if number < step * turnover:
                row |= {"State": "COMPLETED", "EndTime": str(now)}
            else:
                for host in hosts:
                    used[host] = min(CPUS_PER_NODE, used[host] + int(row["NumCPUs"]) // len(hosts))
            output.write(squeue_format.render(template | row, seed.token))

    files[commands.NODES].write_text(
        "".join(
            _NODE.format(name=f"wn{n:05}", used=cpus, state="MIXED" if cpus else "IDLE")
            for n, cpus in enumerate(used)
        )
    )
    partition = files[commands.PARTITIONS].read_text().splitlines()[0].split()
    pairs = dict(word.split("=", 1) for word in partition)
    with files[commands.PARTITIONS].open("w") as output:
        for queue in range(queues):
            span = _nodes_of(queue, nodes, queues)
            pairs |= {"PartitionName": f"queue{queue}", "Nodes": _fold(span), "QoS": "N/A"}
            pairs["MaxTime"] = "3-00:00:00"
            print(*(f"{key}={value}" for key, value in pairs.items()), file=output)
    for argv, file in files.items():
        if argv[0] == "sacct":
            file.write_text("")
    facts = json.loads((folder / FACTS_FILE).read_text())
    (folder / FACTS_FILE).write_text(json.dumps(facts | {"time": now}))
    return folder


def _nodes_of(queue, nodes, queues):
    """One queue in ten has all nodes. The others have a twentieth each, and overlap."""
    size = nodes if queue % 10 == 0 else max(1, nodes // 20)
    first = (nodes - size) * queue // queues
    return range(first, first + size)


def _fold(span):
    return f"wn[{span[0]:05}-{span[-1]:05}]" if len(span) > 1 else f"wn{span[0]:05}"


def _job(number, born, is_old, now, nodes, queues):
    """The fields of a job, which are the same at each step but for its clock, and its nodes."""
    dice = random.Random(number)
    user = dice.randrange(USERS)
    queue = (user * 3 + dice.randrange(3)) % queues
    span = _nodes_of(queue, nodes, queues)
    first = dice.randrange(len(span))
    hosts = span[first : first + (dice.choice((2, 4, 8)) if number % 10 == 0 else 1)]
    started = born - dice.randrange(2 * 86400 if is_old else SECONDS_BETWEEN_RUNS)
    minutes, seconds = divmod(now - started, 60)
    hours, minutes = divmod(minutes, 60)
    cpus = len(hosts) * dice.choice((1, 1, 8))
    return {
        "JobArrayID": str(1_000_000 + number),
        "State": "RUNNING",
        "Partition": f"queue{queue}",
        "UserName": f"user{user}",
        "GroupID": f"group{user % 40}",
        "Account": f"account{user % 40}",
        "Name": f"job{number}",
        "NumCPUs": str(cpus),
        "SubmitTime": str(started - dice.randrange(7200)),
        "StartTime": str(started),
        "EndTime": str(started + 3 * 86400),
        "TimeUsed": f"{hours // 24}-{hours % 24:02}:{minutes:02}:{seconds:02}",
        "TimeLimit": "3-00:00:00",
        "NodeList": _fold(hosts),
        "exit_code": "0",
        "tres-alloc": f"cpu={cpus},mem={2 * cpus}G,node={len(hosts)},billing={cpus}",
        "Reason": "None",
    }, hosts
