"""The stored names of keys, and how their limited number is shared out among jobs."""

from __future__ import annotations

import sqlite3
from collections import Counter, defaultdict

from gisfarm.config.monitor import MonitorSettings
from gisfarm.monitor.admission import Counters
from gisfarm.monitor.keys import STANDARD, Value, describe


class KeyTable:
    """When it is full, whoever has brought in the most names gives one up to one who has fewer."""

    def __init__(
        self, database: sqlite3.Connection, settings: MonitorSettings, counters: Counters
    ) -> None:
        self._execute = database.execute
        self._settings = settings
        self._counters = counters
        self.load()

    def load(self) -> None:
        self.ids: dict[str, int] = {}
        self.plotted: set[int] = set()
        self._numeric: set[str] = set()
        # The keys of the users' own: all, and how many each task and each of its jobs brought in.
        self._own: set[int] = set()
        self._by_task: Counter[str] = Counter()
        self._by_job: dict[str, Counter[int]] = defaultdict(Counter)
        query = "SELECT name, id, numeric, owner, task FROM keys"
        for name, key, numeric, owner, task in self._execute(query).fetchall():
            self._note(name, key, owner, task)
            if numeric:
                self._numeric.add(name)

    def admit(self, job: int, task: str, values: dict[str, Value]) -> dict[int, Value]:
        """The values that are within the limits, by their keys' ids. Standard keys always are."""
        own: set[int] = set()
        if not values.keys() <= STANDARD.keys():
            held = self._execute("SELECT key FROM latest WHERE job = ?", (job,))
            own = self._own.intersection(key for (key,) in held)
        elif values.keys() <= self._numeric:
            # The usual report: there is nothing to limit, and nothing new to note of its keys.
            return {self.ids[name]: value for name, value in values.items()}
        keyed, has_room = {}, True
        for name, value in values.items():
            key = self.ids.get(name)
            if name not in STANDARD and key not in own:
                if len(own) >= self._settings.max_job_keys:
                    continue
                if key is None and not (has_room := has_room and self._make_room(job, task)):
                    continue
                own.add(key := key or self._insert(name, job, task))
            key = key or self._insert(name, job, task)
            if name not in self._numeric and not isinstance(value, str):
                self._execute("UPDATE keys SET numeric = 1 WHERE id = ?", (key,))
                self._numeric.add(name)
            keyed[key] = value
        if refused := len(values) - len(keyed):
            self._count_refused(job, refused)
        return keyed

    def _insert(self, name: str, job: int, task: str) -> int:
        insert = "INSERT INTO keys (name, numeric, owner, task) VALUES (?, 0, ?, ?)"
        key = self._execute(insert, (name, job, task)).lastrowid or 0
        self._note(name, key, job, task)
        return key

    def _note(self, name: str, key: int, owner: int, task: str) -> None:
        self.ids[name] = key
        if describe(name).plotted:
            self.plotted.add(key)
        if name not in STANDARD:
            self._own.add(key)
            self._by_task[task] += 1
            self._by_job[task][owner] += 1

    def _make_room(self, job: int, task: str) -> bool:
        if len(self._own) < self._settings.max_keys:
            return True
        ((giver, most),) = self._by_task.most_common(1)
        if most <= self._by_task[task] + 1 and self._by_task[task]:
            giver = task
        # Of equals, this is the one that came first.
        ((owner, most),) = self._by_job[giver].most_common(1)
        if giver == task and (held := self._by_job[task][job]) and most <= held + 1:
            return False
        query = "SELECT name, id FROM keys WHERE owner IS ? ORDER BY jobs, id DESC"
        name, key = next(one for one in self._execute(query, (owner,)) if one[1] in self._own)
        self._execute("DELETE FROM keys WHERE id = ?", (key,))
        self._execute("DELETE FROM latest WHERE job = ? AND key = ?", (owner, key))
        del self.ids[name]
        self._own.remove(key)
        self._numeric.discard(name)
        self.plotted.discard(key)
        self._by_task -= Counter([giver])
        self._by_job[giver] -= Counter([owner])
        if not self._by_job[giver]:
            del self._by_job[giver]
        self._count_refused(owner, 1)
        return True

    def _count_refused(self, job: int, count: int) -> None:
        self._counters.refused_values += count
        update = "UPDATE jobs SET refused_values = refused_values + ? WHERE id = ?"
        self._execute(update, (count, job))
