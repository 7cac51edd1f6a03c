"""The farm as Prometheus metrics, alike for /metrics and for node_exporter's text file."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Optional, get_args

from gisfarm.config.settings import Settings
from gisfarm.errors import GisfarmError, StateError
from gisfarm.history.changes import Choice, count_changes
from gisfarm.history.samples import WHOLE_FARM, Sums, sampled_clusters, sums_of
from gisfarm.history.steps import DAY, even_steps
from gisfarm.history.store import open_history
from gisfarm.model import NODE_STATES, Farm, GPUModel, Queue, QueueStatus, Snapshot
from gisfarm.model.nodes import parse_state_counts, state_counts
from gisfarm.model.shares import shares_of
from gisfarm.model.waits import DayScore, achieved

# Each is published with `gisfarm_` before it, and is promised for good.
METRICS = {
    "directory_up": "Whether the directory answered.",
    "jobmanager_health": "1 for the jobmanager's health, and 0 for the others.",
    "jobmanager_collected_timestamp_seconds": "When the batch system last answered.",
    "jobmanager_valid_until_timestamp_seconds": "When its data ceases to be trustworthy.",
    "jobmanager_cpus": "CPUs that jobs hold, and those that a new job could have.",
    "jobmanager_usable_cpus": "CPUs on nodes that can take work, each counted once.",
    "jobmanager_gpus": "GPUs on nodes that can take work, each counted once. Used means not free.",
    "jobmanager_model_gpus": "Those GPUs whose model is known.",
    "jobmanager_lost_cpus": "CPUs on nodes that are down, draining, offline or unknown.",
    "jobmanager_nodes": "Nodes by state.",
    "jobmanager_usable_nodes": "Nodes that can take work.",
    "jobmanager_jobs": "Unfinished jobs, each counted once.",
    "queue_status": "1 for the queue's status, and 0 for the others.",
    "queue_cpus": "CPUs that jobs hold on the queue's nodes, and those that a new job could have.",
    "queue_usable_cpus": "CPUs on the queue's nodes that can take work. Queues may share nodes.",
    "queue_gpus": "GPUs on the queue's nodes that can take work. Queues may share nodes.",
    "queue_model_gpus": "Those GPUs whose model is known.",
    "queue_lost_cpus": "CPUs on the queue's nodes that are down, draining, offline or unknown.",
    "queue_nodes": "The queue's nodes, in any state.",
    "queue_usable_nodes": "The queue's nodes that can take work.",
    "queue_jobs": "Unfinished jobs. One that waits in several queues counts in each.",
    "queue_estimated_wait_seconds": "The median wait of a new job.",
    "queue_worst_wait_seconds": "The wait that 95% of new jobs should stay within.",
    "queue_wait_coverage_ratio": "Of the jobs that started in the last 30 days, the fraction that "
    "did so within the bound published for their size. The aim is 0.95.",
    "queue_wait_scored_jobs": "How many jobs that fraction is of.",
    "vo_cpus": "CPUs that a VO's running jobs hold and its idle ones ask for. Empty: no VO.",
    "vo_gpus": "Likewise its GPUs.",
    "vo_jobs": "Likewise its jobs.",
    "user_cpus": "As for a VO. Only in /metrics, and only where personal data is shown.",
    "user_gpus": "Likewise a user's GPUs.",
    "user_jobs": "Likewise a user's jobs.",
    "last_day_cpu_seconds": "CPU time used and on offer in the sampled part of the last 24 hours.",
    "last_day_gpu_seconds": "Likewise GPU time.",
    "last_day_sampled_seconds": "How much of the last 24 hours has samples.",
    "last_day_changes": "Changes of nodes, queues, limits and reservations in the last 24 hours.",
    "maintenance_start_timestamp_seconds": "When the current or next maintenance starts. "
    "The scope is farm where it stops all, and else part.",
    "maintenance_end_timestamp_seconds": "When that maintenance ends, if it has an end.",
    "maintenance_cpus": "The CPUs that it takes.",
    "receiver_up": "Whether job reports are being received.",
    "receiver_datagrams_total": "Datagrams that arrived, by what became of them.",
    "receiver_lost_datagrams": "Datagrams that sequence numbers show to be missing.",
    "receiver_refused_values_total": "Values dropped because their job had too many keys.",
    "receiver_evicted_jobs_total": "Jobs whose reports were dropped early, for lack of room.",
    "publish_exit_code": "The exit code of the latest publish.",
    "publish_timestamp_seconds": "When the latest publish ended.",
}
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_HEALTHS = ("ok", "degraded", "stale")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = Mapping[str, str]


class Sample(NamedTuple):
    metric: str
    # An unknown value is left out, never 0.
    value: Optional[float]
    labels: Labels = MappingProxyType({})


class Usage(NamedTuple):
    total_cpus: Optional[int] = None
    free_cpus: Optional[int] = None
    total_gpus: Optional[int] = None
    free_gpus: Optional[int] = None
    running_jobs: Optional[int] = None
    idle_jobs: Optional[int] = None
    held_jobs: Optional[int] = None
    suspended_jobs: Optional[int] = None
    used_cpus: Optional[int] = None
    total_nodes: Optional[int] = None
    usable_nodes: Optional[int] = None
    lost_cpus: Optional[int] = None
    # These two are as the directory has them.
    gpu_groups: Sequence[str] = ()
    node_states: Sequence[str] = ()


class Maintenance(NamedTuple):
    start: Optional[int]
    end: Optional[int]
    cpus: Optional[int]
    is_total: bool


def jobmanager_samples(
    labels: Labels, health: str, collected_at: int | None, valid_until: int | None, usage: Usage
) -> Iterator[Sample]:
    for one in _HEALTHS:
        yield Sample("jobmanager_health", one == health, {**labels, "health": one})
    yield Sample("jobmanager_collected_timestamp_seconds", collected_at, labels)
    yield Sample("jobmanager_valid_until_timestamp_seconds", valid_until, labels)
    yield from _usage_samples("jobmanager", labels, usage)
    counts = parse_state_counts(usage.node_states)
    for state in NODE_STATES if counts else ():
        yield Sample("jobmanager_nodes", counts.get(state, 0), {**labels, "state": state})


def queue_samples(
    labels: Labels,
    status: str,
    usage: Usage,
    estimated_wait: int | None,
    worst_wait: int | None,
    scores: Iterable[DayScore],
) -> Iterator[Sample]:
    for one in get_args(QueueStatus):
        yield Sample("queue_status", one == status, {**labels, "status": one})
    # Figures that have expired would draw a steady line through an outage.
    if status != "unknown":
        yield from _usage_samples("queue", labels, usage)
        yield Sample("queue_nodes", usage.total_nodes, labels)
        yield Sample("queue_estimated_wait_seconds", estimated_wait, labels)
        yield Sample("queue_worst_wait_seconds", worst_wait, labels)
        jobs, coverage = achieved(scores)
        yield Sample("queue_wait_coverage_ratio", coverage, labels)
        yield Sample("queue_wait_scored_jobs", jobs, labels)


def maintenance_samples(labels: Labels, coming: Iterable[Maintenance]) -> Iterator[Sample]:
    """Of each scope, the first to start."""
    latest_first = sorted(coming, key=lambda one: one.start or 0, reverse=True)
    for is_total, one in {one.is_total: one for one in latest_first}.items():
        own = {**labels, "scope": "farm" if is_total else "part"}
        yield Sample("maintenance_start_timestamp_seconds", one.start, own)
        yield Sample("maintenance_end_timestamp_seconds", one.end, own)
        yield Sample("maintenance_cpus", one.cpus, own)


def _usage_samples(level: str, labels: Labels, usage: Usage) -> Iterator[Sample]:
    yield Sample(f"{level}_usable_cpus", usage.total_cpus, labels)
    yield Sample(f"{level}_lost_cpus", usage.lost_cpus, labels)
    yield Sample(f"{level}_usable_nodes", usage.usable_nodes, labels)
    for model in filter(None, map(GPUModel.parse, usage.gpu_groups)):
        if model.free is not None:
            for state, count in (("used", model.total - model.free), ("free", model.free)):
                own = {**labels, "model": model.name, "state": state}
                yield Sample(f"{level}_model_gpus", count, own)
    for kind, total, free, used in (
        ("cpus", usage.total_cpus, usage.free_cpus, usage.used_cpus),
        ("gpus", usage.total_gpus, usage.free_gpus, None),
    ):
        if used is None and total is not None and free is not None:
            used = total - free
        yield Sample(f"{level}_{kind}", used, {**labels, "state": "used"})
        yield Sample(f"{level}_{kind}", free, {**labels, "state": "free"})
    for state in ("running", "idle", "held", "suspended"):
        yield Sample(f"{level}_jobs", getattr(usage, f"{state}_jobs"), {**labels, "state": state})


def share_samples(labels: Labels, jobs: Iterable[object], by: str) -> Iterator[Sample]:
    """`by` is `vo` or `user`."""
    for share in shares_of(jobs, by):
        for state, figures in (("running", share[1:4]), ("idle", share[4:7])):
            own = {**labels, by: share.name or "", "state": state}
            for kind, value in zip(("cpus", "gpus", "jobs"), figures):
                yield Sample(f"{by}_{kind}", value, own)


def history_samples(settings: Settings) -> list[Sample]:
    """None where the history cannot be read, which `publish` and `doctor` report."""
    now, samples = int(time.time()), []
    day = even_steps(now - DAY, DAY)
    with contextlib.suppress(StateError), open_history(settings) as history:
        by_cluster = {one[1]: one[3] for one in sums_of(history, WHOLE_FARM, now - DAY, now, day)}
        for cluster in sampled_clusters(history):
            labels, sums = {"cluster": cluster}, by_cluster.get(cluster) or Sums()
            samples.append(Sample("last_day_sampled_seconds", round(sums.seconds["cpus"]), labels))
            for kind, state in itertools.product(("cpu", "gpu"), ("used", "capacity")):
                figure = f"used_{kind}s" if state == "used" else f"{kind}s"
                if sums.seconds[f"{kind}s"] and sums.seconds[figure]:
                    amount, own = round(sums.amounts[figure]), {**labels, "state": state}
                    samples.append(Sample(f"last_day_{kind}_seconds", amount, own))
            for kind, count in count_changes(history, Choice(cluster, since=now - DAY)).items():
                samples.append(Sample("last_day_changes", count, {**labels, "kind": kind}))
    return samples


def format_metrics(samples: Iterable[Sample]) -> str:
    """Prometheus's text format.

    Not by prometheus_client: `publish` writes this in every run, with no extra installed, and
    importing that library takes 40 to 60 ms of CPU where a small farm's whole run takes 300.
    /metrics has the same writer, so that the two cannot differ. The tests read both with it.
    """
    lines: dict[str, list[str]] = {metric: [] for metric in METRICS}
    for metric, value, labels in samples:
        if value is not None:
            pairs = ",".join(f'{name}="{one.translate(_ESCAPES)}"' for name, one in labels.items())
            lines[metric].append(f"gisfarm_{metric}{pairs and '{' + pairs + '}'} {+value}\n")
    return "".join(
        f"# HELP gisfarm_{metric} {METRICS[metric]}\n"
        f"# TYPE gisfarm_{metric} {'counter' if metric.endswith('_total') else 'gauge'}\n"
        + "".join(own)
        for metric, own in lines.items()
        if own
    )


def write_textfile(
    path: Path, snapshots: Iterable[Snapshot], exit_code: int, more: Iterable[Sample] = ()
) -> None:
    """Replace the file that node_exporter's textfile collector reads, or raise GisfarmError."""
    samples = [
        Sample("publish_exit_code", exit_code),
        Sample("publish_timestamp_seconds", int(time.time())),
        *(sample for snapshot in snapshots for sample in _samples(snapshot)),
        *more,
    ]
    try:
        _replace(path, format_metrics(samples))
    except OSError as error:
        raise GisfarmError(
            f"{path}: cannot write the metrics: {error.strerror}",
            remedy="make its folder, writable for this user, or change web.textfile",
        ) from None


def _samples(snapshot: Snapshot) -> Iterator[Sample]:
    labels, farm = {"site": snapshot.site, "jobmanager": snapshot.id}, snapshot.farm
    usage = Usage() if snapshot.collected_at is None or snapshot.expired else _usage(farm, None)
    times = snapshot.collected_at, snapshot.valid_until
    yield from jobmanager_samples(labels, snapshot.health, *times, usage)
    # No users: every account on the machine can read the file.
    if farm.sees_all_jobs and not snapshot.expired:
        yield from share_samples(labels, farm.jobs, "vo")
    coming = (one for one in farm.reservations if one.is_maintenance)
    yield from maintenance_samples(
        labels, (Maintenance(one.start, one.end, one.cpus, one.is_total) for one in coming)
    )
    for queue in farm.queues:
        yield from queue_samples(
            {**labels, "queue": queue.name},
            snapshot.status_of(queue),
            _usage(farm, queue),
            queue.estimated_wait_seconds,
            queue.worst_wait_seconds,
            queue.wait_scores,
        )


def _usage(farm: Farm, queue: Queue | None) -> Usage:
    capacity = farm.capacity(queue)
    usage = Usage(*capacity[:4], *(farm.job_counts(queue) or ())[:4])
    return usage._replace(
        used_cpus=capacity.used_cpus,
        total_nodes=capacity.total_nodes,
        usable_nodes=capacity.usable_nodes,
        lost_cpus=capacity.lost_cpus,
        gpu_groups=tuple(map(str, capacity.gpu_models)),
        node_states=() if queue else state_counts(farm.nodes),
    )


def _replace(path: Path, text: str) -> None:
    """The collector runs as another user, and must never see half a file."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("x", encoding="utf-8", errors="replace") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
