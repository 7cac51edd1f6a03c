"""What a queue offers besides CPUs: scratch space, storage and applications."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gisfarm.config.grid import GridQueueSettings, GridSettings
from gisfarm.errors import InputError
from gisfarm.frozen import replace
from gisfarm.gateway_helper.folder import cause_of
from gisfarm.grid.files import open_regular, patiently, text_of, through_own_links
from gisfarm.model import Problem, Queue

MAX_TAG_FILE_BYTES = 4 * 1024 * 1024
MAX_TAG_LENGTH = 256
MAX_DEPTH = 8
_OWN_DISK = Path("/")
_MAX_RC_BYTES = 1024 * 1024
_HIDING = re.compile(r"^[ \t]*(?:hide[-_]version|module-hide)\b(.*)", re.MULTILINE)

_Found = TypeVar("_Found")


def add_offers(
    grid: GridSettings, queues: Sequence[Queue], problems: list[Problem]
) -> tuple[Queue, ...]:
    survey = Survey(problems)
    return tuple(survey.complete(queue, _settings_of(grid, queue.name)) for queue in queues)


def _settings_of(grid: GridSettings, queue: str) -> GridSettings:
    for pattern, overrides in grid.queues.items():
        if pattern == queue or fnmatchcase(queue, pattern):
            grid = overridden(grid, overrides)
    return grid


def overridden(grid: GridSettings, overrides: GridQueueSettings) -> GridSettings:
    return replace(grid, **{k: value for k, value in vars(overrides).items() if value is not None})


class Survey:
    """Looks at each path once, however many queues name it."""

    def __init__(self, problems: list[Problem]) -> None:
        self._problems = problems
        self._found: dict[tuple[str, Path], Any] = {}
        self._applications: dict[object, tuple[str, ...]] = {}

    def complete(self, queue: Queue, grid: GridSettings) -> Queue:
        free_mb = None
        if grid.scratch and grid.measure_scratch:
            free_mb = self._look("the scratch area", grid.scratch, _free_mb)
        return replace(
            queue,
            scratch_path=str(grid.scratch) if grid.scratch else None,
            scratch_free_mb=free_mb,
            close_storage_elements=tuple(dict.fromkeys(grid.storage_elements)),
            application_environments=self._applications_of(grid),
        )

    def _applications_of(self, grid: GridSettings) -> tuple[str, ...]:
        key = grid.applications, grid.tag_files, grid.module_trees
        if key not in self._applications:
            names = set(grid.applications)
            for path in grid.tag_files:
                names.update(self._look("a tag file", path, self._tags) or ())
            for path in grid.module_trees:
                names.update(self._look("a module tree", path, _modules) or ())
            self._applications[key] = tuple(sorted(names))
        return self._applications[key]

    def _look(self, what: str, path: Path, read: Callable[[Path], _Found]) -> _Found | None:
        if (what, path) not in self._found:
            self._found[what, path] = None
            try:
                self._found[what, path] = patiently(read, path)
            except (OSError, InputError) as error:
                self._report(what, path, error)
        found: _Found | None = self._found[what, path]
        return found

    def _report(self, what: str, path: Path, error: OSError | InputError) -> None:
        self._problems.append(Problem(f"{what} cannot be read", f"{path}: {cause_of(error)}"))

    def _tags(self, path: Path) -> list[str]:
        path = through_own_links(path)
        if not path.is_dir():
            return self._tags_of_file(path)
        tags = []
        # VOs write these files themselves, so a link among them is not followed.
        for file in _files_below(path, False, partial(self._report, "a tag file")):
            try:
                tags += self._tags_of_file(file) if file.suffix.lower() == ".list" else []
            except (OSError, InputError) as error:
                self._report("a tag file", file, error)
        return tags

    def _tags_of_file(self, path: Path) -> list[str]:
        with open_regular(str(path)) as file:
            text = text_of(file.read(MAX_TAG_FILE_BYTES + 1), MAX_TAG_FILE_BYTES)
        tags, bad_lines = [], []
        for number, line in enumerate(text.split("\n"), 1):
            words = line.partition("#")[0].split()
            if all(word.isprintable() and len(word) <= MAX_TAG_LENGTH for word in words):
                tags += words
            else:
                bad_lines.append(number)
        if bad_lines:
            cause = f"a tag is at most {MAX_TAG_LENGTH} printable characters"
            detail = f"{path}:{bad_lines[0]}: {cause}"
            self._problems.append(Problem("a tag file has lines that are skipped", detail))
        return tags


def _free_mb(path: Path) -> int | None:
    import psutil

    free = psutil.disk_usage(str(path)).free // 2**20
    # Where only the nodes mount the area, this machine has an empty folder on its own disk.
    is_unmounted = path.stat().st_dev == _OWN_DISK.stat().st_dev and not any(path.iterdir())
    return None if is_unmounted else free


def _modules(tree: Path) -> list[str]:
    """The names that `module avail` lists to any user, for Lmod and for Environment Modules."""
    files = [
        file.relative_to(tree)
        for file in _files_below(tree, follow_links=True)
        if file.name != "default" and not file.name.endswith("~") and _is_modulefile(file)
    ]
    folders = {folder for file in files for folder in file.parents}
    closed = {one for one in folders if one.parts and not _is_for_all(tree / one, stat.S_IXOTH)}
    hidden = closed.union(*(_hidden_in(tree / folder) for folder in folders))
    names = (Path(str(file).removesuffix(".lua")) for file in files)
    shown = (str(name) for name in names if hidden.isdisjoint((name, *name.parents)))
    return [name for name in shown if name.isprintable()]


def _is_for_all(path: Path, permission: int) -> bool:
    """Sites hide licensed software by its permissions, which root would not notice."""
    return bool(path.stat().st_mode & permission)


def _hidden_in(folder: Path) -> Iterator[Path]:
    for name in ".modulerc", ".modulerc.lua":
        with contextlib.suppress(OSError, InputError), open_regular(str(folder / name)) as file:
            for line in _HIDING.findall(text_of(file.read(_MAX_RC_BYTES), _MAX_RC_BYTES)):
                yield from map(Path, re.findall(r"[\w+][\w.+/-]*", line))


def _is_modulefile(path: Path) -> bool:
    try:
        if not path.is_file() or not _is_for_all(path, stat.S_IROTH):
            return False
        if path.suffix == ".lua":
            return True
        with path.open("rb") as file:
            return file.read(8) == b"#%Module"
    except OSError:
        return False


def _files_below(
    folder: Path,
    follow_links: bool,
    unreadable: Callable[[Path, OSError], None] | None = None,
    above: tuple[str, ...] = (),
) -> Iterator[Path]:
    """Whatever is neither hidden nor a folder. Only the top folder has to be readable."""
    real = os.path.realpath(folder)
    if real in above or len(above) > MAX_DEPTH:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
    except OSError as error:
        if not above:
            raise
        if unreadable:
            unreadable(folder, error)
        return
    for entry in entries:
        path = Path(entry.path)
        # os.path.isdir takes a loop of links as a no.
        if os.path.isdir(path) and (follow_links or not entry.is_symlink()):  # noqa: PTH112
            yield from _files_below(path, follow_links, unreadable, (*above, real))
        else:
            yield path
