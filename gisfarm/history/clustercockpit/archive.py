"""Writes a job archive, or adds to one."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gisfarm.errors import InputError
from gisfarm.history import queries
from gisfarm.history.clustercockpit.clusters import KnownCluster, SiteCluster
from gisfarm.history.clustercockpit.documents import folder_name, to_document, why_unfit
from gisfarm.history.clustercockpit.reading import Document
from gisfarm.history.output import writing
from gisfarm.history.record import JobRecord
from gisfarm.history.store import History
from gisfarm.monitor.measurements import MeasuredJobs
from gisfarm.textfiles import read_text

# That of ClusterCockpit 1.5.
ARCHIVE_VERSION = "3"


@dataclass
class ArchiveTally:
    written: int = 0
    # Written with a duration of one second, which is the least that the format holds.
    rounded_up: int = 0
    left_out: Counter[str] = field(default_factory=Counter)


def write_archive(
    history: History,
    jobs: Iterable[JobRecord],
    measured: MeasuredJobs,
    root: Path,
    *,
    placeholders: bool = True,
) -> ArchiveTally:
    _claim(root)
    tally = ArchiveTally()
    clusters: dict[str, KnownCluster | SiteCluster] = {}
    for job in jobs:
        if reason := why_unfit(job):
            tally.left_out[reason] += 1
            continue
        if job.cluster not in clusters:
            path = _cluster_file(root, job.cluster)
            known = KnownCluster(queries.known_nodes(history, job.cluster))
            clusters[job.cluster] = SiteCluster(path) if path.exists() else known
        figures = measured.of(job.cluster, job.local_id, job.start_time, job.end_time)
        subcluster = clusters[job.cluster].place(job)
        if _write_job(root, to_document(job, subcluster, figures, placeholders=placeholders)):
            tally.written += 1
            tally.rounded_up += not job.run_seconds
        else:
            tally.left_out["another meta.json is in its place"] += 1
    for name, cluster in clusters.items():
        if isinstance(cluster, KnownCluster):
            _write_json(_cluster_file(root, name), cluster.describe(folder_name(name)))
    return tally


def _claim(root: Path) -> None:
    version_file = root / "version.txt"
    if not version_file.exists():
        root.mkdir(parents=True, exist_ok=True)
        version_file.write_text(f"{ARCHIVE_VERSION}\n")
    elif (version := read_text(version_file, 100).strip()) != ARCHIVE_VERSION:
        raise InputError(
            f"{version_file}: this archive has version {version!r}, not {ARCHIVE_VERSION}",
            remedy="export to a new folder",
        )


def _cluster_file(root: Path, cluster: str) -> Path:
    return root / folder_name(cluster) / "cluster.json"


def _write_job(root: Path, document: Document) -> bool:
    """Replace only what an earlier export wrote of the same job."""
    thousands, rest = divmod(document["jobId"], 1000)
    path = root / f"{document['cluster']}/{thousands}/{rest:03}/{document['startTime']}/meta.json"
    try:
        there = json.loads(path.read_bytes())
        if there["metaData"]["localJobId"] != document["metaData"]["localJobId"]:
            return False
    except FileNotFoundError:
        there = None
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
    if there != document:
        _write_json(path, document)
    return True


def _write_json(path: Path, document: Document) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as file:
        file.write(f"{json.dumps(document)}\n")
