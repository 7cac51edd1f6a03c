"""A schedd's history files, those of PER_JOB_HISTORY_DIR, and output of `condor_history -long`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from gisfarm.history.formats.reader import NOT_ENDED, Origin, Reader, checked
from gisfarm.history.formats.values import bad_value
from gisfarm.history.record import JobRecord
from gisfarm.history.recorder import record_of
from gisfarm.providers.htcondor import jobs
from gisfarm.providers.htcondor.ads import Ad, number, text
from gisfarm.providers.htcondor.names import id_suffix, pool_settings, queue_named
from gisfarm.providers.htcondor.settings import HtcondorSettings

_SPELLING = {name.lower(): name for name in (*jobs.END_ATTRIBUTES, "GlobalJobId")}
# An ad has its attributes in any order, and these are enough to meet one early.
_TELLING = re.compile(
    r"(?:ClusterId|ProcId|GlobalJobId|QDate|Job(?:Status|Universe|Prio)|Request(?:Cpus|Disk)"
    r"|Condor(?:Version|Platform)|Remote\w+Cpu|Committed\w*Time|Cumulative\w+)"
    r'\s*=\s*(?:\d[\d.]*|"[^"]*")$',
    re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*|'[^']*')\s*=\s*(.*)")
_NUMBER = re.compile(r"-?\d{1,18}(\.\d*(?:[Ee][+-]?\d{1,3})?)?")
_STRING = re.compile(r'"((?:[^"]|(?<=\\)")*)"')
_BANNER = "***"
_CUT_OFF = "\ncut off"
# An owner can make other attributes anything, but a job whose own are damaged must not be stored.
_NUMBERS = ("ClusterId", "ProcId", "JobStatus", "QDate")
_TIMES = ("EnteredCurrentStatus", "CompletionDate", "JobCurrentStartDate")


class HistoryFileReader(Reader):
    title = "HTCondor history"
    description = "an HTCondor history file"
    lrms_type = "htcondor"
    record_mark = re.compile(r"^\w+ = \S", re.MULTILINE)

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        self._place_of = cache(self._place)

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_TELLING.match(line))

    def records(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """Each ad, as those of its lines that are read. A banner ends one, or else a blank line."""
        kept: dict[str, tuple[int, str]] = {}
        first = previous = gap = 0
        has_banners = False

        def ad(until: float) -> str:
            names = [name for name, (place, _) in kept.items() if place < until]
            return "\n".join(kept.pop(name)[1] for name in names)

        for place, line in super().records(lines):
            gap, previous = place if place > previous + 1 else gap, place
            if line.startswith(_BANNER):
                if kept:
                    yield first, ad(place)
                first, has_banners = 0, True
            elif not (attribute := _ATTRIBUTE.match(line)):
                yield place, line
            else:
                first = first or place
                if name := _SPELLING.get(attribute[1].lower()):
                    if name in kept:
                        is_parted = not has_banners and kept[name][0] < gap
                        yield first, ad(gap) if is_parted else ad(place) + _CUT_OFF
                        first = gap if is_parted else place
                    kept[name] = place, f"{name} = {attribute[2]}"
        if first:
            yield first, ad(previous + 1) + _CUT_OFF * has_banners

    def read(self, line: str) -> Sequence[JobRecord]:
        if line.endswith(_CUT_OFF):
            raise ValueError(f"the job's ad is cut off: no line with {_BANNER} ends it")
        if not self.record_mark.match(line):
            raise bad_value("the line", line, "like 'Attribute = value'")
        written = dict(one.split(" = ", 1) for one in line.split("\n"))
        ad: Ad = {name: parse_value(value) for name, value in written.items()}
        for name in (*_NUMBERS, *filter(written.__contains__, _TIMES)):
            if name not in written:
                raise ValueError(f"the job has no {name}")
            if number(ad[name]) is None and written[name].lower() not in ("undefined", "-1"):
                raise bad_value(name, written[name], "a whole number")
        if not (own_id := jobs.id_of(ad)):
            raise ValueError("the job has no id")
        if ad["JobStatus"] not in jobs.ENDED:
            self.origin.passed_over[NOT_ENDED] += 1
            return ()
        schedd = (text(ad.get("GlobalJobId")) or "").partition("#")[0]
        cluster, suffix = self._place_of(schedd)
        host = schedd.rpartition("@")[2]
        if not (finished := jobs.finished_from(ad, own_id + suffix, self._queues(ad), host)):
            raise ValueError("the job has neither CompletionDate nor EnteredCurrentStatus")
        return checked(record_of(cluster, "accounting", finished))

    def _queues(self, ad: Ad) -> tuple[str, ...]:
        """Only HTCondor can evaluate constraints, so what `publish` recorded stands."""
        if self._settings.job_constraints:
            return ()
        return (queue_named(ad.get("NordugridQueue"), self._settings),)

    @cached_property
    def _settings(self) -> HtcondorSettings:
        sections = (
            pool_settings(one)
            for one in self.origin.settings.jobmanagers
            if one.provider in (None, self.lrms_type)
        )
        return next((one for one in sections if one.queues), HtcondorSettings())

    def _place(self, schedd: str) -> tuple[str, str]:
        """The cluster and the end of the ids under which `publish` records a schedd's jobs."""
        origin, short = self.origin, schedd.partition(".")[0]
        published = [name for name, kind in origin.published.items() if kind == self.lrms_type]
        if not schedd or short in published:
            return self.cluster(short or None), ""
        if origin.chosen_cluster and origin.chosen_cluster not in published:
            return origin.chosen_cluster, ""
        # A cluster is named after the schedd whose ids have no suffix, unless it was renamed.
        renamed = {one.cluster for one in origin.settings.jobmanagers}
        main = origin.ask_cluster_name("htcondor") or min(set(published) - renamed, default=short)
        return self.cluster(main), "" if main == short else id_suffix(schedd)


def parse_value(written: str) -> Any:
    """A literal in the old syntax, where a backslash escapes only a quote. Else None."""
    if string := _STRING.fullmatch(written):
        return string[1].replace('\\"', '"')
    if found := _NUMBER.fullmatch(written):
        return float(written) if found[1] else int(written)
    return {"true": True, "false": False}.get(written.lower())
