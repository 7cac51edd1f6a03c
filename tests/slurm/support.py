"""Collects from the live Slurm of a test, or from text."""

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.providers.slurm.provider import SlurmProvider
from gisfarm.runner import Command, Result, Runner
from gisfarm.runner.live import LiveRunner

TOKEN = "0123456789ab"
NOW = 1_700_001_000
CONFIG = "ClusterName = lab\nSLURM_VERSION = 22.05.8\nSlurmUser = slurm(64030)\n"
ACCOUNTING = CONFIG + "AccountingStorageType = accounting_storage/slurmdbd\n"
JOB = {
    "JobArrayID": "1",
    "SubmitTime": "1700000000",
    "StartTime": "1700000100",
    "TimeUsed": "15:00",
    "NodeList": "n1",
    "EndTime": "1700000900",
    "exit_code": "0",
    "tres-alloc": "cpu=2,mem=4G,node=1",
    "State": "RUNNING",
    "GroupID": "100",
    "NumCPUs": "2",
    "TimeLimit": "1:00:00",
    "Partition": "short",
    "UserName": "ann",
    "Account": "(null)",
    "Reason": "None",
    "Name": "fit",
}
UNRECORDED = Result("", "not in the recording", 127)
_NAMES = {value: name.lower() for name, value in vars(commands).items() if type(value) is tuple}
_NAMES[commands.WHO_AM_I] = "id"


def live_provider(**settings):
    jobmanager = JobManagerSettings(**settings)
    return SlurmProvider(LiveRunner(jobmanager, SlurmProvider.removed_variables), jobmanager)


def collect_live(finished_since=None, **settings):
    provider = live_provider(**settings)
    try:
        return provider.collect(finished_since)
    finally:
        provider.runner.close()


def listed(lab):
    """The number of jobs and array tasks by Slurm's own count."""
    return len(lab.job_ids())


def job(job_id="1", **fields):
    return squeue_format.render({**JOB, "JobArrayID": job_id, **fields}, TOKEN)


def node(name="n1", **pairs):
    pairs = {"NodeName": name, "CPUAlloc": 0, "CPUTot": 8, "State": "IDLE", **pairs}
    return " ".join(f"{key}={value}" for key, value in pairs.items()) + "\n"


def partition(name="short", **pairs):
    pairs = {"PartitionName": name, "Nodes": "n1", "State": "UP", **pairs}
    return " ".join(f"{key}={value}" for key, value in pairs.items()) + "\n"


def accounted(job_id="1", **fields):
    row = dict.fromkeys(commands.SACCT_FIELDS, "") | {
        "JobID": job_id,
        "State": "COMPLETED",
        "Partition": "short",
        "Submit": "1700000000",
        "Start": "1700000100",
        "End": "1700000900",
        "NodeList": "n1",
        "ExitCode": "0:0",
        **fields,
    }
    return "".join(value + commands.separator(TOKEN) for value in row.values()) + "\n"


def qos(name="normal", **cells):
    return _row(commands.QOS, Name=name, **cells)


def association(account, user="", **cells):
    usual = {"Cluster": "lab", "Account": account, "User": user, "QOS": "normal"}
    return _row(commands.ASSOCIATIONS, **{**usual, **cells})


def _row(argv, **cells):
    assert set(cells) <= set(commands.columns(argv))
    return "|".join(str(cells.get(column, "")) for column in commands.columns(argv)) + "\n"


def further(*values):
    """A record of one of squeue's further listings."""
    return commands.separator(TOKEN).join(map(str, values)) + squeue_format.terminator(TOKEN)


class TextRunner(Runner):
    """Answers with the text, or the Result, given under each command's short name."""

    now, zone, token = NOW, "UTC", TOKEN

    def __init__(self, **answers):
        usual = {"squeue": "", "config": CONFIG, "partitions": partition(), "nodes": node()}
        usual["reservations"] = "No reservations in the system\n"
        self._answers = {**usual, "getent": "users:x:100:\n", "id": "root\n", **answers}
        self.calls = []

    def has(self, program):
        return True

    def read_file(self, path):
        return None

    def start(self, argv, env=None):
        name = _NAMES.get(tuple(argv), argv[0])
        marks = {"-ah": "ranges", "Reservation:": "reserved_jobs", "tres-per-job": "gpu_jobs"}
        for mark, further in marks.items() if name == "squeue" else ():
            name = further if mark == argv[1] or mark in argv[-1] else name
        self.calls.append(name)
        return _Answer(argv, self._answers.get(name, Result("", "no answer", 1)))


class _Answer(Command):
    def __init__(self, argv, answer):
        super().__init__(argv)
        self._answer = Result(answer, "", 0) if isinstance(answer, str) else answer

    def raw_chunks(self):
        output, stderr, exit_code = self._answer
        data = output.encode()
        yield from (data[first : first + 97] for first in range(0, len(data), 97))
        self.stderr, self.exit_code = stderr, exit_code


def text_provider(**answers):
    return SlurmProvider(TextRunner(**answers), JobManagerSettings())


def collect_text(finished_since=None, **answers):
    # Busy nodes with no job at all would be a failure.
    if "nodes" in answers:
        answers.setdefault("squeue", job())
    return text_provider(**answers).collect(finished_since)
