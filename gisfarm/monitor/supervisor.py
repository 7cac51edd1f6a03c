"""Runs a command under a monitor, so that whoever started it cannot tell the difference.

Only a parent learns a process's exit status and the CPU time of its ended descendants, so this
process stays, as the supervisor. It does nothing that can hang or fail: it waits, passes signals
on, and ends as the command did. It has three children:

- the command, in the same process group;
- the monitor, in a session of its own, so that it outlives a SIGKILL to the group;
- the witness, in the same group. A terminal or a batch system signals the whole group, so the
  command has such a signal already, and many programs take a second one as "quit at once". A
  signal is therefore passed on only if the witness did not get it too.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from gisfarm.monitor import processes
from gisfarm.monitor.channel import FILE_VARIABLE
from gisfarm.monitor.processes import Helper
from gisfarm.monitor.watcher import ENDED, NOTICE, SUMMARY_SECONDS, TOLD_TO_END, Plan, watch

# Signals that stop a process keep their effect, so that a shell sees the job stop.
_STOPPING = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_AWAITED = signal.valid_signals() - _STOPPING - {signal.SIGKILL}
# Slurm signals a job's processes one by one, so the witness may be a moment behind.
_WITNESS_SECONDS = 0.1
_ANSWER_SECONDS = 2


def run_unmonitored(command: Sequence[str]) -> NoReturn:
    """Become the command. What it writes for the monitor is discarded."""
    processes.become(command, {FILE_VARIABLE: os.devnull})


def run_monitored(command: Sequence[str], plan: Plan) -> NoReturn:
    processes.reserve_streams()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    # With SIGCHLD ignored there would be no status to wait for.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def become_command(variables: Mapping[str, str]) -> NoReturn:
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        processes.become(command, variables)

    plan = plan._replace(channel_path=_new_channel())
    supervisor, started, before = os.getpid(), time.monotonic(), os.times()
    processes.adopt_orphans()
    try:
        child = _start_command(supervisor)
    except OSError:
        _remove_channel(plan)
        become_command({FILE_VARIABLE: os.devnull})
    if not child:
        path = plan.channel_path or os.devnull
        become_command({**plan.reporter.environment(), FILE_VARIABLE: path})

    witness = processes.start_helper(_witness)

    def monitor_job(line: socket.socket) -> None:
        os.setsid()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGALRM})
        watch(plan, line, supervisor, [witness.pid] if witness else [], started, before)
        _remove_channel(plan)

    monitor = processes.start_helper(monitor_job)
    helpers = [helper for helper in (witness, monitor) if helper]
    with contextlib.suppress(OSError):
        processes.release_files([helper.line.fileno() for helper in helpers])
    supervision = _Supervision(child, witness, monitor)
    wait_status = supervision.wait()
    supervision.dismiss_helpers(wait_status)
    _remove_channel(plan)
    processes.end_like(wait_status)


def _start_command(supervisor: int) -> int:
    """Fork. The parent returns once the child has become the command, and is fit to measure."""
    done, held = os.pipe()
    child = os.fork()
    if not child:
        processes.die_with(supervisor)
        return 0
    os.close(held)
    with os.fdopen(done, "rb") as pipe:
        poller = select.poll()
        poller.register(pipe)
        poller.poll(1000)
    return child


class _Supervision:
    def __init__(self, child: int, witness: Helper | None, monitor: Helper | None) -> None:
        self._child = child
        self._witness = witness
        self._monitor = monitor
        # Until it is reaped, a pid is ours to signal.
        self._helper_pids = {helper.pid for helper in (witness, monitor) if helper}
        self._peak_kilobytes = 0
        # The command began as a copy of this process, and the kernel counts that size as its own.
        self._inherited_kilobytes = processes.peak_kilobytes(os.getpid()) + 4096

    def wait(self) -> int:
        """Pass signals on until the command ends, and return its wait status."""
        while (wait_status := self._reap()) is None:
            number = signal.sigwait(_AWAITED)
            if number == signal.SIGTERM:
                self._tell_monitor(TOLD_TO_END)
            if number != signal.SIGCHLD:
                with contextlib.suppress(OSError):
                    # Some commands, such as timeout, move to a group of their own.
                    if not self._reached_the_group(number) or self._has_left_the_group():
                        os.kill(self._child, number)
        return wait_status

    def dismiss_helpers(self, wait_status: int) -> None:
        """Wait for the summary, since a batch system kills what is left when we end."""
        self._tell_monitor(ENDED, wait_status)
        if self._monitor:
            with contextlib.suppress(OSError):
                self._monitor.line.settimeout(SUMMARY_SECONDS)
                self._monitor.line.recv(1)
        for pid in self._helper_pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        deadline = time.monotonic() + 0.5
        while self._helper_pids and time.monotonic() < deadline:
            signal.sigtimedwait([signal.SIGCHLD], 0.05)
            self._reap()

    def _reap(self) -> int | None:
        """Collect every child that has ended. Returns the command's status if it is among them."""
        found = None
        with contextlib.suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, wait_status, usage = ended
                if pid in self._helper_pids:
                    self._helper_pids.remove(pid)
                elif usage.ru_maxrss > self._inherited_kilobytes:
                    self._peak_kilobytes = max(self._peak_kilobytes, usage.ru_maxrss)
                if pid == self._child:
                    found = wait_status
        return found

    def _tell_monitor(self, event: int, wait_status: int = 0) -> None:
        if self._monitor:
            with contextlib.suppress(OSError):
                notice = NOTICE.pack(event, wait_status, self._peak_kilobytes)
                self._monitor.line.send(notice, socket.MSG_DONTWAIT)

    def _has_left_the_group(self) -> bool:
        return os.getpgid(self._child) != os.getpgrp()

    def _reached_the_group(self, number: int) -> bool:
        if not self._witness:
            return False
        try:
            self._witness.line.settimeout(_ANSWER_SECONDS)
            self._witness.line.send(bytes([number]))
            return self._witness.line.recv(1) == b"y"
        except OSError:
            # A late answer would be taken for the next one. Twice is better than never.
            self._witness = None
            return False


def _witness(line: socket.socket) -> None:
    """Say of each signal asked about whether it is pending here too. All of them are blocked."""
    line.settimeout(_ANSWER_SECONDS)
    unclaimed: set[int] = set()
    while True:
        try:
            question = line.recv(1)
        except socket.timeout:
            # One that was sent to us alone must not be held against a later one.
            for number in unclaimed:
                signal.sigtimedwait([number], 0)
            unclaimed = set(signal.sigpending())
            continue
        if not question:
            return
        unclaimed.discard(question[0])
        line.send(b"y" if signal.sigtimedwait([question[0]], _WITNESS_SECONDS) else b"n")


def _new_channel() -> str | None:
    try:
        descriptor, path = tempfile.mkstemp(prefix="gisfarm-report-")
    except OSError:
        return None
    os.close(descriptor)
    return path


def _remove_channel(plan: Plan) -> None:
    if plan.channel_path:
        with contextlib.suppress(OSError):
            Path(plan.channel_path).unlink()
