"""A live farm with churn, and a watch on it. FAULT_ROUNDS=200 runs the suite at full length."""

import contextlib
import json
import os
import threading

import pytest

from tests.support.command import gisfarm, wait_for
from tests.support.published import assert_holds_the_farm, comparable

ROUNDS = int(os.environ.get("FAULT_ROUNDS", 5))
NODES = "(objectClass=farmNode)"
# The reservations are those of SlurmFarm and of Grid Engine's lab.
LASTING = "(|(objectClass=farmQueue)(farmReservationName=works)(farmReservationName=1-course))"


class Farm:
    """A real batch system, published to a site's own slapd, which outlives any fault of the state
    folder. The jobs that come and go are all held."""

    # How the history tells of a job that was removed.
    outcome = "cancelled"

    def __init__(self, lab, server, configure, jobs):
        self.lab, self.server, self._configure = lab, server, configure
        self.ended = []
        self.configure()
        self.waiting = self._submit(jobs)
        gisfarm("publish")
        self.lasting = self._count(LASTING, anonymous=True), self._count(NODES)
        self.earlier = self.outcomes()

    def configure(self, text=""):
        self._configure(self.server.ldap_settings() + text)

    def churn(self, count=10):
        """End some jobs, submit some, and change something else."""
        gone, self.waiting = self.waiting[:count], self.waiting[count:]
        self.remove(gone)
        self.ended += gone
        self._change(self.waiting[:count])
        self.waiting += self._submit(count)

    def entries(self, test="(!(objectClass=farmJobManager))"):
        return comparable(self.server.search(test))

    def assert_one_run_mends_it(self):
        gisfarm("publish")
        assert_holds_the_farm(self.server)

    def assert_history_is_whole(self):
        ends = [(job, self.outcome) for job in self.ended]
        assert self.outcomes() == sorted([*self.earlier, *ends])

    def health(self):
        return self.server.one("(objectClass=farmJobManager)")["farmHealth"][0]

    @contextlib.contextmanager
    def watched(self, readers=1):
        """Fail if any reader, at any moment, misses a queue, a node or the lasting reservation."""
        done, answers = threading.Event(), []

        def read():
            while not done.wait(0.04 * readers):
                try:
                    answers.append((self._count(LASTING, anonymous=True), self._count(NODES)))
                except AssertionError as error:
                    answers.append(str(error))

        threads = [threading.Thread(target=read) for _ in range(readers)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            done.set()
            for thread in threads:
                thread.join()
        assert set(answers) == {self.lasting}

    def _count(self, test, **options):
        return len(self.server.search(test, "1.1", **options))

    def outcomes(self):
        records = json.loads(gisfarm("history", "export", "--format", "json").stdout)
        return sorted((record["job_id"], record["state"]) for record in records)


class SlurmFarm(Farm):
    """Its churn also drains or resumes a node, and replaces a reservation."""

    def __init__(self, lab, *rest):
        # A job that starts between two commands would make their answers differ.
        for partition in ("short", "long"):
            lab.run("scontrol", "update", f"PartitionName={partition}", "State=DOWN")
        self.lab, self._turn = lab, 0
        # Beyond any jump of the clock.
        self._reserve("works", "StartTime=now+800days", "Nodes=ALL", "Flags=MAINT")
        self._reserve("turn0", "StartTime=now+2days", "Nodes=n1")
        super().__init__(lab, *rest, jobs=40)
        assert self.lasting == (8, 4)

    def remove(self, jobs):
        self.lab.run("scancel", *jobs)

    def _submit(self, count):
        return [self.lab.submit("-H") for _ in range(count)]

    def _change(self, jobs):
        run = self.lab.run
        run("scontrol", "delete", f"Reservation=turn{self._turn}")
        self._turn += 1
        name = f"turn{self._turn}"
        self._reserve(name, "StartTime=now+2days", f"Nodes=n{self._turn % 2 + 1}")
        state = ("State=DRAIN", f"Reason={name}") if self._turn % 3 else ("State=UNDRAIN",)
        run("scontrol", "update", "NodeName=n3", *state)
        # A node that is put back counts as silent until it has answered.
        wait_for(lambda: "NOT_RESPONDING" not in run("scontrol", "show", "node", "n3"))
        run("scontrol", "update", f"JobId={','.join(jobs)}", f"JobName={name}")

    def _reserve(self, name, *terms):
        usual = (f"Reservation={name}", "Users=nobody", "Duration=60")
        self.lab.run("scontrol", "create", "reservation", *usual, *terms)


class CondorFarm(Farm):
    def remove(self, jobs):
        self.lab.run("condor_rm", *jobs)
        for job in jobs:
            self.lab.wait_for_history(job)

    def _submit(self, count):
        cluster = self.lab.submit("churn", "hold = true", count=count).partition(".")[0]
        return [f"{cluster}.{process}" for process in range(count)]

    def _change(self, jobs):
        self.lab.run("condor_qedit", *jobs, "JobBatchName", f'"run{len(self.ended)}"')


class GridEngineFarm(Farm):
    # It keeps no record of a job that never ran.
    outcome = "unknown"

    def remove(self, jobs):
        self.lab.run("qdel", *jobs)

    def _submit(self, count):
        return [self.lab.submit("churn", "-h") for _ in range(count)]

    def _change(self, jobs):
        self.lab.run("qalter", "-w", "n", "-N", f"run{len(self.ended)}", ",".join(jobs))


def _mended_afterwards(live):
    """After each test, one clean run must make directory and history right."""
    yield live
    live.configure()
    live.assert_one_run_mends_it()
    live.assert_history_is_whole()


@pytest.fixture
def farm(own_slurm, site_server, configure):
    yield from _mended_afterwards(SlurmFarm(own_slurm, site_server(), configure))


@pytest.fixture(params=["slurm", "htcondor", "gridengine"])
def any_farm(request, site_server, configure):
    if request.param == "slurm":
        yield request.getfixturevalue("farm")
        return
    kinds = {"htcondor": (CondorFarm, "condor"), "gridengine": (GridEngineFarm, "gridengine")}
    kind, lab = kinds[request.param]
    live = kind(request.getfixturevalue(lab), site_server(), configure, jobs=20)
    # Other tests share the lab.
    request.addfinalizer(lambda: live.remove(live.waiting))
    yield from _mended_afterwards(live)
