"""The entries of one jobmanager in one schema, and how a snapshot becomes them."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from gisfarm import __version__
from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.frozen import frozen, replace
from gisfarm.ldif import Entry, format_entry
from gisfarm.model import AccessList, Farm, GridIdentity, Job, Node, Problem, Snapshot
from gisfarm.schemas.renderer import Renderer

_SOME_GRID_USER = GridIdentity()


@frozen
class Tree:
    """Jobs and nodes are rendered on demand, so that a run does no work for an unchanged one."""

    # Shared with other publishers, topmost first: made when absent, and then left alone.
    parents: tuple[Entry, ...]
    # The root, below which everything is this jobmanager's, then the rest, parents first.
    entries: tuple[Entry, ...]
    # Must depend on nothing but the job and what `job_recipe` stands for. None: no job entries.
    job_entry: Callable[[Job], Entry] | None = None
    # Any text that changes whenever `job_entry` would render the same job differently.
    job_recipe: str = ""
    # Like `job_entry`, and under the same recipe.
    node_entry: Callable[[Node], Entry] | None = None
    nodes: Sequence[Node] = ()
    # Those of the parents that say what the settings do of the site, and so are kept up to date.
    site_entries: Sequence[Entry] = ()
    # Only the jobs of these queues have entries. None: all. It must be a part of `job_recipe`.
    job_queues: frozenset[str] | None = None

    @property
    def root(self) -> Entry:
        return self.entries[0]

    def has_entry(self, job: Job) -> bool:
        return self.job_queues is None or not self.job_queues.isdisjoint(job.queues)

    def listed(self, jobs: Iterable[Job]) -> Iterable[Job]:
        return jobs if self.job_queues is None else filter(self.has_entry, jobs)

    def job_entries(self, jobs: Iterable[Job]) -> Iterator[Entry]:
        return map(self.job_entry, self.listed(jobs)) if self.job_entry else iter(())

    def node_entries(self) -> Iterator[Entry]:
        return map(self.node_entry, self.nodes) if self.node_entry else iter(())


def tree_of(snapshot: Snapshot, schema: SchemaName, settings: Settings, renderer: Renderer) -> Tree:
    """Without `personal_data`, templates are not given any, so that none can let it slip."""
    if not settings.personal_data:
        snapshot = replace(snapshot, farm=_impersonal_farm(snapshot.farm))
    module = importlib.import_module(f"gisfarm.schemas.{schema}")
    tree: Tree = module.build_tree(snapshot, settings, renderer)
    recipe = f"{__version__} {renderer.files.checksum()} {settings.personal_data} {tree.job_recipe}"
    tree = replace(tree, job_recipe=f"{zlib.crc32(recipe.encode()):08x}")
    job_entry = tree.job_entry
    if job_entry is None or settings.personal_data:
        return tree
    node_entry = tree.node_entry
    return replace(
        tree,
        job_entry=lambda job: job_entry(_impersonal(job)),
        node_entry=(lambda node: node_entry(_without_reason(node))) if node_entry else None,
    )


def format_trees(
    settings: Settings, snapshots: Sequence[Snapshot], schemas: Sequence[SchemaName]
) -> Iterator[str]:
    """Every entry once, parents first, so that `ldapadd` loads it into an empty directory."""
    renderer = Renderer(settings.templates)
    trees = [
        (tree_of(snapshot, schema, settings, renderer), snapshot.farm.jobs)
        for schema in schemas
        for snapshot in snapshots
    ]
    parents = {parent.dn: parent for tree, _ in trees for parent in tree.parents}
    yield from map(format_entry, parents.values())
    for tree, jobs in trees:
        yield from map(format_entry, tree.entries)
        yield from map(format_entry, tree.node_entries())
        yield from map(format_entry, tree.job_entries(jobs))


def _impersonal_farm(farm: Farm) -> Farm:
    queues = tuple(
        replace(
            queue,
            # That there is a list is public; who is on it is not.
            access=() if queue.admits_everyone else (AccessList("user", ()),),
            authorized_subjects=(),
            withheld_subjects=queue.subject_count,
        )
        for queue in farm.queues
    )
    return replace(
        farm,
        queues=queues,
        jobs=tuple(_countable(job) for job in farm.jobs),
        nodes=tuple(map(_without_reason, farm.nodes)),
        finished_jobs=(),
        account_users=(),
        reservations=tuple(
            one._replace(name=one.public_name, reserved_for=()) for one in farm.reservations
        ),
        problems=tuple(Problem(problem.public) for problem in farm.problems),
    )


def _countable(job: Job) -> Job:
    return Job(*job[:3], cpus=job.cpus, vo=job.vo, grid=job.grid and _SOME_GRID_USER)


def _impersonal(job: Job) -> Job:
    return job._replace(
        user=None, group=None, account=None, name=None, grid=None, pending_detail=None
    )


def _without_reason(node: Node) -> Node:
    """Admins name people in it."""
    return node._replace(reason=None) if node.reason else node
