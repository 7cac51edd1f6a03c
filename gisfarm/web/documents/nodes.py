"""The nodes: their states, a map, like nodes together, and the GPUs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from gisfarm.attributes import NODE
from gisfarm.directory.nodes import (
    NodeFilter,
    count_states,
    gpus_by_model,
    like_nodes,
    only_counted,
    with_unknown_nodes,
)
from gisfarm.directory.records import PublishedJob, PublishedNode, rows_of, with_expiry
from gisfarm.hostlists import matcher
from gisfarm.model import NODE_STATES
from gisfarm.web.documents.rows import Document, instant, job_row, jobmanager_row
from gisfarm.web.query import Query, RequestError, personal_data_is_off
from gisfarm.web.sources import Sources

_BLOCK_NODES = 100
_ROW_NODES = 10
_MOST_GROUPS = 100
_MOST_GPU_JOBS = 50
_STEM = re.compile(r"[^0-9]*")


def nodes(sources: Sources, query: Query) -> Document:
    personal, (offset, limit) = sources.shows_personal_data, query.paging(_BLOCK_NODES)
    site, jobmanager = query.text("site"), query.text("jobmanager")
    where, state = _filter(query, personal), query.choice("state", NODE_STATES)
    block = query.number("block", least=1)
    reader = sources.reader()
    everyone = reader.jobmanagers()
    catalog = sources.catalog.jobs(reader, everyone)
    jobmanagers = [
        one for one in everyone if site in (None, one.site) and jobmanager in (None, one.id)
    ]
    places = {one[:2] for one in jobmanagers}
    published = [node for node in catalog.nodes if node[:2] in places]
    hidden = only_counted(jobmanagers, published)

    chosen = where.chosen(with_expiry(published, jobmanagers))
    # A block is the same nodes under each state's tab.
    blocks = _blocks(chosen)
    if block:
        chosen = blocks[block - 1] if block <= len(blocks) else []
    # Counts cannot be filtered.
    in_sums = [] if any(where) or block else hidden
    states = count_states(chosen, in_sums)
    if state:
        chosen, in_sums = [node for node in chosen if node.state == state], []

    groups, gpu_jobs = like_nodes(chosen), _holding_gpus(catalog.jobs, chosen)
    gpus = gpus_by_model([*chosen, *(one for one in in_sums if not one.is_expired)])
    return {
        "jobmanagers": list(map(jobmanager_row, jobmanagers)),
        "unknown_for": list(map(jobmanager_row, with_unknown_nodes(jobmanagers))),
        "states": states,
        "unlisted": sum(one.total_nodes or 0 for one in hidden),
        "total": len(chosen),
        "offset": offset,
        "limit": limit,
        "nodes": list(rows_of(NODE, chosen[offset:][:limit], instant, personal=personal)),
        "total_groups": len(groups),
        "groups": [{**one._asdict(), "since": instant(one.since)} for one in groups[:_MOST_GROUPS]],
        "blocks": [] if block else [_block(at, own) for at, own in enumerate(blocks, 1)],
        "gpus": [
            {"model": name or None, "gpus": total, "free_gpus": free} for name, total, free in gpus
        ],
        "total_gpu_jobs": len(gpu_jobs),
        "gpu_jobs": [job_row(job, personal) for job in gpu_jobs[:_MOST_GPU_JOBS]],
    }


def _filter(query: Query, personal: bool) -> NodeFilter:
    queue, model, reason = map(query.text, ("queue", "gpu_model", "reason"))
    if reason and not personal:
        raise personal_data_is_off("a node's reason")
    try:
        names = matcher(hosts) if (hosts := query.search()) else None
    except ValueError as error:
        raise RequestError(f"q: {error}") from None
    return NodeFilter(names, (), [queue] if queue else (), [model] if model else (), reason)


def _blocks(nodes: Sequence[PublishedNode]) -> list[list[PublishedNode]]:
    """Neighbours by name. Another kind of name starts a block, unless both kinds are few."""
    blocks: list[list[PublishedNode]] = []
    for (place, _), alike in groupby(nodes, lambda node: (node[:2], _STEM.findall(node.name)[0])):
        own, last = list(alike), blocks[-1] if blocks else []
        if not last or last[0][:2] != place or max(len(last), len(own)) >= _ROW_NODES:
            blocks.append([])
        for node in own:
            if len(blocks[-1]) == _BLOCK_NODES:
                blocks.append([])
            blocks[-1].append(node)
    return blocks


def _block(number: int, nodes: Sequence[PublishedNode]) -> Document:
    states = [node.state for node in nodes]
    return {
        "block": number,
        "site": nodes[0].site,
        "jobmanager": nodes[0].jobmanager,
        "first": nodes[0].name,
        "last": nodes[-1].name,
        "counts": dict(Counter(states)),
        "states": states,
    }


def _holding_gpus(
    jobs: Sequence[PublishedJob], nodes: Sequence[PublishedNode]
) -> list[PublishedJob]:
    """The jobs with GPUs on these nodes, those with the most first."""
    # A PBS job names the machine, of which `cn1[0]` is a part.
    hosts = {(node[:2], node.name.partition("[")[0]) for node in nodes if node.gpus}
    holders = [
        job
        for job in (jobs if hosts else ())
        if job.gpus and any((job[:2], host) in hosts for host in job.hosts)
    ]
    return sorted(holders, key=lambda job: -(job.gpus or 0))
