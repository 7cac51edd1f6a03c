"""Prime, non-prime and dedicated time, from the scheduler's files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from gisfarm.model import Job, Queue, Reservation, Window
from gisfarm.model.windows import MINUTES_PER_DAY, time_zone
from gisfarm.runner import Runner

_DEFAULT_PREFIXES = {"dedicated": "ded", "primetime": "p_", "nonprimetime": "np_"}
_SHUT_OUT = {
    "dedicated": "Dedicated time conflict",
    "primetime": "Job will run in primetime only",
    "nonprimetime": "Job will run in nonprimetime only",
}
_PREFIX = re.compile(r'^[ \t]*(dedicated|primetime|nonprimetime)_prefix\s*:\s*"?([^\s"]+)', re.M)
_DATE = r"(\d\d?)/(\d\d?)/(\d{4}|\d\d)[ \t]+(\d\d?):(\d\d)"
_DEDICATED = re.compile(rf"^[ \t]*{_DATE}[ \t]+{_DATE}", re.M)
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_START = r"[ \t]+(all|none|[0-2]?\d[0-5]\d)\b"
_PRIME_HOURS = re.compile(rf"^[ \t]*(weekday|{'|'.join(_DAYS)}){_START}{_START}", re.M | re.I)
_YEAR = re.compile(r"^[ \t]*YEAR[ \t]+\d+", re.M | re.I)
_HOLIDAY = re.compile(r"^[ \t]*(\d{1,3})\b", re.M)
# Such as a non-breaking space, which arrives as U+FFFD from a file that is not UTF-8.
_ODD_SPACE = re.compile(r"[^\S \t]|\ufffd")


def understood_lines(text: str) -> str:
    """What this module reads of a scheduler's file, without the site's comments."""
    patterns = (_PREFIX, _DEDICATED, _PRIME_HOURS, _YEAR, _HOLIDAY)
    matches = (next(filter(None, (p.match(line) for p in patterns)), None) for line in _lines(text))
    return "".join(f"{match[0]}\n" for match in matches if match)


def _lines(text: str) -> list[str]:
    return [_ODD_SPACE.sub(" ", line) for line in text.lstrip("\ufeff").splitlines()]


class SchedulerCalendar:
    """Reads each file when it is first needed. One that cannot be read sets no window."""

    def __init__(self, runner: Runner, home: str, *, torque: bool) -> None:
        self.folder = f"{home}/sched_priv"
        self._runner = runner
        self._torque = torque
        self._today = datetime.fromtimestamp(runner.now, time_zone(runner.zone)).replace(
            hour=0, minute=0, second=0, tzinfo=None
        )

    def apply(self, queue: Queue, jobs: Iterable[Job]) -> Queue:
        """An execution queue with its windows, not dispatching while they are shut."""
        kind = self._kind_of(queue.name)
        in_dedicated_time = self._any_open(self._dedicated or ())
        windows: tuple[Window, ...] = ()
        is_open = True
        if kind == "dedicated" and self._dedicated is not None:
            today = Window.once(self._today, self._today, self._runner.zone).start_minute
            windows = tuple(window for window in self._dedicated if window.end_minute > today)
            is_open = in_dedicated_time
        elif kind in ("primetime", "nonprimetime") and self._holidays_file is not None:
            windows, is_open = self._prime_windows(self._holidays_file, kind == "primetime")
        elif kind and self.lacks_windows_of(queue.name):
            # Without the files, the scheduler still says so of the jobs that wait.
            reasons = {job.pending_reason for job in jobs if job.queues[0] == queue.name}
            is_open = f"Not Running: {_SHUT_OUT[kind]}" not in reasons
        if in_dedicated_time and kind != "dedicated":
            queue = queue.stopped("it is dedicated time")
        queue = replace(queue, run_windows=windows)
        return queue if is_open else queue.stopped("its run window is shut")

    def dedicated_times(self, queues: Iterable[str]) -> Iterator[Reservation]:
        """Those that have not ended. Each stops all these queues but the dedicated ones."""
        stopped = tuple(name for name in queues if self._kind_of(name) != "dedicated")
        epoch = datetime(1970, 1, 1, tzinfo=time_zone(self._runner.zone))
        for window in self._dedicated or ():
            start, end = (epoch + timedelta(minutes=minute) for minute in window[1:3])
            if end.timestamp() > self._runner.now:
                span = int(start.timestamp()), int(end.timestamp())
                name = f"dedicated-{start:%Y-%m-%d}"
                yield Reservation(name, "maintenance", *span, stopped_queues=stopped)

    @property
    def knows_dedicated_time(self) -> bool:
        return self._dedicated_file is not None

    def lacks_windows_of(self, name: str) -> bool:
        """Whether a queue's name asks for windows from a file that cannot be read."""
        kind = self._kind_of(name)
        if kind == "dedicated":
            return self._dedicated_file is None
        return kind is not None and self._holidays_file is None

    def _kind_of(self, name: str) -> str | None:
        kinds = ("dedicated",) if self._torque else _DEFAULT_PREFIXES
        return next((kind for kind in kinds if name.startswith(self._prefixes[kind])), None)

    def _read(self, name: str) -> str | None:
        text = self._runner.read_file(f"{self.folder}/{name}")
        return None if text is None else "\n".join(_lines(text))

    def _any_open(self, windows: tuple[Window, ...]) -> bool:
        return any(window.is_open(self._runner.now) for window in windows)

    @cached_property
    def _prefixes(self) -> dict[str, str]:
        return {**_DEFAULT_PREFIXES, **dict(_PREFIX.findall(self._read("sched_config") or ""))}

    @cached_property
    def _holidays_file(self) -> str | None:
        return self._read("holidays")

    @cached_property
    def _dedicated_file(self) -> str | None:
        return self._read("dedicated_time")

    @cached_property
    def _dedicated(self) -> tuple[Window, ...] | None:
        windows = []
        for fields in _DEDICATED.findall(self._dedicated_file or ""):
            # The scheduler, too, passes over a date that does not exist.
            with suppress(ValueError):
                start, end = _moment(*fields[:5]), _moment(*fields[5:])
                if start < end:
                    windows.append(Window.once(start, end, self._runner.zone))
        # Torque installs an empty file also where Maui or Moab schedules and ignores it.
        if self._dedicated_file is None or (self._torque and not windows):
            return None
        return tuple(windows)

    def _prime_windows(self, holidays: str, prime: bool) -> tuple[tuple[Window, ...], bool]:
        """The windows of prime or of non-prime time, and whether it is that time now."""
        if not _YEAR.search(holidays):
            return (), prime
        week = [is_prime == prime for is_prime in _prime_minutes(holidays)]
        windows = _weekly_windows(week, self._runner.zone)
        days_off = self._days_off(holidays)
        is_open = all(week) or self._any_open(windows)
        if self._any_open(days_off):
            is_open = not prime
        return (windows if prime or all(week) else windows + days_off), is_open

    def _days_off(self, holidays: str) -> tuple[Window, ...]:
        """The holidays from today to the end of the year. They are non-prime all day."""
        new_year = self._today.replace(month=1, day=1)
        days = {new_year + timedelta(int(number) - 1) for number in _HOLIDAY.findall(holidays)}
        return tuple(
            Window.once(day, day + timedelta(1), self._runner.zone)
            for day in sorted(days)
            if day >= self._today and day.year == new_year.year
        )


def _moment(month: str, day: str, year: str, hour: str, minute: str) -> datetime:
    midnight = datetime(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day))
    return midnight + timedelta(hours=int(hour), minutes=int(minute))


def _prime_minutes(holidays: str) -> list[bool]:
    """For each minute from Monday 00:00, whether it is prime. A day without a line is."""
    days = {day: [True] * MINUTES_PER_DAY for day in _DAYS}
    for name, prime, non_prime in _PRIME_HOURS.findall(holidays.lower()):
        if prime.isdigit() and non_prime.isdigit():
            start, end = (int(hhmm[:-2]) * 60 + int(hhmm[-2:]) for hhmm in (prime, non_prime))
            length = (end - start) % MINUTES_PER_DAY or MINUTES_PER_DAY * (end > start)
        else:
            start, length = 0, 0 if prime == "none" or non_prime == "all" else MINUTES_PER_DAY
        minutes = [(minute - start) % MINUTES_PER_DAY < length for minute in range(MINUTES_PER_DAY)]
        days.update(dict.fromkeys(_DAYS[:5] if name == "weekday" else [name], minutes))
    return [minute for day in days.values() for minute in day]


def _weekly_windows(week: list[bool], zone: str) -> tuple[Window, ...]:
    if all(week):
        return ()
    # Starting at a shut minute keeps a window that spans Sunday night in one piece.
    minute = week.index(False)
    windows = []
    for is_open, run in groupby(week[minute:] + week[:minute]):
        end = minute + len(list(run))
        if is_open:
            windows.append(Window("weekly", minute % len(week), end % len(week), zone))
        minute = end
    return tuple(sorted(windows))
