"""Measures the processes below this one's parent, the supervisor, and the node that they run on."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import time
from collections.abc import Collection
from typing import NamedTuple

import psutil

from gisfarm.monitor.keys import STATISTICS, SUMMARISED, Value
from gisfarm.monitor.processes import peak_kilobytes

MEGABYTE = 1024 * 1024
# CPU time comes in hundredths of a second, so a rate over less than this is mostly noise.
_SHORTEST_PERIOD = 0.5


class Sample(NamedTuple):
    wall_seconds: float = 0
    user_seconds: float = 0
    cpu_seconds: float = 0
    received_bytes: int = 0
    sent_bytes: int = 0


class _Range:
    """The extremes of a quantity, and its mean over time."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, 0.0
        self._area = self._seconds = 0.0

    def add(self, value: float, seconds: float, *, is_precise: bool = True) -> None:
        if is_precise:
            self.low, self.high = min(self.low, value), max(self.high, value)
        self._area += value * seconds
        self._seconds += seconds

    def statistics(self) -> tuple[float, ...]:
        if not self._seconds:
            return ()
        mean = self._area / self._seconds
        return min(self.low, mean), mean, max(self.high, mean)


class Sampler:
    """Counts every descendant of `supervisor` but `helpers`.

    The supervisor adopts orphans, so each process that ends adds its CPU time to a parent's.
    `before` is what the supervisor's children had used before the command began.
    """

    def __init__(
        self, supervisor: int, helpers: Collection[int], started: float, before: os.times_result
    ) -> None:
        self._supervisor = supervisor
        self._helpers = helpers
        self._started = started
        self._before = before
        self._counters = _network_counters()
        self._ranges = {name: _Range() for name in SUMMARISED}
        # The most since the last report.
        self._memory_mb = self._latest_memory_mb = 0.0
        self._peaks: dict[psutil.Process, int] = {}
        self._last = self._reported = Sample()

    def sample(self) -> None:
        last = self._last
        user, system, resident = self._tree()
        received, sent = self._traffic()
        now = self._last = Sample(
            time.monotonic() - self._started,
            max(user, last.user_seconds),
            max(user + system, last.cpu_seconds),
            last.received_bytes + received,
            last.sent_bytes + sent,
        )
        seconds = max(now.wall_seconds - last.wall_seconds, 1e-6)
        rates = {
            "Load": (now.cpu_seconds - last.cpu_seconds) / seconds,
            "CPUUser": (now.user_seconds - last.user_seconds) / seconds * 100,
            "Network": (received + sent) / seconds / 1024,
        }
        for name, rate in rates.items():
            self._ranges[name].add(rate, seconds, is_precise=seconds >= _SHORTEST_PERIOD)
        if resident:
            self._latest_memory_mb = resident / MEGABYTE
            self._memory_mb = max(self._memory_mb, self._latest_memory_mb)
            self._ranges["Memory"].add(self._latest_memory_mb, seconds)

    def note_peak(self, kilobytes: int) -> None:
        """Take in the kernel's record of the largest process, if sampling has missed that."""
        if kilobytes / 1024 > self._ranges["Memory"].high:
            self._add_peak(kilobytes)

    def _add_peak(self, kilobytes: int) -> None:
        self._memory_mb = max(self._memory_mb, kilobytes / 1024)
        self._ranges["Memory"].high = max(self._ranges["Memory"].high, kilobytes / 1024)

    def values(self) -> dict[str, Value]:
        """The system keys as of the last sample."""
        now = self._last
        values = {
            "WallTime": now.wall_seconds,
            "CPUTime": now.cpu_seconds,
            "Load": now.cpu_seconds / max(now.wall_seconds, _SHORTEST_PERIOD),
            "NetworkIN": now.received_bytes / MEGABYTE,
            "NetworkOUT": now.sent_bytes / MEGABYTE,
        }
        seconds = now.wall_seconds - self._reported.wall_seconds
        if seconds >= _SHORTEST_PERIOD or not self._reported.wall_seconds:
            used = now.cpu_seconds - self._reported.cpu_seconds
            values["CPU"] = used / max(seconds, _SHORTEST_PERIOD) * 100
            self._reported = now
        if memory_mb := self._memory_mb or self._latest_memory_mb:
            values["Memory"], self._memory_mb = memory_mb, 0
        with contextlib.suppress(OSError):
            values["Disk Space"] = psutil.disk_usage(".").free // MEGABYTE
        for name, found in self._ranges.items():
            values.update(zip((name + ending for ending in STATISTICS), found.statistics()))
        return {name: round(value, 3) for name, value in values.items()}

    def _tree(self) -> tuple[float, float, int]:
        """User seconds, system seconds and resident bytes."""
        # A supervisor that was killed may have left its pid to a stranger.
        if os.getppid() != self._supervisor:
            return 0, 0, 0
        try:
            supervisor = psutil.Process(self._supervisor)
            processes = supervisor.children(recursive=True)
            ended = supervisor.cpu_times()
        except psutil.Error:
            return 0, 0, 0
        user = ended.children_user - self._before.children_user
        system = ended.children_system - self._before.children_system
        processes = [process for process in processes if process.pid not in self._helpers]
        resident, peaks = 0, {}
        # Parents come first, so a child that ends meanwhile is missed once, never counted twice.
        for process in processes:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                user += times.user + times.children_user
                system += times.system + times.children_system
                # A command that is slow to start is still a copy of the supervisor.
                if len(processes) == 1 and process.cmdline() == supervisor.cmdline():
                    continue
                resident += _resident_bytes(process, is_alone=len(processes) == 1)
                # The kernel's mark shows a peak that came and went between two samples.
                peaks[process] = peak_kilobytes(process.pid)
                if peaks[process] > self._peaks.get(process, 0):
                    self._add_peak(peaks[process])
        self._peaks = peaks
        return user, system, resident

    def _traffic(self) -> tuple[int, int]:
        """The bytes in and out since the last call. An interface may come, go or be reset."""
        before, self._counters = self._counters, _network_counters()
        pairs = [(before[name], now) for name, now in self._counters.items() if name in before]
        received, sent = (sum(max(0, new[way] - old[way]) for old, new in pairs) for way in (0, 1))
        return received, sent


def _resident_bytes(process: psutil.Process, *, is_alone: bool) -> int:
    """Among several processes each counts its share of a page, or every fork would count again."""
    if not is_alone:
        with contextlib.suppress(psutil.AccessDenied):
            return int(process.memory_full_info().pss)
    return int(process.memory_info().rss)


def mac_address() -> str | None:
    """The hardware address of the interface with the most traffic."""
    counters = _network_counters()
    with contextlib.suppress(OSError):
        addresses = psutil.net_if_addrs()
        for name in sorted(counters, key=counters.__getitem__, reverse=True):
            for address in addresses.get(name, ()):
                if address.family == socket.AF_PACKET:
                    return address.address
    return None


def _network_counters() -> dict[str, tuple[int, int]]:
    try:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
    except OSError:
        return {}
    names = [name for name in counters if name != "lo"]
    # A bond, a bridge or a VLAN counts the bytes of the devices below it again.
    devices = [name for name in names if os.access(f"/sys/class/net/{name}/device", os.F_OK)]
    return {
        name: (counters[name].bytes_recv, counters[name].bytes_sent) for name in devices or names
    }
