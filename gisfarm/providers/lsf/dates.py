"""LSF's dates: local time, usually without a year."""

from __future__ import annotations

import re
from datetime import datetime

from gisfarm.model.windows import WEEKDAYS, time_zone

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# The letter after a time says whether it is an estimate.
_DATE = re.compile(
    r"(?:(\w{3}) )?(\w{3}) +(\d\d?) (\d\d):([0-5]\d)(?::([0-6]\d))?(?: (\d{4}))?(?: [ELX])?"
)
_SECONDS = {f"{second:02}": second for second in range(60)}
_DAY_SECONDS = 86400
# After this many years, dates fall on the same weekdays again.
_CALENDAR_CYCLE_YEARS = 28


class Calendar:
    """Reads dates as seen at `now`."""

    def __init__(self, now: int, zone: str) -> None:
        self.now = now
        self._zone = time_zone(zone)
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

    def text(self, instant: int) -> str:
        """The fullest form that `instant` reads."""
        local = datetime.fromtimestamp(instant, self._zone)
        date = f"{_MONTHS[local.month - 1]} {local.day:2} {local:%H:%M:%S %Y}"
        return f"{WEEKDAYS[local.weekday()]} {date}"

    def _start_of_hour(
        self, weekday: str | None, month: str, day: str, hour: str, year: str | None
    ) -> int:
        in_year = (_MONTHS.index(month) + 1, int(day), int(hour))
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
