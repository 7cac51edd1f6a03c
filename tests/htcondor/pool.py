"""A pool that answers from lists of ads, for what the lab cannot show."""

import json

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.htcondor.provider import HtcondorProvider
from gisfarm.runner import Command, Runner

NOW = 1_800_000_000
SLOT = {"Name": "slot1@n1", "Machine": "n1", "State": "Unclaimed", "Cpus": 4, "Memory": 8000}
DAEMONS = [{"MyType": "Scheduler", "Name": "ap.x"}, {"MyType": "Negotiator", "Name": "cm.x"}]


def printed(ads):
    return "[\n" + ",\n".join(json.dumps(ad, indent=2) + "\n" for ad in ads) + "]\n" if ads else ""


def job(cluster=1, **more):
    return {"ClusterId": cluster, "ProcId": 0, "JobStatus": 1, "Owner": "ann", "QDate": 9, **more}


def ended(cluster, end, **more):
    return job(cluster, **{"JobStatus": 4, "EnteredCurrentStatus": end, "ExitCode": 0, **more})


class Answer(Command):
    def __init__(self, argv, output, size=1 << 20):
        super().__init__(argv)
        self._output, self._size = output, size

    def raw_chunks(self):
        if self._output is None:
            self.exit_code = 1
        data = (self._output or "").encode()
        for start in range(0, len(data), self._size):
            yield data[start : start + self._size]


class Pool(Runner):
    """`jobs` may be the text to print. A `ce` or a `history` of None fails."""

    now, zone, token = NOW, "UTC", "token"
    totals = "-- Schedd: ap.x\nTotal for query: 0 jobs; 0 completed, 0 removed, 0 idle\n"

    def __init__(self, jobs=(), slots=(SLOT,), history=(), absent=(), ce=(), daemons=DAEMONS):
        vars(self).update(jobs=jobs, slots=slots, history=history, absent=absent, ce=ce)
        self.daemons, self.pages = daemons, []

    def has(self, program):
        return True

    def start(self, argv, env=None):
        ads = self._ads(argv)
        return Answer(argv, ads if ads is None or isinstance(ads, str) else printed(ads))

    def collect(self, since=None):
        return HtcondorProvider(self, JobManagerSettings()).collect(since)

    def _ads(self, argv):
        if argv[0] == "condor_config_val":
            return "FULL_HOSTNAME = ap.x\nDAEMON_LIST = MASTER, SCHEDD\n"
        if argv[0] == "condor_history":
            self.pages.append(int(argv[2]))
            return self.history and self.history[: self.pages[-1]]
        if argv[0] == "condor_ce_q":
            return self.ce
        if "-totals" in argv:
            return self.totals
        if argv[0] == "condor_q":
            return "" if "-af" in argv else self.jobs
        if argv[1] in ("-any", "-absent"):
            return self.daemons if argv[1] == "-any" else self.absent
        return self.slots if argv[2].endswith("(true)") else ()
