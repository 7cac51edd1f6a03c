import json
from datetime import datetime, timezone

from gisfarm import JobManager

RUNJOB, BEGIN, END = "jobs_runjob", "jobs_exc_begin", "jobs_exc_end"
START = 1_502_798_600  # 2017-08-15 12:03:20 UTC


def clock(instant):
    return datetime.fromtimestamp(instant, timezone.utc).strftime("%Y-%m-%d %H:%M:%S")


def lifecycle(job_id="1.io01", nodes=("n1",), start=START, seconds=600, **runjob):
    """A job's events in order, as pairs of a kind and a payload. Times are in UTC."""
    shared = {"job_id": job_id, "job_owner": "ann", "job_name": "fit", "vnode_list": list(nodes)}
    dispatch = {
        "project": "_pbs_project_default",
        "account_name": "None",
        "node_list": ["None"],
        "queue": "long",
        "ctime": START - 100,
        "backup_qtime": clock(start),
        "req_cpus": 2 * len(nodes),
        "req_mem": "1024",
        "req_time": 3600,
        "variable_list ": {"TOKEN": "hunter2"},
    }
    hosts = [{**shared, "node_id": node, "job_cores": [2, 3]} for node in dict.fromkeys(nodes)]
    usage = {"real_walltime": seconds, "cputime": 900, "used_mem": "512"}
    return [
        (RUNJOB, {**shared, **dispatch, **runjob}),
        *((BEGIN, {**host, "start_time": clock(start)}) for host in hosts),
        *((END, {**host, **usage, "end_time": clock(start + seconds)}) for host in hosts),
    ]


def topic(kind, cluster="galileo"):
    return f"org/cineca/cluster/{cluster}/{kind}"


def as_lines(events, cluster="galileo"):
    return "".join(f"{topic(kind, cluster)} {json.dumps(payload)}\n" for kind, payload in events)


class Watched(JobManager):
    """A manager that keeps what its callbacks were given."""

    def __init__(self, **options):
        self.received, self.stored, self.failed = [], [], []
        super().__init__(
            on_receive=self.received.append,
            on_store=self.stored.append,
            on_fail=self.failed.append,
            **{"timezone": "UTC", **options},
        )

    def feed(self, events, cluster="galileo"):
        for kind, payload in events:
            self.receive(json.dumps(payload), cluster and topic(kind, cluster))
        return self
