"""What `sacct -P` prints, with its header and any choice of columns."""

from __future__ import annotations

import csv
import re
import time
from collections.abc import Sequence
from pathlib import Path

from gisfarm.errors import InputError
from gisfarm.history.formats.reader import Origin, Reader, bad_value, checked, count
from gisfarm.history.record import JobRecord
from gisfarm.model import Outcome
from gisfarm.providers.slurm import sacct_values as values
from gisfarm.providers.slurm.values import OUTCOMES_OF_RUNS, gpus_in_resources, parse_resources

# A resized job goes on in another line, and a revoked one on another cluster.
_NOT_ENDED = ("PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "RESIZING", "REVOKED")
_NO_VALUE = frozenset({"", "unknown", "none", "none assigned", "invalid", "unlimited", "n/a"})
_NAMES = frozenset({"jobname", "user", "group", "account", "partition", "cluster"})
_TIMES = ("Submit", "Eligible", "Start", "End")
_HEADER = re.compile(r'(?:^|[|,;\t])[" ]*job ?id(?:raw)?[" ]*(?:[|,;\t]|$)', re.IGNORECASE)
_SEPARATORS = "|\t;,"


class SacctReader(Reader):
    title = "sacct"
    description = "the output of sacct -P with its header"
    lrms_type = "slurm"

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        self._zone = origin.zone("slurm")
        self._separator = "|"
        # Whether a spreadsheet or the like has saved the table, and so may have quoted cells.
        self._resaved = False
        self._columns: list[str] = []
        # A job waits here for its steps, since only those tell the memory that it used.
        self._waiting: list[JobRecord] = []

    @staticmethod
    def recognises(line: str) -> bool:
        return not re.search(r"\d", line) and bool(_HEADER.search(line))

    def read(self, line: str) -> Sequence[JobRecord]:
        if self.recognises(line):
            self._read_header(line)
            return ()
        if not self._columns:
            raise ValueError("expected the header of sacct")
        if not (row := self._row(line)):
            return ()
        if not (job_id := row.get("jobid") or row.get("jobidraw")):
            raise ValueError("there is no JobID")
        if "." in job_id:
            self._read_step(job_id.partition(".")[0], row)
            return ()
        ready, self._waiting = self._waiting, self._jobs(job_id, row)
        return ready

    def finish(self) -> Sequence[JobRecord]:
        return self._waiting

    def _read_header(self, line: str) -> None:
        self._separator = max(_SEPARATORS, key=line.count)
        self._resaved = self._separator != "|" or '"' in line
        self._columns = [name.lower().replace(" ", "") for name in self._split(line)]
        if "end" not in self._columns and not (
            "start" in self._columns and {"elapsed", "elapsedraw"} & {*self._columns}
        ):
            raise InputError(
                f"{self.path}: sacct's header has no End, so its jobs have no time; "
                "ask for at least -o JobID,State,Submit,Start,End"
            )

    def _split(self, line: str) -> list[str]:
        if not self._resaved:
            return line.split("|")
        try:
            return next(csv.reader([line], delimiter=self._separator))
        except csv.Error as error:
            raise ValueError(str(error)) from None

    def _row(self, line: str) -> dict[str, str]:
        cells, columns = self._split(line), self._columns
        surplus = len(cells) - len(columns)
        if surplus > 0 and not self._resaved and "jobname" in columns:
            # sacct does not escape the bars in a job's name.
            name = slice(columns.index("jobname"), columns.index("jobname") + surplus + 1)
            cells[name] = ["|".join(cells[name])]
        # Tabs at the end of a line have been stripped.
        elif surplus > 0 or (surplus < 0 and self._separator != "\t"):
            raise ValueError(f"the header has {len(columns)} fields, but this has {len(cells)}")
        return {
            column: cell
            for column, cell in zip(columns, map(str.strip, cells))
            if cell and (column in _NAMES or cell.lower() not in _NO_VALUE)
        }

    def _read_step(self, job_id: str, row: dict[str, str]) -> None:
        used = values.resident_mb(row.get("maxrss"))
        if used and self._waiting and (job := self._waiting[0]).local_id == job_id:
            self._waiting[0] = job._replace(used_memory_mb=max(used, job.used_memory_mb or 0))

    def _jobs(self, job_id: str, row: dict[str, str]) -> list[JobRecord]:
        state = row.get("state", "").upper().partition(" ")[0].rstrip("+")
        if state and state not in OUTCOMES_OF_RUNS and state not in _NOT_ENDED:
            raise bad_value("State", row["state"], "one of Slurm's, in full")
        if state in _NOT_ENDED:
            return []
        (job,) = checked(self._record(job_id, OUTCOMES_OF_RUNS.get(state, "unknown"), row))
        if not job.end_time and not state:
            return []
        if not job.latest_time:
            raise ValueError("there is no Submit, Start or End")
        return [job._replace(local_id=task) for task in values.task_ids(job_id)]

    def _record(self, job_id: str, outcome: Outcome, row: dict[str, str]) -> JobRecord:
        def counted(*names: str) -> int | None:
            return next(filter(None, (_amount(name, row) for name in names)), None)

        wall = count("ElapsedRaw", row.get("elapsedraw"))
        wall = values.seconds("Elapsed", row.get("elapsed")) if wall is None else wall
        readings = [values.readings_of_time(t, row.get(t.lower()), self._zone) for t in _TIMES]
        if not self._zone and values.lacks_zone(row.get("end") or row.get("start", "")):
            self.origin.note(
                f"warning: sacct's times name no time zone, so they are read as {time.tzname[0]}, "
                "like this machine's; --timezone sets another"
            )
        submit, eligible, start, end = values.likeliest_times(readings, wall)
        if "end" not in self._columns and start and wall is not None:
            end = start + wall
        hosts = values.hosts(row.get("nodelist"))
        # Some releases give a job that never ran its end for a start.
        if "nodelist" in self._columns and not hosts and start in (None, end):
            start = wall = None
        cpus = counted("AllocCPUS", "NCPUS", "cpu", "ReqCPUS")
        nodes = len(hosts) or counted("NNodes", "AllocNodes", "node")
        requested = row.get("reqmem") or parse_resources(row.get("reqtres", "")).get("mem")
        exit_code = values.exit_code(row.get("exitcode"))
        return JobRecord(
            self.cluster(row.get("cluster")),
            job_id,
            "accounting",
            submit,
            start,
            end,
            outcome,
            queue=row.get("partition", "").partition(",")[0] or None,
            user=row.get("user"),
            group=row.get("group"),
            project=row.get("account"),
            name=row.get("jobname"),
            cpus=cpus,
            gpus=gpus_in_resources(row.get("alloctres", "")),
            nodes=None if hosts else nodes,
            wall_seconds=wall,
            time_limit_seconds=_time_limit(row),
            cpu_seconds=_cpu_seconds(row),
            requested_memory_mb=values.requested_mb(requested, cpus, nodes),
            # Slurm has 0 also where it ended the job itself and never learnt the code.
            exit_code=exit_code if exit_code or outcome == "completed" else None,
            eligible_time=eligible,
            hosts=hosts,
        )


def _amount(name: str, row: dict[str, str]) -> int | None:
    """A column or, for a name in lower case, a resource in AllocTRES."""
    cells = parse_resources(row.get("alloctres", "")) if name.islower() else row
    text = cells.get(name.lower(), "")
    if thousands := re.fullmatch(r"(\d{1,6}(?:\.\d{1,3})?)K", text):
        return round(float(thousands[1]) * 1024)
    return count(name, text)


def _time_limit(row: dict[str, str]) -> int | None:
    if row.get("timelimitraw", row.get("timelimit", "")).lower() == "partition_limit":
        return None
    minutes = count("TimelimitRaw", row.get("timelimitraw"))
    return minutes * 60 if minutes else values.seconds("Timelimit", row.get("timelimit")) or None


def _cpu_seconds(row: dict[str, str]) -> int | None:
    """sacct prints 0 where nothing was measured, as with -X."""
    names = ("TotalCPU",) if "totalcpu" in row else ("UserCPU", "SystemCPU")
    return sum(values.seconds(name, row.get(name.lower())) or 0 for name in names) or None
