"""How fast the Slurm provider collects: `python -m benchmarks.slurm [JOBS]`.

A real Slurm is loaded with 100,000 distinct jobs, and `collect` takes turns with one bare squeue
call whose output is thrown away. Then a recording of 50,000 running jobs on 10,000 nodes and 200
partitions is replayed. Times are medians, with the garbage collector off as in a publishing run.
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.grown_slurm import grow
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.cycle.detection import JobManager
from tests.support.slurm import SlurmLab

BARE_SQUEUE = ["squeue", "-har", "-S", "i", "-o", "%i %u %P %T %r %V %S %M %l %C %D %N %j"]
ROUNDS = 5


def _collect(jobmanager):
    """Return the seconds on the clock, the CPU seconds of this process, and the number of jobs."""
    clock, cpu = time.perf_counter(), time.process_time()
    farm = jobmanager.collect(jobmanager.new_runner(), int(time.time()) - 180)
    return time.perf_counter() - clock, time.process_time() - cpu, len(farm.jobs)


def compare_with_squeue(env):
    jobmanager = JobManager(JobManagerSettings(environment=env), "slurm")
    rounds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        subprocess.run(BARE_SQUEUE, env=os.environ | env, stdout=subprocess.DEVNULL, check=True)
        rounds.append((time.perf_counter() - began, *_collect(jobmanager)))
    bare, clock, cpu, jobs = map(statistics.median, zip(*rounds))
    print(f"{jobs} jobs: collect {clock:.2f} s, bare squeue {bare:.2f} s")
    print(f"  ratio {clock / bare:.2f} (target: at most 1.25)")
    print(f"  Python for each job {1e6 * cpu / jobs:.1f} microseconds (target: under 4)")


def replay_a_large_farm():
    with tempfile.TemporaryDirectory() as scratch:
        jobmanager = JobManager(JobManagerSettings(), "slurm", grow(Path(scratch, "grown")))
        clock, _, jobs = map(statistics.median, zip(*(_collect(jobmanager) for _ in range(ROUNDS))))
    print(f"{jobs} running jobs on 10,000 nodes and 200 partitions: {clock:.2f} s (no target)")


if __name__ == "__main__":
    gc.disable()
    with SlurmLab() as lab:
        lab.load(int(sys.argv[1]) if sys.argv[1:] else 100_000)
        compare_with_squeue(lab.env)
    replay_a_large_farm()
