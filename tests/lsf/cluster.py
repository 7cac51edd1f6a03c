"""A recorded LSF cluster whose answers a test can edit."""

import json
import shlex

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.lsf.jobs import BASIC_FIELDS, FIELDS
from gisfarm.providers.lsf.provider import LsfProvider
from gisfarm.runner import Command, Result, Runner
from gisfarm.runner.replay import ReplayRunner
from tests.support.standins import RECORDINGS

SYSTEMS = ("volclava", "openlava")
LONG, LONG_ALL, ROLL = "bjobs -u all -UF", "bjobs -u all -a -UF", "bjobs -u all -a -w"
JSON = f"bjobs -u all -X -json -o '{FIELDS}'"
BASIC_JSON = JSON.replace(FIELDS, BASIC_FIELDS)
JSON_ALL = JSON.replace("-X", "-a -X")
RULE = "\n" + "-" * 78 + "\n"


def truth_of(system):
    return json.loads((RECORDINGS / system / "truth.json").read_text())


class Answered(Command):
    def __init__(self, argv, answer, chunk_bytes):
        super().__init__(argv)
        self.answer, self.chunk_bytes = answer, chunk_bytes

    def raw_chunks(self):
        data = self.answer.stdout.encode()
        for start in range(0, len(data), self.chunk_bytes):
            yield data[start : start + self.chunk_bytes]
        self.stderr, self.exit_code = self.answer.stderr, self.answer.exit_code


class Cluster(Runner):
    """`answers` maps a command line to its output, to a Result, or to a list of them in turn."""

    token = "token"
    chunk_bytes = 1000

    def __init__(self, system="volclava"):
        truth, replay = truth_of(system), ReplayRunner(RECORDINGS / system)
        self.now, self.zone = truth["captured_epoch"] + 600, truth["timezone"]
        self.calls = []
        self.answers = {
            shlex.join(argv): answer.stdout_file.read_text("utf-8")
            for argv, answer in replay.answers.items()
            if answer.exit_code == 0
        }

    def has(self, program):
        return True

    def read_file(self, path):
        return None

    def start(self, argv, env=None):
        self.calls.append(shlex.join(argv))
        answer = self.answers.get(self.calls[-1], Result("", "Usage: ...", 255))
        answer = answer.pop(0) if isinstance(answer, list) else answer
        result = Result(answer, "", 0) if isinstance(answer, str) else answer
        return Answered(argv, result, self.chunk_bytes)

    def replace(self, old, new, *commands):
        """Edit the given answers, by default all that hold the text."""
        commands = commands or [line for line, text in self.answers.items() if old in text]
        assert commands
        for line in commands:
            assert old in self.answers[line]
            self.answers[line] = self.answers[line].replace(old, new)
        return self

    def as_ibm(self, version="9.1.3.0"):
        self.answers["lsid"] = (
            f"IBM Spectrum LSF Standard {version}, May 25 2018\n\nMy cluster name is big\n"
        )
        self.answers["bhosts -w -X"] = self.answers.pop("bhosts -w")
        self.answers["brsvs -w"] = "No reservation found\n"
        return self

    @property
    def provider(self):
        return LsfProvider(self, JobManagerSettings())

    def collect(self, finished_since=None):
        return self.provider.collect(finished_since)

    def jobs(self):
        return {job.local_id: job for job in self.collect().jobs}

    def queue(self, name):
        return next(queue for queue in self.collect().queues if queue.name == name)


def json_listing(*records):
    return json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2)


def json_record(job, calendar):
    """What IBM's LSF 10 would print of a job."""
    number, _, index = job.local_id.rstrip("]").partition("[")
    status = {"running": "RUN", "idle": "PEND", "held": "PSUSP", "suspended": "USUSP"}[job.state]
    started = job.start_time is not None
    return dict.fromkeys(FIELDS.upper().split(), "") | {
        "JOBID": number,
        "JOBINDEX": index or "0",
        "USER": job.user,
        "PROJ_NAME": job.account,
        "QUEUE": job.queues[0],
        "STAT": status,
        "PEND_REASON": f"{job.pending_reason};" if job.pending_reason else "",
        "SUBMIT_TIME": calendar.text(job.submit_time)[4:],
        "START_TIME": calendar.text(job.start_time)[4:] if started else "",
        "RUN_TIME": f"{job.wall_seconds or 0} second(s)",
        "RUNTIMELIMIT": f"{job.time_limit_seconds / 60}" if job.time_limit_seconds else "",
        "EXEC_HOST": ":".join(job.hosts),
        "SLOTS": str(job.cpus) if started else "",
        "MIN_REQ_PROC": str(job.cpus),
        "MAX_REQ_PROC": str(job.cpus),
        "JOB_NAME": job.name,
    }
