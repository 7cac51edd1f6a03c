"""PBS servers that answer from a recording, with any answer replaced."""

import re
from datetime import datetime, timezone

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.pbs.jobs import JobListing
from gisfarm.providers.pbs.provider import PbsProvider
from gisfarm.providers.pbs.settings import PbsSettings
from gisfarm.runner import Command, Result, Runner
from tests.support.standins import RECORDINGS, answers_of

WIDE = "qstat -f -t -w"
WRAPPED = "qstat -f -t"
HISTORY = "qstat -fx -t -w"
XML = "qstat -f -t -x"
REFUSED = Result("", "qstat: conflicting options.", 2)


def recorded(path):
    return (RECORDINGS / path).read_text("utf-8")


def utc(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp())


class Printed(Command):
    """Prints in small pieces, so that records and characters straddle them."""

    def __init__(self, answer, argv=("qstat",)):
        super().__init__(argv)
        self._answer = Result(answer, "", 0) if isinstance(answer, str) else answer

    def raw_chunks(self):
        data = self._answer.stdout.encode()
        yield from (data[start : start + 997] for start in range(0, len(data), 997))
        _, self.stderr, self.exit_code = self._answer


class Server(Runner):
    """An answer is text, a Result, or a list of those to give in turn, the last for good."""

    token = "token"

    def __init__(self, recording, answers=None, files=None, now="2026-12-25 09:02", zone="UTC"):
        self.now, self.zone = utc(now), zone
        self.calls, self.environments = [], {}
        self.files = files or {}
        self.answers = {
            " ".join(argv): Result(answer.stdout_file.read_text("utf-8"), "", answer.exit_code)
            for argv, answer in answers_of(RECORDINGS / recording).items()
        }
        self.answers.update({"pbs_rstat -f": Result("", "", 0), **(answers or {})})

    def has(self, program):
        return True

    def start(self, argv, env=None):
        line = " ".join(argv)
        answer = self.answers[line]
        if isinstance(answer, list):
            answer = answer[min(self.calls.count(line), len(answer) - 1)]
        self.calls.append(line)
        self.environments[line] = env
        return Printed(answer, argv)

    def read_file(self, path):
        return self.files.get(path)

    def provider(self, queues=None, **pbs):
        own = (PbsSettings(**pbs),)
        return PbsProvider(self, JobManagerSettings(provider_sections=own, queues=queues or {}))

    def collect(self, finished_since=None, **pbs):
        return self.provider(**pbs).collect(finished_since)


def record(heading, **attributes):
    """Text as qstat prints it. `__` in a name stands for a dot."""
    lines = "".join(
        f"    {key.replace('__', '.')} = {value}\n" for key, value in attributes.items()
    )
    return f"{heading}\n{lines}\n"


def job_record(job_id, job_state="Q", **attributes):
    opening = {"Job_Name": "sim", "Job_Owner": "alice@hub", "job_state": job_state, "queue": "fast"}
    return record(f"Job Id: {job_id}", **{**opening, **attributes})


def listing_of(text, torque=False):
    return JobListing(Printed(text), torque=torque, finished_since=0)


def site(queues, nodes=None, jobs="", torque=False, server=None, **options):
    """A server with these queues and nodes, given as their attributes by name."""
    running = {"queue_type": "Execution", "enabled": True, "started": True}
    node_text = "".join(
        record(name, **{"state": "free", **node}) for name, node in (nodes or {"n": {}}).items()
    )
    answers = {
        "qstat -Bf": record("Server: hub", server_state="Active", **server or {}),
        "qstat -Qf": "".join(record(f"Queue: {n}", **{**running, **q}) for n, q in queues.items()),
        "pbsnodes -x" if torque else "pbsnodes -av": node_text,
        XML if torque else WIDE: jobs,
    }
    return Server("torque" if torque else "openpbs", answers, **options)


def by_name(farm):
    return {queue.name: queue for queue in farm.queues}


def split_jobs(text):
    return re.split(r"(?m)^(?=Job Id: )", text)[1:]
