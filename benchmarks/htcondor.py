"""`gisfarm publish` beside a bare condor_q, on a real HTCondor and a real slapd.

Between rounds 5% of the jobs change: a third of those end, a third are new and a third are put on
hold. listing.py says how the times are taken.
"""

from benchmarks.listing import compare, main
from benchmarks.publish import CHANGED
from gisfarm.providers.htcondor.jobs import JOB_ATTRIBUTES
from tests.support.command import wait_for
from tests.support.directory import PrivateDirectory
from tests.support.htcondor import CondorLab

PER_FACTORY = 5000
BARE = [
    "condor_q",
    "-allusers",
    "-stream-results",
    "-json",
    "-attributes",
    ",".join(JOB_ATTRIBUTES),
]


def load(pool, count, *more):
    """One cluster of jobs that no machine can take, each with its own name. Returns its id."""
    lines = ("request_cpus = 16", '+JobBatchName = "job-$(ClusterId)-$(ProcId)"')
    return pool.submit("bulk", *lines, *more, count=count).partition(".")[0]


def load_by_factories(pool, count):
    """A schedd makes jobs many times faster than it takes them from condor_submit."""
    for made in range(0, count, PER_FACTORY):
        size = min(count - made, PER_FACTORY)
        last = f"{load(pool, size, f'max_materialize = {size}')}.{size - 1}"
        pool.wait_for_status(last, 1)


def churn(pool, clusters, third):
    for ended, held in zip(clusters[::2], clusters[1::2]):
        pool.run("condor_rm", ended)
        pool.run("condor_hold", held)
        load(pool, third)
        wait_for(lambda ended=ended: not pool.run("condor_q", ended, "-af", "ProcId"), 600)
        yield


def measure(size, rounds, folder):
    with CondorLab() as pool, PrivateDirectory(folder / "state", "") as directory:
        third = max(round(size * CHANGED / 3), 1)
        clusters = [load(pool, third) for _ in range(2 * rounds)]
        load_by_factories(pool, size - 2 * rounds * third)
        compare("htcondor", BARE, {**pool.env, **directory.env}, churn(pool, clusters, third))
        assert len(directory.search("(objectClass=farmJob)", "1.1")) == size


if __name__ == "__main__":
    main(measure, __doc__, 100_000)
