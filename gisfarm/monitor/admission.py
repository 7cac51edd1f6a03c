"""Decides which datagrams are stored: by size, rate, form, password and sequence number."""

from __future__ import annotations

import dataclasses
import hmac
import zlib
from collections import OrderedDict
from typing import NamedTuple

from gisfarm.config.monitor import MonitorSettings
from gisfarm.monitor import apmon
from gisfarm.monitor.keys import MAX_ID_BYTES, is_name

# A datagram this far from its sender's latest means that the sender began anew.
_WINDOW = 1024
_REMEMBERED_DATAGRAMS = 200_000
_REMEMBERED_SENDERS = 200_000
_RATED_ADDRESSES = 65_536
_MODEST_RATE = 20
_DROP_CAUSES = (
    *("duplicates", "malformed", "oversized", "wrong_password"),
    *("rate_limited", "overflowed", "unwritable"),
)


@dataclasses.dataclass
class Counters:
    """Datagrams since the receiver started, unless a comment says otherwise."""

    received: int = 0
    stored: int = 0
    malformed: int = 0
    oversized: int = 0
    wrong_password: int = 0
    rate_limited: int = 0
    duplicates: int = 0
    # Received while the store was too far behind, or could not be written.
    overflowed: int = 0
    unwritable: int = 0
    # Gaps in sequence numbers, and the datagrams that filled one later.
    skipped: int = 0
    reordered: int = 0
    # Values that were refused, or given up later, for a limit of keys.
    refused_values: int = 0
    # Jobs dropped before their time, for max_jobs or max_size.
    evicted_jobs: int = 0

    @property
    def lost(self) -> int:
        """Sent and never admitted. This falls when a late datagram arrives."""
        return self.skipped - self.reordered

    @property
    def dropped(self) -> dict[str, int]:
        """Received and not stored, by cause."""
        return {cause: getattr(self, cause) for cause in _DROP_CAUSES}


class Arrival(NamedTuple):
    datagram: apmon.Datagram
    time: int
    # The change in the number of its sender's datagrams that are missing.
    missing: int = 0


class RateLimit:
    """Allows so many datagrams in each second, from one address and from all."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._second = self._total = 0
        self._by_address: dict[str, int] = {}

    def allows(self, address: str, second: int) -> bool:
        if second != self._second:
            self._second, self._total, self._by_address = second, 0, {}
        count = self._by_address.get(address, 0)
        max_rate, share = self._settings.max_rate, self._settings.max_sender_rate
        # The last tenth of the rate is kept for addresses that have sent little.
        if self._total >= 0.9 * max_rate:
            share = min(share, _MODEST_RATE)
        if count >= share or self._total >= max_rate:
            return False
        if count or len(self._by_address) < _RATED_ADDRESSES:
            self._by_address[address] = count + 1
        self._total += 1
        return True


class Admission:
    def __init__(self, password: str | None, counters: Counters) -> None:
        self._password = password.encode() if password else None
        self._counters = counters
        self._seen: OrderedDict[int, None] = OrderedDict()
        # By sender: its highest number, and a bit for each missing one, counted back from there.
        self._senders: OrderedDict[tuple[str, int], tuple[int, int]] = OrderedDict()

    def admit(self, data: bytes, address: str, time: int) -> Arrival | None:
        counters = self._counters
        if len(data) > apmon.MAX_BYTES:
            counters.oversized += 1
            return None
        datagram = _decoded(data)
        if datagram is None:
            counters.malformed += 1
            return None
        if self._password and not hmac.compare_digest(datagram.password.encode(), self._password):
            counters.wrong_password += 1
            return None
        if datagram.instance is None or datagram.sequence is None:
            return Arrival(datagram, time)
        fingerprint = hash((datagram.instance, datagram.sequence, zlib.crc32(data)))
        if fingerprint in self._seen:
            counters.duplicates += 1
            return None
        self._seen[fingerprint] = None
        if len(self._seen) > _REMEMBERED_DATAGRAMS:
            self._seen.popitem(last=False)
        missing = self._follow((address, datagram.instance), datagram.sequence)
        counters.skipped += max(missing, 0)
        counters.reordered += max(-missing, 0)
        return Arrival(datagram, time, missing)

    def _follow(self, sender: tuple[str, int], sequence: int) -> int:
        """Note a number. What came before a sender's first may have gone to an earlier receiver."""
        highest, gaps = self._senders.pop(sender, (sequence, 0))
        half = apmon.LAST_SEQUENCE // 2
        ahead = (sequence - highest + half) % apmon.LAST_SEQUENCE - half
        missing = 0
        if abs(ahead) >= _WINDOW:
            highest, gaps = sequence, 0
        elif ahead > 0:
            missing = ahead - 1
            highest, gaps = sequence, (gaps << ahead | (1 << ahead) - 2) & (1 << _WINDOW) - 1
        elif gaps >> -ahead & 1:
            missing = -1
            gaps ^= 1 << -ahead
        self._senders[sender] = highest, gaps
        if len(self._senders) > _REMEMBERED_SENDERS:
            self._senders.popitem(last=False)
        return missing


def _decoded(data: bytes) -> apmon.Datagram | None:
    try:
        datagram = apmon.decode(data)
    except apmon.MalformedError:
        return None
    task, job = datagram.task.strip(), datagram.job.strip()
    if not (is_name(task, MAX_ID_BYTES) and is_name(job, MAX_ID_BYTES)):
        return None
    return apmon.Datagram(task, job, *datagram[2:])
