"""The LSF parsers at 10,000 and 100,000 jobs: `python -m benchmarks.lsf_parsers`.

The unfinished jobs of each recording are repeated under new ids, names and times, in the long
listing and on the roll (`bjobs -w`). IBM's JSON, of which there is no whole recording, is written
from Volclava's jobs. Each size is collected in a process of its own, from files, so that the peak
memory is the provider's. The time is CPU time, from the better of two rounds of 100,000 jobs each.
"""

import gc
import json
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.lsf.provider import LsfProvider
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner.replay import COLUMNS, ReplayRunner
from tests.lsf.cluster import JSON, LONG, ROLL, RULE, Cluster, json_listing, json_record

SIZES = (10_000, 100_000)
ROUNDS = 2


def grow_long_listing(cluster, size):
    originals = zip(cluster.collect().jobs, cluster.answers[LONG].split(RULE))
    records, rows = [], [cluster.answers[ROLL].partition("\n")[0]]
    for number, (job, record) in zip(range(1, size + 1), cycle(originals)):
        name, status = f"{job.name}_{number}", re.search(r"Status <(\w+)", record)[1]
        record = record.replace(f"Job <{job.local_id}>", f"Job <{number}>")
        record = record.replace(f"Job Name <{job.name}>", f"Job Name <{name}>")
        clock = f" {number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}: "
        records.append(re.sub(r" \d\d:\d\d:\d\d: ", clock, record))
        cells = (number, job.user, status, *job.queues, "head", ":".join(job.hosts) or " " * 11)
        rows.append(f"{' '.join(map(str, cells))} {name} Dec 25 08:54")
    cluster.answers[LONG] = RULE.join(records) + "\n"
    cluster.answers[ROLL] = "\n".join(rows) + "\n"
    return cluster


def grow_json(cluster, size):
    calendar = Calendar(cluster.now, cluster.zone)
    jobs = (
        job._replace(local_id=str(n), name=f"{job.name}_{n}", submit_time=job.submit_time - n)
        for n, job in zip(range(1, size + 1), cycle(cluster.collect().jobs))
    )
    cluster.answers[JSON] = json_listing(*(json_record(job, calendar) for job in jobs))
    return cluster.as_ibm("10.1.0.6")


CASES = {
    "Volclava, -UF": lambda size: grow_long_listing(Cluster("volclava"), size),
    "OpenLava, -UF": lambda size: grow_long_listing(Cluster("openlava"), size),
    "IBM 10, -json": lambda size: grow_json(Cluster("volclava"), size),
}


def write_recording(case, size, folder):
    cluster, rows = CASES[case](int(size)), [COLUMNS]
    for number, (line, text) in enumerate(cluster.answers.items()):
        Path(folder, f"{number}.txt").write_text(text, encoding="utf-8")
        rows.append((f"{number}.txt", shlex.join(shlex.split(line)), "0", "-"))
    Path(folder, "commands.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    return max(map(len, cluster.answers.values())) / 2**20


def collect(folder, size):
    gc.disable()  # As the command line does.
    seconds, repeats = [], max(1, SIZES[-1] // int(size))
    for _ in range(ROUNDS):
        began = time.process_time()
        for _ in range(repeats):
            farm = LsfProvider(ReplayRunner(Path(folder)), JobManagerSettings()).collect()
            assert (len(farm.jobs), farm.problems) == (int(size), ())
            del farm
        seconds.append((time.process_time() - began) / repeats)
    return min(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


STEPS = {"write": write_recording, "collect": collect}


def in_own_process(*arguments):
    """A child inherits its parent's peak memory, so the parent does none of the work."""
    command = [sys.executable, "-m", "benchmarks.lsf_parsers", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    for case in CASES:
        times = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                printed = in_own_process("write", case, size, folder)
                seconds, megabytes = in_own_process("collect", folder, size)
            times.append(seconds)
            print(
                f"{case}: {size:7,} jobs, {printed:3.0f} MB of output: {seconds:.2f} s, "
                f"peak {megabytes:.0f} MB"
            )
        growth = times[1] / times[0]
        print(f"{case}: 10 times the jobs take {growth:.1f} times as long")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(STEPS[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
