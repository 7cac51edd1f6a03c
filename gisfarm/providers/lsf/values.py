"""LSF's dates, and its words for a job's state, wait and end, whichever listing has them."""

from __future__ import annotations

import re
from datetime import datetime
from functools import lru_cache

from gisfarm.model import Job, JobState, Outcome
from gisfarm.model.windows import MONTHS, WEEKDAYS, time_zone

# The letter after a time says whether it is an estimate.
_DATE = re.compile(
    r"(?:(\w{3}) )?(\w{3}) +(\d\d?) (\d\d):([0-5]\d)(?::([0-6]\d))?(?: (\d{4}))?(?: [ELX])?"
)
_SECONDS = {f"{second:02}": second for second in range(60)}
_DAY_SECONDS = 86400
# After this many years, dates fall on the same weekdays again.
_CALENDAR_CYCLE_YEARS = 28

FINISHED = ("DONE", "EXIT")
PENDING = ("PEND", "PSUSP")
STATES: dict[str, JobState] = {
    "RUN": "running",
    # Dispatched to a host that is being woken up.
    "PROV": "running",
    "PEND": "idle",
    # A member of a chunk job that awaits its turn.
    "WAIT": "idle",
    "PSUSP": "held",
    "SSUSP": "suspended",
    "USUSP": "suspended",
    "UNKWN": "unknown",
    "ZOMBI": "unknown",
}
TERMINATIONS: dict[str, Outcome] = {
    "TERM_OWNER": "cancelled",
    "TERM_ADMIN": "cancelled",
    "TERM_FORCE_OWNER": "cancelled",
    "TERM_FORCE_ADMIN": "cancelled",
    "TERM_BUCKET_KILL": "cancelled",
    "TERM_ORPHAN_SYSTEM": "cancelled",
    "TERM_EXTERNAL_SIGNAL": "failed",
    "TERM_RUNLIMIT": "timeout",
    "TERM_CPULIMIT": "timeout",
    "TERM_DEADLINE": "timeout",
    "TERM_WINDOW": "timeout",
    "TERM_MEMLIMIT": "out_of_memory",
    "TERM_SWAP": "out_of_memory",
    "TERM_PREEMPT": "preempted",
    "TERM_HOST": "node_fail",
    "TERM_ZOMBIE": "node_fail",
    "TERM_REMOVE_HUNG_JOB": "node_fail",
}
# A job dies of SIGINT from `bkill`, and of SIGUSR2 at its run limit.
_INTERRUPTED, _WARNED_OF_LIMIT = 130, 140

_HOLDS = re.compile(r"(?i)specified start time|dependency condition")
# Where LSF puts names: in brackets or quotes, after a colon, and in paths.
_NAMING = re.compile(
    r"""\((?!(?:s|slots?|mem|swp|tmp|ut|r1m|r15[sm])\)).*\)|<.*>|\[.*\]|".*"|(?<!\w)'.*'"""
)
_WORD = re.compile(r"[A-Za-z'()-]+[,.]?|r1m|\(r1(?:m|5[sm])\)|his/her|I/O")
_MAX_REASON_CHARACTERS = 1000


class Calendar:
    """Reads dates as seen at `now`."""

    def __init__(self, now: int, zone: str) -> None:
        self.now = now
        self._zone_name, self._zone = zone, time_zone(zone)
        self._hours: dict[tuple[str, ...], int] = {}
        self._minutes: dict[str, int] = {}

    def instant(self, text: str) -> int:
        """From `[Thu ]Dec 31 23:50[:07][ 2026]`. Raises ValueError."""
        # A run reads 200,000 dates, and most share their minute with an earlier one.
        minute, _, second = text.rpartition(":")
        if minute in self._minutes and second in _SECONDS:
            return self._minutes[minute] + _SECONDS[second]
        date = _DATE.fullmatch(text)
        if not date:
            raise ValueError("not a date")
        key = date.group(1, 2, 3, 4, 7)
        hour = self._hours.get(key)
        if hour is None:
            hour = self._hours[key] = self._start_of_hour(*key)
        start_of_minute = hour + int(date[5]) * 60
        if second == date[6]:
            self._minutes[minute] = start_of_minute
        return start_of_minute + int(date[6] or 0)

    def coming_instant(self, text: str) -> int | None:
        """Of a date that lies ahead, which without its year `instant` would take for a past one."""
        try:
            return Calendar(self.now + 180 * _DAY_SECONDS, self._zone_name).instant(text)
        except ValueError:
            return None

    def text(self, instant: int) -> str:
        """The fullest form that `instant` reads."""
        local = datetime.fromtimestamp(instant, self._zone)
        date = f"{MONTHS[local.month - 1]} {local.day:2} {local:%H:%M:%S %Y}"
        return f"{WEEKDAYS[local.weekday()]} {date}"

    def _start_of_hour(
        self, weekday: str | None, month: str, day: str, hour: str, year: str | None
    ) -> int:
        in_year = (MONTHS.index(month) + 1, int(day), int(hour))
        if year:
            return int(datetime(int(year), *in_year, tzinfo=self._zone).timestamp())
        # A weekday all but names the year, so it is believed even where the clocks are far apart.
        latest = self.now + (180 if weekday else 1) * _DAY_SECONDS
        last_year = datetime.fromtimestamp(latest, self._zone).year
        for candidate in range(last_year, last_year - _CALENDAR_CYCLE_YEARS - 1, -1):
            try:
                local = datetime(candidate, *in_year, tzinfo=self._zone)
            except ValueError:
                continue  # 29 February
            if local.timestamp() <= latest and weekday in (None, WEEKDAYS[local.weekday()]):
                return int(local.timestamp())
        raise ValueError("not a date")


@lru_cache(maxsize=4096)
def pending(
    status: str, reasons: str, user: str | None, group: str | None, account: str | None
) -> tuple[JobState, str | None]:
    """A waiting job's state, and its reasons as anyone may read them."""
    private = {user, group, account}
    lines = re.split(r"[;\n]", _NAMING.sub("", reasons[:_MAX_REASON_CHARACTERS]))
    public = "; ".join(dict.fromkeys(filter(None, (_public(line, private) for line in lines))))
    return "held" if _HOLDS.search(reasons) else STATES[status], public or None


@lru_cache(maxsize=4096)
def pending_detail(reasons: str, public: str | None) -> str | None:
    """The reasons with their names, if they have any. The counts of hosts stay out."""
    lines = re.split(r"[;\n]", reasons[:_MAX_REASON_CHARACTERS])
    whole = (" ".join(re.sub(r":\s*[0-9]+ hosts?\s*$", "", line).split()) for line in lines)
    detail = "; ".join(dict.fromkeys(filter(None, whole)))
    return detail if detail and detail != public else None


def _public(reason: str, private: set[str | None]) -> str:
    # Host counts go too. They change all the time, and each change would rewrite an entry.
    plain = re.split(r":|[<\[\"]|\((?!\w+\))", reason)[0]
    words = (word for word in plain.split() if _WORD.fullmatch(word))
    return " ".join(word for word in words if word.strip(",.").removesuffix("'s") not in private)


def outcome_of(status: str, job: Job, exit_code: int | None, termination: str | None) -> Outcome:
    """How a job ended. Only IBM's LSF names the cause; for the others, the signal tells."""
    if status == "DONE":
        return "completed"
    if termination:
        return TERMINATIONS.get(termination, "failed")
    if job.start_time is None or exit_code == _INTERRUPTED:
        return "cancelled"
    ran_out = job.time_limit_seconds and (job.wall_seconds or 0) >= job.time_limit_seconds
    return "timeout" if exit_code == _WARNED_OF_LIMIT and ran_out else "failed"


@lru_cache(maxsize=4096)
def hosts_and_slots(text: str) -> tuple[tuple[str, ...], int]:
    """From `a:a:b`, `2*a:b` or `<2*a> <b>`."""
    entries = re.findall(r"(?:(\d{1,9})\*)?([^\s:<>]+)", text)
    hosts = tuple(dict.fromkeys(host for _, host in entries))
    return hosts, sum(int(slots or 1) for slots, _ in entries)
