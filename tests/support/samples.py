"""A small farm made by hand, for tests that need no batch system."""

from gisfarm.model import Farm, Job, Node, Queue, Snapshot

NOON = 1_798_200_000  # 2026-12-25 12:00:00 UTC


def sample_job(local_id="1", state="idle", queue="short", **fields):
    fields = {"user": "ann", "name": "fit", "cpus": 1, "submit_time": NOON - 600, **fields}
    return Job(local_id, state, (queue,), **fields)


def sample_farm(**fields):
    defaults = {
        "lrms_type": "slurm",
        "requeue_renews_submit_time": fields.get("lrms_type", "slurm") == "slurm",
        "lrms_version": "22.05.8",
        "cluster_name": "lab",
        "queues": (
            Queue("short", node_names=("n1",), max_wall_seconds=3600),
            Queue("long", node_names=("n1", "n2")),
        ),
        "nodes": (
            Node("n1", True, 8, 6, 16000, used_cpus=2),
            Node("n2", True, 8, 8, 16000, used_cpus=0),
        ),
        "jobs": (
            sample_job(
                "1", "running", cpus=2, start_time=NOON - 60, wall_seconds=60, hosts=("n1",)
            ),
            sample_job("2", "idle", "long", pending_reason="Priority"),
        ),
    }
    return Farm(**{**defaults, **fields})


def sample_snapshot(farm=None, **fields):
    defaults = {
        "site": "SITE",
        "host": "ce.example.org",
        "name": "jobmanager-slurm",
        "contact": "ce.example.org:2119/jobmanager-slurm",
        "collected_at": NOON,
        "valid_until": NOON + 600,
    }
    return Snapshot(farm=farm or sample_farm(), **{**defaults, **fields})
