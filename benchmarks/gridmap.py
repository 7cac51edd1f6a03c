"""What a large grid-mapfile adds to a steady `gisfarm publish`.

A real Slurm with 50 partitions is published into private directories, by whole commands. One
directory gets no grid-mapfile. The others get one of 50,000 subjects, each with a user of its
own, in two cases: every partition admits everyone; and each has its own access lists, so that
all 50 lists of subjects differ. After a first run that fills each directory, the cases take
turns, and the fastest of three runs counts. gisfarm's CPU time includes that of its children.
The grid-mapfile does not change, so a steady run parses it but reuses the verdicts on its users.
"""

import operator
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.directory import PrivateDirectory
from tests.support.slurm import SlurmLab

SUBJECTS = 50_000
QUEUES = 50
RUNS = 3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    slapd_cpu_seconds: float


def configurations(mapfile):
    def hiding(prefix):
        queues = f"{{'[!op]*': {{hide: true}}, '{prefix}*': {{hide: true}}}}"
        return f"jobmanagers: [{{provider: slurm, queues: {queues}}}]\n"

    vos = ", ".join(f"vo{n}: {{users: 'vo{n}-*', accounts: vo{n}}}" for n in range(QUEUES))
    return {
        "no grid-mapfile": hiding("picky"),
        "open queues": hiding("picky") + f"grid: {{mapfile: {mapfile}}}",
        "50 different lists": hiding("open") + f"grid: {{mapfile: {mapfile}, vos: {{{vos}}}}}",
    }


def publish(directory, slurm):
    slapd = psutil.Process(directory.pid)

    def clocks():
        return time.perf_counter(), sum(os.times()[2:4]), sum(slapd.cpu_times()[:2])

    before = clocks()
    directory.gisfarm("publish", env=slurm.env, timeout=900)
    return Cost(*map(operator.sub, clocks(), before))


def main():
    partitions = "\n".join(
        f"PartitionName=open{n} Nodes=n1\nPartitionName=picky{n} Nodes=n1 DenyAccounts=vo{n}"
        for n in range(QUEUES)
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        mapfile = folder / "grid-mapfile"
        mapfile.write_text(
            "".join(
                f'"/DC=org/DC=example/OU=People/CN=User {n}" vo{n % QUEUES}-{n}\n'
                for n in range(SUBJECTS)
            )
        )
        slurm = stack.enter_context(SlurmLab(conf=partitions))
        cases = {
            name: stack.enter_context(PrivateDirectory(folder / str(position), config))
            for position, (name, config) in enumerate(configurations(mapfile).items())
        }
        first = {name: publish(directory, slurm) for name, directory in cases.items()}
        rounds = [{name: publish(one, slurm) for name, one in cases.items()} for _ in range(RUNS)]
        subject = "(farmAuthorizedUser=/DC=org/DC=example/OU=People/CN=User 7)"
        admitting = [len(directory.search(subject, "1.1")) for directory in cases.values()]
        assert admitting == [0, QUEUES, QUEUES - 1], admitting
    steady = {name: min(times[name] for times in rounds) for name in cases}
    base = steady["no grid-mapfile"]
    print(f"{SUBJECTS:,} subjects over {QUEUES} queues")
    for name, cost in steady.items():
        line = f"{name:19} first run {first[name].seconds:5.1f} s, steady {cost.seconds:.2f} s"
        if cost is not base:
            line += f", adds {cost.seconds - base.seconds:.2f} s"
            line += f"; CPU added: gisfarm {cost.cpu_seconds - base.cpu_seconds:.2f} s"
            line += f", slapd {cost.slapd_cpu_seconds - base.slapd_cpu_seconds:.2f} s"
        print(line)


if __name__ == "__main__":
    main()
