"""The monitor: the process that samples a command and reports on it. Nothing waits for it long."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import signal
import socket
import struct
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple, Optional

from gisfarm.monitor import statuses
from gisfarm.monitor.channel import MAX_KEYS, Channel
from gisfarm.monitor.keys import Value
from gisfarm.monitor.reporter import Reporter

# From the command's end to the monitor's, whatever it is stuck in.
SUMMARY_SECONDS = 3
# What the supervisor tells: one of the two events, a wait status and the peak resident kB.
NOTICE = struct.Struct("=iiq")
TOLD_TO_END, ENDED = 1, 2

_SAMPLE_SECONDS = 2.0
# On a node with very many processes, sample less often and stay within this part of a core.
_SAMPLING_SHARE = 0.003
# UDP may lose any report, so what never changes is repeated now and then.
_REPEAT_EVERY = 10


class Plan(NamedTuple):
    reporter: Reporter
    interval_seconds: float
    # Sent with the first report and the last.
    values: Mapping[str, Value]
    channel_path: Optional[str] = None


class _Ending(NamedTuple):
    # None if the supervisor was killed.
    wait_status: Optional[int]
    peak_kilobytes: int = 0


def watch(
    plan: Plan,
    line: socket.socket,
    supervisor: int,
    helpers: list[int],
    started: float,
    before: os.times_result,
) -> None:
    """Report until the supervisor says, over `line`, that the command has ended."""
    notices: queue.SimpleQueue[_Ending | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(line, notices), daemon=True).start()
    # Imported here, so that the command does not wait for psutil.
    from gisfarm.monitor.sampler import Sampler, mac_address

    sampler = Sampler(supervisor, [*helpers, os.getpid()], started, before)
    reports = _Reports(plan, mac_address())
    due = 0.0
    while True:
        spent = time.process_time()
        sampler.sample()
        reports.read_channel()
        pause = max(_SAMPLE_SECONDS, (time.process_time() - spent) / _SAMPLING_SHARE)
        if time.monotonic() >= due:
            reports.send(sampler.values())
            # Reports are closer at first, so that a short job has plots too.
            now = time.monotonic()
            due = now + min(plan.interval_seconds, max(_SAMPLE_SECONDS, now - started))
        with contextlib.suppress(queue.Empty):
            if ending := notices.get(timeout=max(0, min(pause, due - time.monotonic()))):
                break
            reports.send_status(statuses.TERMINATING)
            due = 0
    sampler.sample()
    sampler.note_peak(ending.peak_kilobytes)
    reports.send_summary(sampler.values(), ending.wait_status)


def _listen(line: socket.socket, notices: queue.SimpleQueue[_Ending | None]) -> None:
    """Pass notices on. A thread of its own, so that the time-out starts even during a hang."""
    ending = _Ending(None)
    with contextlib.suppress(OSError):
        while data := line.recv(NOTICE.size):
            event, wait_status, peak = NOTICE.unpack(data)
            if event == ENDED:
                ending = _Ending(wait_status, peak)
                break
            notices.put(None)
    signal.alarm(SUMMARY_SECONDS)
    notices.put(ending)


class _Reports:
    def __init__(self, plan: Plan, mac_address: str | None) -> None:
        self._reporter = plan.reporter
        self._channel = Channel(plan.channel_path)
        self._constants = {
            "WorkerNode": os.uname().nodename,
            "MACID": mac_address,
            "ReportInterval": math.ceil(plan.interval_seconds),
            **plan.values,
        }
        self._application: dict[str, Value] = {}
        self._unsent: dict[str, Value] = {"Status": statuses.RUNNING}
        self._count = 0

    def read_channel(self, *, to_the_end: bool = False) -> None:
        # The application's first status must not come before Running.
        if not self._count:
            return
        written = self._channel.read(to_the_end=to_the_end)
        for status in written.statuses:
            self.send_status(status)
        for name, value in written.values.items():
            if name in self._application or len(self._application) < MAX_KEYS:
                self._application[name] = self._unsent[name] = value

    def send_status(self, status: str) -> None:
        self._reporter.send(status=status)

    def send(self, measured: Mapping[str, Value]) -> None:
        repeated = {} if self._count % _REPEAT_EVERY else {**self._constants, **self._application}
        self._reporter.send({**measured, **repeated, **self._unsent})
        self._unsent = {}
        self._count += 1

    def send_summary(self, measured: Mapping[str, Value], wait_status: int | None) -> None:
        self.read_channel(to_the_end=True)
        outcome = _outcome(wait_status)
        summary = (
            f"{outcome['JobExitReason']} after {measured['WallTime']:.1f} s, "
            f"with {measured['CPUTime']:.1f} s of CPU"
        )
        if "MemoryMax" in measured:
            summary += f" and at most {measured['MemoryMax']:.0f} MB"
        values = {**measured, **self._constants, "Job-Summary Info": summary, **self._application}
        # The outcome goes first, to share a datagram with the status, and last, to prevail.
        self._reporter.send({**outcome, **values, **outcome})


def _outcome(wait_status: int | None) -> dict[str, Value]:
    # The kernel kills the command when its supervisor dies.
    code = -signal.SIGKILL if wait_status is None else os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        status, reason = statuses.FAILED if code else statuses.SUCCEEDED, f"exit code {code}"
        return {"Status": status, "JobExitCode": code, "JobExitReason": reason}
    name = {one.value: one.name for one in signal.Signals}.get(-code, f"signal {-code}")
    return {
        "Status": statuses.KILLED,
        "JobExitCode": 128 - code,
        "JobExitReason": f"killed by {name}",
    }
