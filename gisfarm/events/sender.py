"""The events of a publishing run: which are news, what they say, and their way to the broker."""

from __future__ import annotations

import json
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.errors import GisfarmError
from gisfarm.events.outbox import MAX_ENTRIES, Entry, Outbox, open_outbox
from gisfarm.events.payloads import BEGIN, END, RUNJOB, TIME_FORMAT, Kind, topic_of, zone_of
from gisfarm.history.record import JobRecord
from gisfarm.history.recorder import record_of
from gisfarm.model import FinishedJob, Job, Snapshot
from gisfarm.model.lifecycle import Lifecycle, has_started

if TYPE_CHECKING:
    from gisfarm.events.publisher import Publisher

# To connect and send, and then to wait for the last acknowledgements.
SENDING_SECONDS = 5
_PARTING_SECONDS = 1
# This many events may be unacknowledged, and so be sent again after a failure.
_WINDOW = 100
_EVENTS_PER_NOTE = 1000
# How long an event that is too large is tried again, in case the broker's limit is raised.
_OVERSIZED_DAYS = 7
_IDS_SHOWN = 5
_NO_TEXT, _NO_NUMBER = "None", -1
_as_json = json.JSONEncoder(check_circular=False).encode


def emit_events(settings: Settings, snapshot: Snapshot, lifecycle: Lifecycle) -> None:
    """Queue the news and send all that waits, or raise GisfarmError.

    What could not be sent stays queued, and the same lifecycle may be given again.
    """
    if not settings.events.emit:
        return
    with open_outbox(settings) as outbox:
        dropped = 0
        if not snapshot.failure and snapshot.farm.sees_all_jobs:
            with transaction(outbox.connection):
                dropped = outbox.append(_news(outbox, snapshot, lifecycle))
        loss = f"the oldest {dropped:,} of {MAX_ENTRIES + dropped:,} starts and ends were dropped"
        try:
            send_queued(settings, outbox)
        except GisfarmError as error:
            waiting = f"job events kept for the next run: {outbox.count_unsent():,}"
            message = "; ".join([str(error), waiting, *([loss] if dropped else [])])
            raise GisfarmError(message, remedy=error.remedy) from None
        if dropped:
            raise GisfarmError(f"the outbox of job events was full: {loss}")


def _news(outbox: Outbox, snapshot: Snapshot, lifecycle: Lifecycle) -> list[JobRecord]:
    """The starts and ends that have not been queued before, in the order in which they happened."""
    cluster, now = snapshot.cluster, snapshot.collected_at or int(time.time())
    ends = [
        _announced(cluster, one if one.end_time else one._replace(end_time=now))
        for one in (*lifecycle.finished, *lifecycle.vanished)
        if one.job.start_time
    ]
    news = []
    if outbox.meet(snapshot.id, cluster):
        outbox.mark(_starts(cluster, filter(has_started, snapshot.farm.jobs)), "untold", now)
    else:
        starts = _starts(cluster, lifecycle.started)
        news = [job for job in starts if outbox.stage_of(job)[0] is None]
        outbox.mark(news, "begun", now)
        for job in ends:
            stage, hosts = outbox.stage_of(job)
            # A batch system may take hosts off a job's list as they finish.
            ended = job if hosts in ((), job.hosts) else job._replace(hosts=hosts)
            if ended.hosts and stage != "ended":
                news += [ended] if stage == "begun" else [ended._replace(end_time=None), ended]
    outbox.mark((job._replace(hosts=()) for job in ends), "ended", now)
    outbox.forget_old_runs(cluster, now)
    return sorted(news, key=_moment)


def _moment(job: JobRecord) -> tuple[int, int, bool]:
    start = job.start_time or 0
    return max(start, job.end_time or 0), start, job.end_time is not None


def _starts(cluster: str, jobs: Iterable[Job]) -> list[JobRecord]:
    return [_announced(cluster, FinishedJob(job, "unknown")) for job in jobs if job.hosts]


def _announced(cluster: str, run: FinishedJob) -> JobRecord:
    """Events have no place for a grid identity, so the outbox does not keep it."""
    if run.job.grid:
        run = run._replace(job=run.job._replace(grid=None))
    return record_of(cluster, "batch", run)


def send_queued(settings: Settings, outbox: Outbox) -> None:
    """An event leaves the outbox when the broker has acknowledged it. Raises GisfarmError."""
    if next(outbox.unsent(), None):
        _Sender(settings, outbox).send()


class _Sender:
    """A broker has no way to refuse an event but to close the connection, as for one too large.

    So after a loss events go one at a time. One that then ends a connection is passed over for
    this run, with all that are as large and the later events of their jobs.
    """

    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._settings, self._outbox, self._composer = settings, outbox, Composer(settings)
        self._deadline = time.monotonic() + SENDING_SECONDS
        # The message id, size, entry and position of each event that is not acknowledged yet.
        self._in_flight: deque[tuple[int, int, int, int]] = deque()
        self._singly = self._delivered = 0
        self._refused_size = math.inf
        self._passed_over: dict[int, Entry] = {}

    def send(self) -> None:
        from gisfarm.events.broker import BrokerError, connected, require_privacy_of_jobs
        from gisfarm.events.publisher import publishing

        require_privacy_of_jobs(self._settings)
        is_done, seconds = False, float(SENDING_SECONDS)
        while not is_done and seconds > 0:
            with connected(self._settings.events, seconds) as broker, publishing(broker) as out:
                try:
                    is_done = self._send_over(out)
                except BrokerError:
                    if self._singly and self._in_flight:
                        self._refused_size = self._in_flight[0][1]
                    self._singly = len(self._in_flight)
                    self._in_flight.clear()
            seconds = self._deadline - time.monotonic()
        complaints = self._settle_passed_over()
        if not is_done:
            complaints.append(f"not everything was sent in {SENDING_SECONDS} seconds")
        if complaints:
            remedy = "raise the broker's limit on a packet's size (Mosquitto: max_packet_size)"
            message = f"{broker.url}: {'; '.join(complaints)}"
            raise GisfarmError(message, remedy=remedy if self._passed_over else None)

    def _send_over(self, publisher: Publisher) -> bool:
        """Whether all was sent in time."""
        events, in_flight = self._events(), self._in_flight
        upcoming = next(events, None)
        sent: dict[int, int] = {}
        acknowledged: set[int] = set()
        try:
            while (upcoming and time.monotonic() < self._deadline) or (
                in_flight and time.monotonic() < self._deadline + _PARTING_SECONDS
            ):
                has_room = len(in_flight) < (1 if self._singly else _WINDOW)
                if upcoming and has_room and time.monotonic() < self._deadline:
                    topic, payload = upcoming[:2]
                    message_id = publisher.queue(topic, payload)
                    in_flight.append((message_id, len(topic) + len(payload), *upcoming[2:]))
                    upcoming = next(events, None)
                else:
                    acknowledged.update(publisher.exchange())
                while in_flight and in_flight[0][0] in acknowledged:
                    message_id, _, entry, position = in_flight.popleft()
                    acknowledged.remove(message_id)
                    sent[entry] = position + 1
                    self._singly, self._delivered = max(0, self._singly - 1), self._delivered + 1
                    if not self._delivered % _EVENTS_PER_NOTE:
                        self._outbox.mark_sent(sent)
                        sent.clear()
        finally:
            self._outbox.mark_sent(sent)
        return not upcoming and not in_flight

    def _events(self) -> Iterator[tuple[str, str, int, int]]:
        """The topic, payload, entry and position of each event that is to be tried."""
        held_up = set()
        for entry in self._outbox.unsent():
            job = entry.job.cluster, entry.job.local_id
            for position in entry.positions:
                topic, payload = self._composer.message(entry.job, position)
                if job in held_up or len(topic) + len(payload) >= self._refused_size:
                    held_up.add(job)
                    self._passed_over[entry.number] = entry
                    break
                yield topic, payload, entry.number, position

    def _settle_passed_over(self) -> list[str]:
        """Say what the broker does not take. If it took others, give up the oldest of those."""
        if not (entries := self._passed_over.values()):
            return []
        ids = list(dict.fromkeys(entry.job.local_id for entry in entries))
        complaint = (
            f"the broker closes the connection on an event of {self._refused_size:,} bytes, which "
            f"holds up job {', '.join(ids[:_IDS_SHOWN])}{', ...' * (len(ids) > _IDS_SHOWN)}"
        )
        since = time.time() - _OVERSIZED_DAYS * 86400 if self._delivered else 0
        old = {one.number: one.positions.stop for one in entries if one.job.latest_time < since}
        self._outbox.mark_sent(old)
        dropped = f"starts and ends given up after {_OVERSIZED_DAYS} days: {len(old):,}"
        return [complaint, dropped] if old else [complaint]


class Composer:
    def __init__(self, settings: Settings) -> None:
        org = settings.events.org or settings.site_name
        self._personal = settings.personal_data
        # Many events share each answer.
        self._topic = cache(partial(topic_of, org))
        self._time = cache(partial(_time, zone_of(settings)))

    def message(self, job: JobRecord, position: int) -> tuple[str, str]:
        """The topic and payload of one of the events of a start or an end."""
        if job.end_time is not None:
            return self._message(END, job, self._end(job, job.hosts[position]))
        if position:
            return self._message(BEGIN, job, self._begin(job, job.hosts[position - 1]))
        return self._message(RUNJOB, job, self._runjob(job))

    def _message(self, kind: Kind, job: JobRecord, fields: dict[str, Any]) -> tuple[str, str]:
        payload = {
            "job_id": job.local_id,
            "job_name": self._private(job.name),
            "job_owner": self._private(job.user),
            "vnode_list": job.hosts,
            "node_list": job.hosts,
            **fields,
        }
        # Some consumers turn every apostrophe into a quotation mark before they parse.
        return self._topic(job.cluster, kind), _as_json(payload).replace("'", r"\u0027")

    def _runjob(self, job: JobRecord) -> dict[str, Any]:
        return {
            "queue": job.queue or _NO_TEXT,
            "project": self._private(job.project),
            "account_name": self._private(job.project),
            "Qlist": _NO_TEXT,
            "ctime": _number(job.submit_time),
            "qtime": _number(job.submit_time),
            "backup_qtime": self._time(job.start_time),
            "req_cpus": _number(job.cpus),
            "req_mem": _megabytes(job.requested_memory_mb),
            "req_time": job.time_limit_seconds or 0,
            # The format's figure is for one chunk, and ours for the whole job.
            "ngpus": _number(job.gpus if len(job.hosts) == 1 else None),
            "mpiprocs": _NO_NUMBER,
            "nmics": _NO_NUMBER,
            "variable_list ": {},
        }

    def _begin(self, job: JobRecord, host: str) -> dict[str, Any]:
        return {"node_id": host, "job_cores": [], "start_time": self._time(job.start_time)}

    def _end(self, job: JobRecord, host: str) -> dict[str, Any]:
        wall, cpu = job.run_seconds, job.cpu_seconds
        return {
            "node_id": host,
            "job_cores": [],
            "end_time": self._time(job.end_time),
            "real_walltime": _number(wall),
            "cputime": _number(cpu),
            "cpupercent": round(100 * cpu / wall) if wall and cpu is not None else _NO_NUMBER,
            "used_mem": _megabytes(job.used_memory_mb),
            "used_vmem": None,
        }

    def _private(self, text: str | None) -> str:
        return text if text and self._personal else _NO_TEXT


def _time(zone: tzinfo | None, instant: int | None) -> str:
    return datetime.fromtimestamp(instant or 0, zone).strftime(TIME_FORMAT)


def _number(value: int | None) -> int:
    return _NO_NUMBER if value is None else value


def _megabytes(value: int | None) -> str | None:
    return None if value is None else str(value)
