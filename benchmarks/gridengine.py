"""`gisfarm publish` beside a bare qstat, on a real Grid Engine and a real slapd.

All jobs wait, and none is an array's task. Between rounds 5% of them change: a third of those end,
a third are new and a third are put on hold. listing.py says how the times are taken.
"""

import re

from benchmarks.listing import compare, main
from benchmarks.publish import CHANGED
from gisfarm.providers.gridengine.listing import LISTING
from tests.support.directory import PrivateDirectory
from tests.support.gridengine import GridEngineLab

COPIES = 100


def load(lab, count):
    """Jobs in the disabled queue. Copying is many times faster than qsub. Returns their numbers."""
    numbers = []
    for first in range(0, count, COPIES):
        limit = f"h_rt={3600 + first}"
        numbers.append(number := lab.submit(f"bulk-{first}", "-q", "maint.q", "-l", limit))
        if copies := [number] * (min(COPIES, count - first) - 1):
            numbers += re.findall(r"job (\d+)", lab.run("qresub", *copies))
    return numbers


def churn(lab, waiting, third, rounds):
    for _ in range(rounds):
        lab.run("qdel", *waiting[:third])
        lab.run("qhold", *waiting[third : 2 * third])
        waiting = waiting[2 * third :] + load(lab, third)
        yield


def measure(size, rounds, folder):
    with GridEngineLab() as lab, PrivateDirectory(folder / "state", "") as directory:
        changes = churn(lab, load(lab, size), max(round(size * CHANGED / 3), 1), rounds)
        compare("gridengine", LISTING, {**lab.env, **directory.env}, changes)
        assert len(directory.search("(objectClass=farmJob)", "1.1")) == size


if __name__ == "__main__":
    main(measure, __doc__, 20_000)
