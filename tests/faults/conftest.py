"""A live farm with churn, and a watch on it. FAULT_ROUNDS=200 runs the suite at full length."""

import contextlib
import json
import os
import threading

import pytest

from tests.support.command import gisfarm
from tests.support.published import assert_holds_the_farm

ROUNDS = int(os.environ.get("FAULT_ROUNDS", 5))


class Farm:
    """Real Slurm, published to a site's own slapd, which outlives any fault of the state folder."""

    def __init__(self, slurm, server, configure):
        self.slurm, self.server, self._configure = slurm, server, configure
        self.ended = []
        self.configure()
        # A job that starts between two commands would make their answers differ.
        for partition in ("short", "long"):
            slurm.run("scontrol", "update", f"PartitionName={partition}", "State=DOWN")
        self.waiting = self._submit(40)
        gisfarm("publish")
        self.queue_count = len(server.search("(objectClass=farmQueue)"))
        assert self.queue_count == 7

    def configure(self, text=""):
        self._configure(self.server.ldap_settings() + text)

    def churn(self, count=10):
        """End some jobs, rename some and submit some."""
        gone, self.waiting = self.waiting[:count], self.waiting[count:]
        self.slurm.run("scancel", *gone)
        self.ended += gone
        renamed = ",".join(self.waiting[:count])
        self.slurm.run("scontrol", "update", f"JobId={renamed}", f"JobName=run{len(self.ended)}")
        self.waiting += self._submit(count)

    def assert_one_run_mends_it(self):
        gisfarm("publish")
        assert_holds_the_farm(self.server)

    def assert_history_is_whole(self):
        records = json.loads(gisfarm("history", "export", "--format", "json").stdout)
        outcomes = sorted((record["job_id"], record["state"]) for record in records)
        assert outcomes == sorted((job, "cancelled") for job in self.ended)

    def health(self):
        return self.server.one("(objectClass=farmJobManager)")["farmHealth"][0]

    @contextlib.contextmanager
    def watched(self, readers=1):
        """Fail if any reader, at any moment, finds a queue missing."""
        done, answers = threading.Event(), []

        def read():
            while not done.wait(0.02 * readers):
                try:
                    found = self.server.search("(objectClass=farmQueue)", "1.1", anonymous=True)
                    answers.append(len(found))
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
        assert set(answers) == {self.queue_count}

    def _submit(self, count):
        return [self.slurm.submit("-H") for _ in range(count)]


@pytest.fixture
def farm(own_slurm, site_server, configure):
    """After each test, one clean run must make directory and history right."""
    live = Farm(own_slurm, site_server(), configure)
    yield live
    live.configure()
    live.assert_one_run_mends_it()
    live.assert_history_is_whole()
