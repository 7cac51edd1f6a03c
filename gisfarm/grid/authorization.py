"""Which subjects and VOs a queue's own access lists admit."""

from __future__ import annotations

import functools
import zlib
from dataclasses import replace
from itertools import chain, compress
from typing import Any

from gisfarm.grid.cache import Cache, digest
from gisfarm.grid.judge import Judge
from gisfarm.grid.mapfile import Mapfile
from gisfarm.grid.users import LocalUsers
from gisfarm.grid.vos import Vos
from gisfarm.model import Farm, Queue


def authorize(
    farm: Farm, mapfile: Mapfile, vos: Vos, users: LocalUsers, cache: Cache
) -> tuple[Queue, ...]:
    accesses = list(dict.fromkeys(queue.access for queue in farm.queues))
    subjects = sorted(mapfile.subjects)

    def judged() -> list[Any]:
        judge = Judge(list(chain(*accesses)), mapfile, vos, users, dict(farm.account_users))
        return [[_packed(judge.subjects(one)), list(judge.vos(one))] for one in accesses]

    @functools.cache
    def subjects_of(packed: str) -> tuple[str, ...]:
        return tuple(compress(subjects, zlib.decompress(bytes.fromhex(packed))))

    if any(accesses):
        # Judging 50,000 users takes a while, and what it rests on seldom changes.
        before, kept = cache.section("verdicts")
        grounds = _digest_of(mapfile, accesses, farm.account_users, vos.definitions, users.state())
        rows = kept[grounds] = before.get(grounds) or judged()
    else:
        rows = judged()
    verdicts = dict(zip(accesses, rows))
    return tuple(
        replace(
            queue,
            restricted=True,
            authorized_subjects=subjects_of(verdicts[queue.access][0]),
            authorized_vos=tuple(verdicts[queue.access][1]),
        )
        for queue in farm.queues
    )


def _packed(flags: bytes) -> str:
    return zlib.compress(flags, 1).hex()


def _digest_of(mapfile: Mapfile, *others: object) -> str:
    # Several times faster than the repr of a large mapfile.
    parts = [ascii(others), *mapfile.subjects, *map(",".join, mapfile.subjects.values())]
    return digest("\n".join(parts).encode(errors="replace"))
