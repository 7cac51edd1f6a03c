"""A made-up queue whose waits come from a simulated first-come, first-served farm."""

import heapq
import random

from gisfarm.waits.replay import PastJob
from gisfarm.waits.table import class_of


def simulated_jobs(count=1500, cpus=8, seed=1, origin=0):
    """Pairs of a job and its run time. Bursts make the queue back up now and then."""
    chance = random.Random(seed)
    free_at, time, jobs = [origin] * cpus, origin, []
    while len(jobs) < count:
        time += round(chance.expovariate(1 / 900))
        for _ in range(chance.choice([1, 1, 1, 1, 2, 3, 25])):
            if chance.random() < 0.03:
                jobs.append((PastJob(time, chance.randrange(2000), False), 0))
                continue
            start, run = max(time, heapq.heappop(free_at)), chance.randrange(60, 2000)
            heapq.heappush(free_at, start + run)
            jobs.append((PastJob(time, start - time, True), run))
    return jobs


def sized(jobs):
    """The same jobs, of which those that wait long tend to be wide."""
    chance = random.Random(2)
    for job, run in jobs:
        cpus = chance.choice([1, 4, 8] if job.wait_seconds > 600 else [1, 1, 1, 4])
        yield job._replace(cpus=cpus, job_class=class_of(cpus, None, None)), run


def swf_line(number, submit, wait, run=100, processors=1, status=1, queue=1, partition=-1):
    fields = [number, submit, wait, run, processors, -1, -1, processors, -1, -1, status, 1, 1, -1]
    return " ".join(map(str, [*fields, queue, partition, -1, -1])) + "\n"


def swf_text(jobs):
    return "; Version: 2.2\n" + "".join(
        swf_line(number, job.submit_time, job.wait_seconds, run, status=1 if job.ran else 5)
        for number, (job, run) in enumerate(jobs, 1)
    )
