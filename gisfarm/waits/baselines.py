"""Simple estimates that the estimator is scored against."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import deque
from itertools import islice
from operator import itemgetter
from statistics import median

from gisfarm.waits.estimator import BOUND_QUANTILE
from gisfarm.waits.replay import Poll

_WINDOW = 1000


class Baselines:
    def __init__(self) -> None:
        self._recent: deque[int] = deque()
        self._sorted: list[int] = []
        self._oldest_age = 0

    def observe(self, poll: Poll) -> None:
        for submit_time, start_time in sorted(poll.started, key=itemgetter(1, 0)):
            self._recent.append(start_time - submit_time)
            insort(self._sorted, start_time - submit_time)
            if len(self._recent) > _WINDOW:
                del self._sorted[bisect_left(self._sorted, self._recent.popleft())]
        self._oldest_age = poll.now - poll.waiting[0] if poll.waiting else 0

    def points(self) -> dict[str, float]:
        return {
            "zero": 0,
            "last_wait": self._recent[-1],
            "median_of_20": median(islice(reversed(self._recent), 20)),
            "oldest_age": self._oldest_age,
            "lesser_of_both": min(self._recent[-1], self._oldest_age),
        }

    def bounds(self) -> dict[str, float]:
        return {"rolling_quantile": self._sorted[math.ceil(BOUND_QUANTILE * len(self._sorted)) - 1]}
