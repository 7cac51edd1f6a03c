"""Lets a job keep the identity that the last run gave it, unless it could have changed."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from gisfarm import __version__
from gisfarm.gateway_helper.handover import GATEWAYS
from gisfarm.gateway_helper.record import job_number
from gisfarm.grid.cache import digest
from gisfarm.grid.gateways import handed_over
from gisfarm.grid.gateways.source import Source
from gisfarm.grid.vos import Vos
from gisfarm.model import Farm, Job
from gisfarm.model.farm import GatewayPass

_GRID, _VO = map(Job._fields.index, ("grid", "vo"))
# All of a job that decides whether a record fits it, and which VO it has.
_traits = attrgetter("submit_time", "user", "group", "account")


def news_of(
    sources: Sequence[Source], vos: Vos, earlier: Farm | None
) -> tuple[tuple[GatewayPass, ...], set[str] | None]:
    """The gateways' passes, and the numbers of jobs with news since `earlier`. None: any job."""
    if not sources or any(source.gateway.type not in GATEWAYS for source in sources):
        return (), None
    rules = digest(ascii((__version__, sources[0].settings.grid, vos.state())).encode())
    before = dict(enumerate(earlier.gateway_passes if earlier else ()))
    answers = [handed_over.news_since(one, rules, before.get(at)) for at, one in enumerate(sources)]
    passes = tuple(now for now, _ in answers if now)
    news = [numbers for _, numbers in answers if numbers is not None]
    return (
        passes if len(passes) == len(sources) else (),
        set().union(*news) if len(news) == len(sources) else None,
    )


def carry_over(jobs: list[Job], earlier: dict[str, Job], news: set[str] | None) -> Sequence[int]:
    """Give `jobs` the identities that still hold, and return the positions of the other jobs."""
    if news is None:
        return range(len(jobs))
    others, make = [], tuple.__new__
    for position, job in enumerate(jobs):
        old = earlier.get(job.local_id)
        if (
            old
            and not job.grid
            and _traits(old) == _traits(job)
            and job_number(job.local_id) not in news
        ):
            # Three times as fast as `_replace`.
            fields = list(job)
            fields[_GRID], fields[_VO] = old.grid, old.vo
            jobs[position] = make(Job, fields)
        else:
            others.append(position)
    return others
