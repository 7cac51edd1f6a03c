"""Progress of long work: a bar on a terminal, nothing under cron."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Callable, Optional

# Called with what is being done, how much of it is done, and the total where that is known.
Report = Callable[[str, int, Optional[int]], None]


@contextlib.contextmanager
def progress() -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield lambda what, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:
        shown: dict[str, TaskID] = {}

        def report(what: str, done: int, total: int | None) -> None:
            if what not in shown:
                for finished in shown.values():
                    bars.remove_task(finished)
                shown.clear()
                shown[what] = bars.add_task(what, total=total)
            bars.update(shown[what], completed=done, total=total)

        yield report
