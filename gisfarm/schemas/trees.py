"""Builds the tree of a snapshot in any schema."""

from __future__ import annotations

import importlib
import zlib
from dataclasses import replace

from gisfarm import __version__
from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.model import Job, Snapshot
from gisfarm.schemas.rendering import Renderer
from gisfarm.schemas.tree import Tree


def tree_of(snapshot: Snapshot, schema: SchemaName, settings: Settings, renderer: Renderer) -> Tree:
    """Without `personal_data`, templates are not given any, so that none can let it slip."""
    if not settings.personal_data:
        queues = tuple(
            replace(queue, authorized_subjects=(), withheld_subjects=queue.subject_count)
            for queue in snapshot.farm.queues
        )
        snapshot = replace(snapshot, farm=replace(snapshot.farm, queues=queues))
    module = importlib.import_module(f"gisfarm.schemas.{schema}")
    tree: Tree = module.build_tree(snapshot, settings, renderer)
    recipe = f"{__version__} {renderer.checksum()} {settings.personal_data} {tree.job_recipe}"
    tree = replace(tree, job_recipe=f"{zlib.crc32(recipe.encode()):08x}")
    job_entry = tree.job_entry
    if job_entry is None or settings.personal_data:
        return tree
    return replace(tree, job_entry=lambda job: job_entry(_impersonal(job)))


def _impersonal(job: Job) -> Job:
    return job._replace(user=None, group=None, account=None, name=None, grid=None)
