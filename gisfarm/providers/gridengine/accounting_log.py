"""The accounting file, for `gisfarm history import`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gisfarm.history.formats.reader import Origin, Reader, checked
from gisfarm.history.record import JobRecord
from gisfarm.history.recorder import record_of
from gisfarm.providers.gridengine.accounting import RECORD_START, Accounting, whole_records
from gisfarm.providers.gridengine.settings import GPU_RESOURCES, GridEngineSettings


class AccountingReader(Reader):
    title = "Grid Engine accounting file"
    description = "a Grid Engine accounting file"
    lrms_type = "gridengine"
    record_mark = re.compile(r"\d{9}|(:[^:]*){9}")

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        sections = (one.section(GridEngineSettings) for one in origin.settings.jobmanagers)
        names = [one.gpu_resource for one in sections if one.gpu_resource] or GPU_RESOURCES
        self._accounting: Accounting = origin.carried.setdefault("gridengine", Accounting(names))

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(RECORD_START.match(line))

    def records(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        return (pair for pair in whole_records(lines) if pair[1].strip(",;|\t"))

    def read(self, line: str) -> Sequence[JobRecord]:
        finished = self._accounting.read(line)
        return checked(record_of(self.cluster(None), "accounting", finished)) if finished else ()

    def finish(self) -> Sequence[JobRecord]:
        if count := self._accounting.never_started:
            self.origin.passed_over["records of attempts that have no start time"] += count
        self._accounting.never_started = 0
        return ()
