"""Days of the local clock, and their parts. A day has 23 or 25 hours when summer time changes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta

QUARTER, HOUR, DAY = 900, 3600, 86400

# Gives the start and the end of the step that holds an instant.
Steps = Callable[[int], tuple[int, int]]


def local_steps(size: int) -> Steps:
    """Whole days, or parts of a day that are a number of quarter hours long."""

    @functools.cache
    def of_quarter(quarter: int) -> tuple[int, int]:
        moment = quarter * QUARTER
        day = date.fromtimestamp(moment)
        start, end = _midnight(day), _midnight(day + timedelta(1))
        if size >= DAY:
            return start, end
        start += (moment - start) // size * size
        return start, min(start + size, end)

    return lambda moment: of_quarter(moment // QUARTER)


def even_steps(origin: int, size: int) -> Steps:
    def of_moment(moment: int) -> tuple[int, int]:
        start = moment - (moment - origin) % size
        return start, start + size

    return of_moment


def pieces(steps: Steps, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Cut a span at the steps' edges. Each piece is its step's start, its own start and its end."""
    while start < end:
        step, edge = steps(start)
        yield step, start, min(edge, end)
        start = edge


def _midnight(day: date) -> int:
    """Every zone in use is a number of quarter hours from UTC. Older ones are rounded."""
    return -(-int(datetime(day.year, day.month, day.day).timestamp()) // QUARTER) * QUARTER
