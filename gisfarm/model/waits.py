"""What is published about waits: a queue's table and its scores, and a job's expected start."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import date
from typing import Literal, NamedTuple, Optional

# The customary time between two publishing runs.
PERIOD_SECONDS = 300
LONGEST_WAIT_SECONDS = 365 * 86400

_SPAN = r"(\d{1,12})-(\d{1,12})?"
_ROW = rf"gpus={_SPAN} cpus={_SPAN} time={_SPAN} median=(\d{{1,12}}) bound=(\d{{1,12}})(?: .*)?"
_SCORE = r"(\d{4}-\d\d-\d\d): (\d{1,12}) of ([1-9]\d{0,11})"
# Limits on how fast the chance of waiting on falls, as a power of the time waited.
_SLOWEST_FALL, _FASTEST_FALL = 1.5, 4


class Span(NamedTuple):
    """Both ends are part of it."""

    least: int
    most: Optional[int]

    def holds(self, value: float) -> bool:
        return self.least <= value and (self.most is None or value <= self.most)

    def __str__(self) -> str:
        return f"{self.least}-{'' if self.most is None else self.most}"


class WaitRow(NamedTuple):
    """A job of any size is in exactly one row of a queue's table."""

    gpus: Span
    cpus: Span
    seconds: Span
    median_seconds: int
    bound_seconds: int

    @classmethod
    def parse(cls, text: str) -> WaitRow | None:
        if not (found := re.fullmatch(_ROW, text)):
            return None
        spans = [
            Span(int(found[n]), int(found[n + 1]) if found[n + 1] else None) for n in (1, 3, 5)
        ]
        return cls(spans[0], spans[1], spans[2], int(found[7]), int(found[8]))

    def __str__(self) -> str:
        return "gpus={} cpus={} time={} median={} bound={}".format(*self)


def row_for(
    rows: Iterable[WaitRow], cpus: int | None, gpus: int | None, seconds: int | None
) -> WaitRow | None:
    """A job that states no time is among the longest."""
    size = (gpus or 0, cpus or 1, seconds or math.inf)
    return next((row for row in rows if all(map(Span.holds, row[:3], size))), None)


class DayScore(NamedTuple):
    """Of the jobs that started on a day (UTC), how many did so within the bound they were told."""

    day: str
    covered: int
    jobs: int

    @classmethod
    def parse(cls, text: str) -> DayScore | None:
        if not (found := re.fullmatch(_SCORE, text)) or int(found[2]) > int(found[3]):
            return None
        try:
            return cls(str(date.fromisoformat(found[1])), int(found[2]), int(found[3]))
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"{self.day}: {self.covered} of {self.jobs}"


def achieved(scores: Iterable[DayScore]) -> tuple[int, float | None]:
    """How many jobs were scored, and the fraction of them that the bound covered."""
    days = list(scores)
    jobs = sum(one.jobs for one in days)
    return jobs, sum(one.covered for one in days) / jobs if jobs else None


class ExpectedStart(NamedTuple):
    likely: int
    # Meant to hold for 95% of jobs.
    latest: int
    source: Literal["plan", "estimate"]


def remaining_wait(median: float, bound: float, waited: float) -> tuple[int, int]:
    """The median and the bound of what is left of a wait, of which a part has passed.

    Waits are taken to follow the log-logistic distribution that has this median and 95% bound.
    """
    median, waited = max(1, median), max(0, waited)
    spread = math.log(max(bound / median, 1.01))
    power = min(max(math.log(19) / spread, _SLOWEST_FALL), _FASTEST_FALL)
    odds = 1 + (waited / median) ** power
    likely, latest = (median * (rarity * odds - 1) ** (1 / power) for rarity in (2, 20))
    return (
        min(round(likely - waited), LONGEST_WAIT_SECONDS),
        min(round(max(latest, bound) - waited), LONGEST_WAIT_SECONDS),
    )


def brought_up_to_date(start: ExpectedStart, submit_time: int | None, now: int) -> ExpectedStart:
    """A run rewrites few jobs, so those who show an expected start move one that has passed."""
    if start.likely + PERIOD_SECONDS >= now:
        return start
    since = min(submit_time or start.likely, start.likely)
    likely, latest = remaining_wait(start.likely - since, start.latest - since, now - since)
    return ExpectedStart(now + likely, now + latest, "estimate")
