"""An index of 100 sites with 20 queues each: `python -m benchmarks.index`.

Every site is a real private directory on loopback, and the index follows them all.

- Visibility: a queue is changed at a site, and the index is asked until it has the new value. The
  time runs from before the write. One change at each of 100 sites in turn.
- Filter: an anonymous scheduler's search, 21 times. The server's answer is the time for 20 searches
  on one ldapsearch's connection, less that for none, divided by 20. A whole ldapsearch process is
  shown beside it, and so is a filter that no index narrows down.
- match: the whole command, imports included, 5 times.

`python -m benchmarks.index --changes 1000000` instead sends that many changes from one site, and
shows the memory of the index's slapd and follower, less the files that they map, after each tenth.
"""

import argparse
import contextlib
import json
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.matching import JDL, entries_of
from gisfarm.config.settings import Settings
from gisfarm.directory.choice import private_target
from gisfarm.directory.connection import connect
from gisfarm.directory.target import Target
from gisfarm.slapd.server import start
from tests.directory.farms import change_queues, queue_entry, site_entries, stamp
from tests.support.command import wait_for
from tests.support.directory import PrivateDirectory, ldap_tool

SITES = 100
QUEUES = 20 * SITES
REPEATS = 20


def start_sites(folder, stack):
    sites = {}
    for number in range(SITES):
        site = PrivateDirectory(folder / f"site{number}")
        stack.callback(site.stop)
        # In this process, to spare 100 starts of Python.
        start(Settings(state_dir=site.state_dir), site.port)
        site.add(entries_of(number))
        sites[f"site{number}"] = site
    return sites


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def seconds_until_visible(name, site, index):
    dn = f"farmQueueName=queue0,farmJobManagerID=ce/jobmanager-slurm,farmSiteName={name},o=grid"
    with connect(private_target(Settings(state_dir=site.state_dir))) as publisher:
        began = time.perf_counter()
        assert publisher.modify(dn, {"farmFreeCPUs": [("MODIFY_REPLACE", ["15"])]})
        while not index.search(dn, "(farmFreeCPUs=15)", "BASE"):
            assert time.perf_counter() - began < 60, f"{name}'s change never arrived"
        return time.perf_counter() - began


def report(what, times):
    print(
        f"{what}: median {statistics.median(times) * 1000:.0f} ms, worst {max(times) * 1000:.0f} ms"
    )


def report_filter(what, index, tests, matches):
    usable = f"(objectClass=farmQueue)(farmQueueStatus=production)(farmValidUntil>={stamp()})"
    line = f"&{usable}(farmAuthorizedVO=atlas){tests}\n"
    question = ("-x", "-LLL", "-H", index.url, "-b", "o=grid", "-f", "-", "(%s)")

    def ask(times):
        return ldap_tool("ldapsearch", *question, "farmContactString", input=line * times).stdout

    assert ask(REPEATS).count("farmContactString") == matches * REPEATS
    rounds = [[seconds_of(partial(ask, times)) for times in (0, 1, REPEATS)] for _ in range(21)]
    start_up, whole, _ = map(statistics.median, zip(*rounds))
    answers = [(many - start_up) / REPEATS for _, _, many in rounds]
    report(f"{what}, {matches} queues pass: the server's answer", answers)
    print(f"  a whole ldapsearch: {whole * 1000:.0f} ms, of which {start_up * 1000:.0f} to start")


def measure(folder, sites, index):
    def queue_count():
        return len(index.search("(objectClass=farmQueue)", "1.1"))

    options = [f"--replicate={name}={site.url}" for name, site in sites.items()]
    filling = seconds_of(lambda: (index.start(*options), wait_for(lambda: queue_count() == QUEUES)))
    megabytes = index.own_bytes() / 2**20
    print(f"{SITES} sites, {QUEUES} queues: whole in {filling:.1f} s, in {megabytes:.0f} MB")

    with connect(Target(index.url)) as reader:
        times = [seconds_until_visible(name, site, reader) for name, site in sites.items()]
    report("a change is visible", times)

    for what, tests in (
        ("a filter on free CPUs", "(farmFreeCPUs>=8)(farmMaxWallClockTime>=3600)"),
        ("a filter on time limits", "(!(farmMaxWallClockTime<=71999))"),
    ):
        report_filter(what, index, tests, SITES)

    (folder / "job.jdl").write_text(JDL)
    command = ("match", folder / "job.jdl", "--ldap", index.url, "--json")
    matches = len(json.loads(index.gisfarm(*command).stdout))
    times = [seconds_of(lambda: index.gisfarm(*command)) for _ in range(5)]
    report(f"gisfarm match, {matches} matches", times)


def measure_memory(folder, stack, changes):
    site = stack.enter_context(PrivateDirectory(folder / "site", ""))
    top, jobmanager = site_entries("north")
    queues = [queue_entry(jobmanager, f"queue{number}") for number in range(20)]
    site.add([top, jobmanager, *queues])
    index = PrivateDirectory(folder / "index", "")
    stack.callback(index.stop)
    index.start(f"--replicate=north={site.url}")
    wait_for(lambda: len(index.search("(objectClass=farmQueue)")) == len(queues))
    tenth, used = changes // 10, []
    for first in range(100, 100 + 10 * tenth, tenth):
        numbers = range(first, first + tenth)
        for at in range(0, tenth, 10_000):
            change_queues(site, index, [one.dn for one in queues], numbers[at : at + 10_000])
        used.append(index.own_bytes())
        print(
            f"after {len(used) * tenth:,} changes: the index has {used[-1] / 2**20:.1f} MB, "
            f"the site {site.own_bytes() / 2**20:.1f} MB",
            flush=True,
        )
    with connect(Target(index.url)) as reader:
        report("a change is visible", [seconds_until_visible("north", site, reader)])
    print(f"The last figure is {used[-1] / used[0]:.2f} times the first")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--changes", type=int, metavar="N")
    changes = parser.parse_args().changes
    os.environ.pop("GISFARM_STATE_DIR", None)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        if changes:
            measure_memory(folder, stack, changes)
            return
        sites = start_sites(folder, stack)
        index = PrivateDirectory(folder / "index", "")
        stack.callback(index.stop)
        measure(folder, sites, index)


if __name__ == "__main__":
    main()
