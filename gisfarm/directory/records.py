"""Entries as read back from a directory: as records for programs, and as rows for JSON and CSV.

A record has a field for each attribute of its kind. The classes here declare the first fields, and
those that code uses by name; the table of attributes adds the others.

Instants are seconds since the epoch. `None` means unknown, withheld or, for a limit, that there is
none. Where an entry is comes from its DN, which a site cannot forge in an index.
"""

from __future__ import annotations

import calendar
import functools
import re
import time
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Optional

from gisfarm.attributes import JOB, JOBMANAGER, NODE, NUMBERS, QUEUE, Attribute, Kind
from gisfarm.formats import natural_order
from gisfarm.ldif import Attributes, Entry, parse_dn
from gisfarm.model.waits import ExpectedStart, brought_up_to_date

_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?(?:[.,]\d+)?(?:Z|([+-]\d\d)(\d\d)?)")
_PARENT = re.compile(r"(?:[^,\\]|\\.)*,(.*)", re.DOTALL)
# Where a record keeps a column that is not in the field named by its key.
_PATHS = {
    "jobmanager": {"jobmanager": "id"},
    "queue": {
        "jobmanager": "jobmanager.id",
        "queue": "name",
        "restricted": "is_restricted",
        "health": "jobmanager.health",
        "collected_at": "jobmanager.collected_at",
    },
    "job": {"jobmanager": "jobmanager_id", "id": "local_id"},
}

Row = dict[str, Any]


def _path(kind: Kind, key: str) -> str:
    return _PATHS.get(kind.noun, {}).get(key, key)


def _record_type(kind: Kind, declared: type = tuple) -> Any:
    properties = {name: one for name, one in vars(declared).items() if isinstance(one, property)}
    needed = (_path(kind, key).partition(".")[0] for key in kind.columns)
    fields = [*getattr(declared, "_fields", ()), *(one for one in needed if one not in properties)]
    name = kind.name.replace("farm", "Published")
    record = namedtuple(name, dict.fromkeys(fields), module=__name__)  # type: ignore[misc]
    for name, one in properties.items():
        setattr(record, name, one)
    return record


def _completed(kind: Kind) -> Callable[[type], Any]:
    return functools.partial(_record_type, kind)


@_completed(JOBMANAGER)
class PublishedJobManager(NamedTuple):
    site: str
    id: str
    lrms_type: Optional[str]
    lrms_version: Optional[str]
    cluster: Optional[str]
    contact: Optional[str]
    # "stale" once `valid_until` has passed, even if the publisher died saying "ok".
    health: str
    health_info: tuple[str, ...]
    collected_at: Optional[int]
    valid_until: Optional[int]
    total_cpus: Optional[int]
    free_cpus: Optional[int]
    total_gpus: Optional[int]
    free_gpus: Optional[int]
    total_jobs: Optional[int]
    running_jobs: Optional[int]
    idle_jobs: Optional[int]
    held_jobs: Optional[int]
    suspended_jobs: Optional[int]
    attributes: Attributes
    used_cpus: Optional[int]
    reservation_count: Optional[int]
    total_nodes: Optional[int]
    usable_nodes: Optional[int]
    gpu_groups: tuple[str, ...]
    node_states: tuple[str, ...]

    @property
    def is_expired(self) -> bool:
        return time.time() > (self.valid_until or 0)


@_completed(QUEUE)
class PublishedQueue(NamedTuple):
    site: str
    jobmanager: PublishedJobManager
    name: str
    contact: Optional[str]
    # "unknown" once `valid_until` has passed, whatever the entry says.
    status: str
    valid_until: Optional[int]
    total_cpus: Optional[int]
    free_cpus: Optional[int]
    total_gpus: Optional[int]
    free_gpus: Optional[int]
    total_jobs: Optional[int]
    running_jobs: Optional[int]
    idle_jobs: Optional[int]
    held_jobs: Optional[int]
    suspended_jobs: Optional[int]
    max_running_jobs: Optional[int]
    max_total_jobs: Optional[int]
    max_wall_seconds: Optional[int]
    max_cpu_seconds: Optional[int]
    max_memory_mb: Optional[int]
    priority: Optional[int]
    estimated_wait_seconds: Optional[int]
    worst_wait_seconds: Optional[int]
    # False: the queue admits everyone.
    is_restricted: bool
    authorized_vos: tuple[str, ...]
    # Whether the subject that was asked about is listed. None: no list could be tested, because
    # there is none or it is withheld, or no subject was given.
    lists_subject: Optional[bool]
    # As published, by their LDAP names.
    attributes: Attributes
    used_cpus: Optional[int]
    status_info: Optional[str]
    node_memory_mb: Optional[int]
    node_groups: tuple[str, ...]
    run_windows: tuple[str, ...]
    subject_count: Optional[int]
    max_job_cpus: Optional[int]
    max_job_gpus: Optional[int]
    max_job_nodes: Optional[int]
    max_cpus_per_node: Optional[int]
    min_job_cpus: Optional[int]
    min_job_gpus: Optional[int]
    min_wall_seconds: Optional[int]
    min_memory_mb: Optional[int]
    bookings: tuple[str, ...]
    default_wall_seconds: Optional[int]
    offered: bool
    routes: tuple[str, ...]
    wait_table: tuple[str, ...]
    wait_scores: tuple[str, ...]


@_completed(JOB)
class PublishedJob(NamedTuple):
    site: str
    jobmanager_id: str
    local_id: str
    state: str
    # The job's entry is under the first.
    queues: tuple[str, ...]
    user: Optional[str]
    name: Optional[str]
    cpus: Optional[int]
    pending_reason: Optional[str]
    submit_time: Optional[int]
    start_time: Optional[int]
    wall_seconds: Optional[int]
    hosts: tuple[str, ...]
    grid_job_id: Optional[str]
    grid_user: Optional[str]
    description: Optional[str]
    gpus: Optional[int]
    pending_detail: Optional[str]
    expected_start: Optional[int]
    latest_start: Optional[int]
    expected_start_source: Optional[str]

    @property
    def queue(self) -> str:
        return self.queues[0]


@_completed(NODE)
class PublishedNode(NamedTuple):
    site: str
    jobmanager: str
    name: str
    state: str
    usable: Optional[bool]
    reason: Optional[str]
    since: Optional[int]
    queues: tuple[str, ...]
    cpus: Optional[int]
    used_cpus: Optional[int]
    free_cpus: Optional[int]
    memory_mb: Optional[int]
    gpus: Optional[int]
    free_gpus: Optional[int]
    gpu_models: tuple[str, ...]
    gpu_groups: tuple[str, ...]


class Place(NamedTuple):
    """The names in a DN; empty where it has none."""

    site: str
    jobmanager_id: str
    queue: str


@functools.lru_cache(maxsize=4096)
def place_of(dn: str) -> Place:
    # The name nearest to the top counts, so that an entry cannot pose as another site's.
    names = dict(parse_dn(dn))
    return Place(
        names.get("farmsitename", ""),
        names.get("farmjobmanagerid", ""),
        names.get("farmqueuename", ""),
    )


@functools.lru_cache(maxsize=4096)
def parse_time(text: str | None) -> int | None:
    """A GeneralizedTime, or the time at the start of a change number, as seconds."""
    if not (parts := _TIME.match(text or "")):
        return None
    *moment, hours, minutes = map(int, parts.groups("0"))
    offset = hours * 3600 + (-minutes if (parts[7] or "").startswith("-") else minutes) * 60
    try:
        return calendar.timegm(tuple(moment)) - offset
    except ValueError:
        return None


def _number(texts: Sequence[str]) -> int | None:
    """LDAP's integers have no bound; one that no real count reaches is taken as unknown."""
    try:
        return int(texts[0]) if len(texts[0]) < 19 else None
    except ValueError:
        return None


def _parser(attribute: Attribute) -> Callable[[Sequence[str]], object]:
    if attribute.multiple:
        return tuple
    if attribute.syntax == "time":
        return lambda texts: parse_time(texts[0])
    if attribute.syntax == "boolean":
        return lambda texts: texts[0] == "TRUE"
    return _number if attribute.syntax in NUMBERS else itemgetter(0)


def _field_reader(kind: Kind, fields: Sequence[str]) -> Callable[[Entry], Row]:
    """A function that gives these fields of an entry, in order."""
    own = {_path(kind, one.key): one for one in kind.attributes}
    parsers = {own[field].name: (field, _parser(own[field])) for field in fields if field in own}
    absent = {field: () if field in own and own[field].multiple else None for field in fields}

    def read(entry: Entry) -> Row:
        values: Row = absent.copy()
        for name, texts in entry.attributes.items():
            if name in parsers:
                field, parse = parsers[name]
                values[field] = parse(texts)
        return values

    return read


_jobmanager_fields = _field_reader(JOBMANAGER, PublishedJobManager._fields)
_queue_fields = _field_reader(QUEUE, PublishedQueue._fields)
_job_fields = _field_reader(JOB, PublishedJob._fields)
_node_fields = _field_reader(NODE, PublishedNode._fields)


def jobmanager_of(entry: Entry, now: float) -> PublishedJobManager:
    values, place = _jobmanager_fields(entry), place_of(entry.dn)
    values.update(site=place.site, id=place.jobmanager_id, attributes=entry.attributes)
    if not values["health"] or now > (values["valid_until"] or 0):
        values["health"] = "stale"
    return PublishedJobManager(**values)


def queue_of(
    entry: Entry, jobmanager: PublishedJobManager, now: float, lists_subject: bool | None
) -> PublishedQueue:
    values, place = _queue_fields(entry), place_of(entry.dn)
    values.update(
        site=place.site,
        jobmanager=jobmanager,
        name=place.queue,
        contact=None if values["offered"] is False else values["contact"] or jobmanager.contact,
        offered=values["offered"] is not False,
        status=values["status"] or "unknown",
        valid_until=values["valid_until"] or jobmanager.valid_until,
        is_restricted=bool(values["is_restricted"] or values["authorized_vos"])
        or lists_subject is not None,
        lists_subject=lists_subject,
        attributes=entry.attributes,
    )
    if now > (values["valid_until"] or 0):
        values.update(status="unknown", status_info="its data has expired")
    return PublishedQueue(**values)


def job_of(entry: Entry) -> PublishedJob:
    values = _job_fields(entry)
    place = _place_above(entry.dn)
    values["site"], values["jobmanager_id"] = place[:2]
    values["local_id"] = values["local_id"] or ""
    values["state"] = values["state"] or "unknown"
    if values["queues"] != place[2:]:
        values["queues"] = (place.queue, *(one for one in values["queues"] if one != place.queue))
    return PublishedJob._make(values.values())


def start_as_of(job: PublishedJob, now: int) -> ExpectedStart | None:
    """Its expected start, moved on if that has passed."""
    if job.expected_start is None:
        return None
    latest, is_plan = job.latest_start or job.expected_start, job.expected_start_source == "plan"
    start = ExpectedStart(job.expected_start, latest, "plan" if is_plan else "estimate")
    return brought_up_to_date(start, job.submit_time, now)


def nodes_of(entries: Iterable[Entry]) -> list[PublishedNode]:
    """By site, jobmanager and name."""
    nodes = []
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for entry in entries:
        values = _node_fields(entry)
        values["site"], values["jobmanager"], _ = _place_above(entry.dn)
        values["name"], values["state"] = values["name"] or "", values["state"] or "unknown"
        values["queues"] = shared.setdefault(values["queues"], values["queues"])
        nodes.append(PublishedNode._make(values.values()))
    return sorted(nodes, key=lambda node: (node[:2], natural_order(node.name)))


def with_expiry(
    nodes: Iterable[PublishedNode], jobmanagers: Iterable[PublishedJobManager]
) -> list[PublishedNode]:
    """The nodes, of which those whose data has expired are in an unknown state."""
    current = {one[:2] for one in jobmanagers if not one.is_expired}
    unknown: Row = dict.fromkeys(("usable", "since", "used_cpus", "free_cpus", "free_gpus"))
    unknown.update(state="unknown", gpu_groups=())
    return [node if node[:2] in current else node._replace(**unknown) for node in nodes]


def _place_above(dn: str) -> Place:
    """Many entries have one parent, whose DN is parsed once."""
    parent = _PARENT.match(dn) if "\\" in dn else None
    return place_of(parent[1] if parent else dn.partition(",")[2])


def records_of(kind: Kind, entries: Iterable[Entry]) -> Iterator[Any]:
    """Records of a kind that has no class here."""
    record = _record_type(kind)
    read = _field_reader(kind, record._fields)
    for entry in entries:
        site, jobmanager, _ = place_of(entry.dn)
        yield record(**{**read(entry), "site": site, "jobmanager": jobmanager})


def rows_of(
    kind: Kind,
    records: Iterable[object],
    instant: Callable[[int | None], object],
    *,
    personal: bool = True,
) -> Iterator[Row]:
    """Each record by the keys of its kind, with the times in the form that `instant` gives."""
    columns = kind.columns
    values_of = attrgetter(*(_path(kind, key) for key in columns))
    times = [key for key, one in columns.items() if one.syntax == "time"]
    hidden = {key: None for key, one in columns.items() if one.privacy != "public" and not personal}
    for record in records:
        row = dict(zip(columns, values_of(record)))
        for key in times:
            row[key] = instant(row[key])
        row.update(hidden)
        yield row
