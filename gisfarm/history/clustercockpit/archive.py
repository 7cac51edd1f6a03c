"""The job archive: its folders, and the cluster.json that parts nodes into subclusters."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSetException

from gisfarm.errors import InputError
from gisfarm.history import queries
from gisfarm.history.clustercockpit.meta import (
    MAX_DOCUMENT_BYTES,
    Document,
    folder_name,
    to_document,
    why_unfit,
)
from gisfarm.history.clustercockpit.statistics import REQUIRED_UNITS
from gisfarm.history.formats.values import MAX_NAMES, check_list_size
from gisfarm.history.record import JobRecord
from gisfarm.history.store import History
from gisfarm.model import Node
from gisfarm.monitor.measurements import MeasuredJobs, Span
from gisfarm.textfiles import read_text, writing

# That of ClusterCockpit 1.5.
ARCHIVE_VERSION = "3"

_OTHERS = "other"
# ClusterCockpit does not start if a list of nodes holds any other character, such as a dot.
_LISTABLE_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*")
_READABLE_LIST = re.compile(r"\*|[A-Za-z0-9,\[\]-]*")


@dataclass
class ArchiveTally:
    written: int = 0
    # Written with a duration of one second, which is the least that the format holds.
    rounded_up: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    # The cluster.json files that were there already, and that ClusterCockpit will refuse.
    unreadable: list[Path] = field(default_factory=list)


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
            clusters[job.cluster] = SiteCluster(path, known) if path.exists() else known
        namesakes = _other_runs(history, job)
        figures = measured.of(job.cluster, job.local_id, job.start_time, job.end_time, namesakes)
        subcluster = clusters[job.cluster].place(job)
        if _write_job(root, to_document(job, subcluster, figures, placeholders=placeholders)):
            tally.written += 1
            tally.rounded_up += not job.run_seconds
        else:
            tally.left_out["another meta.json is in its place"] += 1
    for name, cluster in clusters.items():
        if isinstance(cluster, KnownCluster):
            _write_json(_cluster_file(root, name), cluster.describe(folder_name(name)))
        elif not cluster.is_readable:
            tally.unreadable.append(_cluster_file(root, name))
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


def _other_runs(history: History, job: JobRecord) -> Iterator[Span]:
    for one in queries.recent_jobs(history, queries.Selection(job.cluster, local_id=job.local_id)):
        if one.start_time is not None and one.start_time != job.start_time:
            yield one.start_time, one.end_time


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


class SiteCluster:
    """A cluster.json that is there already. The site may have refined it, so it stays."""

    def __init__(self, path: Path, known: KnownCluster) -> None:
        self._known = known
        try:
            subclusters = json.loads(read_text(path, MAX_DOCUMENT_BYTES))["subClusters"]
            self._default = str(subclusters[0]["name"])
            self._names = {str(one["name"]) for one in subclusters}
            lists = (one.get("nodes") or "" for one in subclusters)
            self.is_readable = all(map(_READABLE_LIST.fullmatch, lists))
            self._of_host = {
                host: str(one["name"]) for one in subclusters for host in _expand(one.get("nodes"))
            }
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{path}: not a cluster.json with subClusters of up to {MAX_NAMES:,} nodes",
                remedy="mend it, or remove it to have it written anew",
            ) from None

    def place(self, job: JobRecord) -> str:
        kind = self._known.place(job)
        return self._of_host.get(job.hosts[0], kind if kind in self._names else self._default)


class KnownCluster:
    """A subcluster for each kind of node that `publish` saw, and for those that only jobs name."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = {node.name: node for node in nodes if node.cpus}
        self._of_host = {name: _kind(node) for name, node in self._nodes.items()}
        # Of the nodes that only jobs name, the least number of processors that each must have.
        self._least_cpus: dict[str, int] = {}

    def place(self, job: JobRecord) -> str:
        """The job's subcluster. Its hosts become part of the cluster."""
        threads = dict(job.hardware_threads)
        for host in job.hosts:
            if host not in self._of_host:
                self._of_host[host] = _imported_subcluster(job) or _OTHERS
            if host not in self._nodes:
                self._least_cpus[host] = max(
                    self._least_cpus.get(host, 1),
                    (job.cpus or 0) // len(job.hosts),
                    max(threads.get(host, ()), default=0) + 1,
                )
        return self._of_host[job.hosts[0]]

    def describe(self, name: str) -> Document:
        hosts_of = defaultdict(list)
        for host, subcluster in self._of_host.items():
            hosts_of[subcluster].append(host)
        cpus = max(map(self._cpus, self._of_host))
        gigabytes = max((node.memory_mb or 0 for node in self._nodes.values()), default=0) / 953.67
        peaks = {"cpu_load": cpus, "cpu_user": 100, "mem_used": round(gigabytes, 1)}
        return {
            "name": name,
            "metricConfig": [_metric(metric, peaks.get(metric, 0)) for metric in REQUIRED_UNITS],
            "subClusters": [self._subcluster(*pair) for pair in sorted(hosts_of.items())],
        }

    def _cpus(self, host: str) -> int:
        node = self._nodes.get(host)
        return min((node.cpus or 1) if node else self._least_cpus[host], 2**16)

    def _subcluster(self, name: str, hosts: list[str]) -> Document:
        node = self._nodes.get(hosts[0])
        processors = list(range(max(map(self._cpus, hosts))))
        return {
            "name": name,
            # Each job names its subcluster, so the list need not be whole.
            "nodes": ",".join(sorted(filter(_LISTABLE_HOST.fullmatch, hosts))) or "*",
            "processorType": (node and node.architecture) or "unknown",
            "socketsPerNode": 1,
            "coresPerSocket": len(processors),
            "threadsPerCore": 1,
            "flopRateScalar": {"unit": REQUIRED_UNITS["flops_any"], "value": 0},
            "flopRateSimd": {"unit": REQUIRED_UNITS["flops_any"], "value": 0},
            "memoryBandwidth": {"unit": REQUIRED_UNITS["mem_bw"], "value": 0},
            "topology": {
                "node": processors,
                "socket": [processors],
                "memoryDomain": [processors],
                "core": [[processor] for processor in processors],
            },
        }


def _kind(node: Node) -> str:
    parts = (
        node.architecture,
        f"{node.cpus}cpu",
        f"{round(node.memory_mb / 1024)}gb" if node.memory_mb else None,
        f"{node.gpus}gpu" if node.gpus else None,
    )
    return "-".join(filter(None, parts))


def _imported_subcluster(job: JobRecord) -> str | None:
    name = json.loads(job.clustercockpit or "{}").get("subCluster")
    return name if isinstance(name, str) else None


def _metric(name: str, peak: float) -> Document:
    # No threshold is known, so none may fire: memory is flagged above it, all else below.
    threshold = peak if name == "mem_used" else 0
    return {
        "name": name,
        "unit": REQUIRED_UNITS[name],
        "scope": "node",
        "aggregation": "avg" if name.startswith("cpu_") else "sum",
        "timestep": 60,
        "peak": peak,
        "normal": peak,
        "caution": threshold,
        "alert": threshold,
    }


def _expand(nodes: str | None) -> list[str]:
    if not nodes or "[" not in nodes:
        return (nodes or "").split(",")
    check_list_size("nodes", nodes)
    try:
        return list(NodeSet(nodes, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, RangeSetException):
        return nodes.split(",")
