"""The sizes of job that one destination of a routing queue takes."""

from __future__ import annotations

import re
from typing import NamedTuple, Optional

_RANGE = re.compile(r"(\w+)=([0-9]{1,18})-([0-9]{0,18})")


class Range(NamedTuple):
    least: int = 0
    # None is no limit.
    most: Optional[int] = None

    def holds(self, amount: int) -> bool:
        return self.least <= amount and (self.most is None or amount <= self.most)

    def within(self, other: Range) -> Range:
        limits = (one for one in (self.most, other.most) if one is not None)
        return Range(max(self.least, other.least), min(limits, default=None))


class Route(NamedTuple):
    """Written as `cpus=2-12 wall_seconds=600-`. It has no name, since the queue may be hidden."""

    cpus: Range = Range()
    gpus: Range = Range()
    nodes: Range = Range()
    memory_mb: Range = Range()
    wall_seconds: Range = Range()

    def __str__(self) -> str:
        return " ".join(
            f"{name}={one.least}-{'' if one.most is None else one.most}"
            for name, one in zip(self._fields, self)
            if one != Range() or name == "cpus"
        )

    @classmethod
    def parse(cls, text: str) -> Route:
        found = {
            name: Range(int(least), int(most) if most else None)
            for name, least, most in _RANGE.findall(text)
        }
        return cls(*(found.get(name, Range()) for name in cls._fields))

    def within(self, other: Route) -> Route:
        return Route(*map(Range.within, self, other))
