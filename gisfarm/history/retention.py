"""Drops old jobs without trusting any one reading of the clock."""

from __future__ import annotations

from gisfarm.database import transaction
from gisfarm.history.store import History

_DAY = 86400


def apply_retention(history: History, retention: int | None, now: int) -> None:
    """Called on every run, so that the clock has a past by the time a retention is set."""
    believed = _believed_time(history, now, min(_DAY, retention // 20) if retention else _DAY)
    if retention:
        history.drop_before(believed - retention)


def _believed_time(history: History, now: int, probation: int) -> int:
    """`now`, unless the clock has leapt forward and has not run for `probation` seconds since.

    Two readings are kept, at least that far apart, and only the earlier one is believed.
    """
    counters = dict(history.connection.execute("SELECT name, value FROM counters"))
    stored = counters.get("earlier_clock", now), counters.get("later_clock", 0)
    earlier, later = min(stored[0], now), min(stored[1], now)
    if now - later > probation:
        earlier, later = later or earlier, now
    if (earlier, later) != stored:
        with transaction(history.connection):
            history.connection.execute(
                "REPLACE INTO counters VALUES ('earlier_clock', ?), ('later_clock', ?)",
                (earlier, later),
            )
    return int(min(now, earlier + 2 * probation))
