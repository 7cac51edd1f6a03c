"""The jobs in what `sacct -P` prints, with its header and any choice of columns."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gisfarm.errors import InputError
from gisfarm.history.formats.reader import NOT_ENDED, Origin, Reader, as_tasks, checked
from gisfarm.history.formats.values import (
    bad_value,
    check_list_size,
    count,
    instants_of,
    written_time,
)
from gisfarm.history.record import JobRecord
from gisfarm.model import Outcome
from gisfarm.providers.slurm import values
from gisfarm.providers.slurm.sacct_table import NAMES, Row, Table

# A resized job goes on in another line, and a revoked one on another cluster.
_UNENDED = ("PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "RESIZING", "REVOKED")
_TIMES = ("Submit", "Eligible", "Start", "End")
_NUMBER = re.compile(r"[\d.,'\s]+(?:[Ee]\+?\d+)?")
_STEP = re.compile(r"[\d_+]+\.[\w+]+")
# Slurm's marks for no value and for no limit.
_UNSET = (2**32 - 2, 2**32 - 1)
# Some releases leave the flag for "per CPU" in the megabytes that they print.
_PER_CPU_FLAGS = (2**63, 2**31)
_MAX_LINES_OF_A_ROW = 100


class SacctReader(Reader):
    title = "sacct"
    description = "the output of sacct -P with its header"
    lrms_type = "slurm"
    # A cell that is a job's id, and two more.
    record_mark = re.compile(r'^(?=(?:.*?[|,;\t]+[^|,;\t]){2})(?:.*[|,;\t])?"?\d[\d_+.]*"?[|,;\t]')

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        self._zone = origin.zone("slurm")
        self._table: Table | None = None
        # A job waits here for its steps, since only those tell the memory that it used.
        self._waiting: JobRecord | None = None
        self._last_id: str | None = None
        self._has_plain_ids = self._has_strays = False
        # The users, accounts and so on of the rows that had one reading, with their columns.
        self._familiar: set[tuple[str, str | None]] = set()

    @staticmethod
    def recognises(line: str) -> bool:
        return Table.of_header(line) is not None

    def records(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """Rows, of which one with a line break in its free text is made whole again."""
        held: list[tuple[int, str]] = []
        for number, line in lines:
            if not (table := self._table):
                yield from super().records([(number, line)])
                continue
            is_whole = table.is_whole(line)
            # A job's name may start with a #, and stand first.
            if line[0] == "#" and not (held or (is_whole and 0 in table.free)):
                continue
            text = "\n".join(part for _, part in (*held, (number, line))) if held else line
            if held and (not is_whole or text.count('"')) and table.is_whole(text):
                yield held[0][0], text
                held = []
            elif held and not is_whole and len(held) < _MAX_LINES_OF_A_ROW:
                held.append((number, line))
            else:
                yield from held
                held = [] if is_whole or not table.breaks_in_free_text(line) else [(number, line)]
                if not held:
                    yield number, line
        yield from held

    def read(self, line: str) -> Iterable[JobRecord]:
        if table := (self._table.next_table if self._table else Table.of_header)(line):
            self._table = self._with_times(table)
            return ()
        if not (table := self._table):
            raise ValueError("expected the header of sacct above this line")
        if not (row := self._only_reading(table, table.readings(line))):
            return ()
        job_id = row.get("jobid") or row.get("jobidraw") or ""
        if not re.search(r"\d", job_id) and not re.search(
            r"\d", row.get("end") or row.get("start", "")
        ):
            self.origin.passed_over["rows of totals or units"] += 1
            return ()
        if not job_id:
            raise ValueError("there is no JobID")
        if self._is_step(table, job_id, row):
            self._read_step(job_id.partition(".")[0], row)
            return ()
        self._has_plain_ids |= "." not in job_id
        self._last_id = job_id = str(count("JobID", job_id)) if _is_number(job_id) else job_id
        job = self._job(table, job_id, row)
        if not job:
            self.origin.passed_over[NOT_ENDED] += 1
        tasks = as_tasks(job, _task_ids(job_id)) if job and not job_id.isdecimal() else ()
        ready, is_array = self._waiting, "[" in job_id
        self._waiting = None if is_array else job
        return itertools.chain([ready] if ready else (), tasks if is_array else ())

    def finish(self) -> Iterable[JobRecord]:
        if self._has_strays and not self._last_id:
            raise InputError(f"{self.path}: has only steps of jobs, whose JobID holds a dot")
        return [self._waiting] if self._waiting else ()

    def _with_times(self, table: Table) -> Table:
        columns = {*table.columns}
        if "end" in columns or ("start" in columns and {"elapsed", "elapsedraw"} & columns):
            return table
        raise InputError(
            f"{self.path}: sacct's header has no End, so its jobs have no time; "
            "ask for at least -o JobID,State,Submit,Start,End"
        )

    def _only_reading(self, table: Table, rows: list[Row]) -> Row:
        """Of the ways to read a row, the one with sound values and, if need be, familiar names."""
        if len(rows) == 1:
            if len(table.free) > 1:
                self._familiar.update((name, rows[0].get(name)) for name in NAMES)
            return rows[0]
        rows = [row for row in rows if self._is_sound(table, row)] or rows
        if unsure := [name for name in NAMES if len({row.get(name) for row in rows}) > 1]:
            rows = [row for row in rows if {(n, row.get(n)) for n in unsure} <= self._familiar]
        agreed = {
            column: cell
            for column, cell in (rows[0].items() if rows else ())
            if all(row.get(column) == cell for row in rows)
        }
        free = {table.columns[number] for number in table.free}
        if not rows or any(row.keys() - agreed.keys() - free for row in rows):
            raise table.ambiguity()
        if "jobname" not in agreed and any("jobname" in row for row in rows):
            self.origin.passed_over["names that could not be told from the next field"] += 1
        return agreed

    def _is_sound(self, table: Table, row: Row) -> bool:
        with suppress(ValueError):
            self._job(table, "", row)
            is_id = row.get("jobid", "0")[0].isdecimal()
            return is_id and "" not in row.get("constraints", "any").split("|")
        return False

    def _is_step(self, table: Table, job_id: str, row: Row) -> bool:
        """pandas turns the job 12 into 12.0, and spreadsheets turn the step 12.0 into 12."""
        parent, dot, _ = job_id.partition(".")
        if not (dot or table.resaved):
            return False
        if not _NUMBER.fullmatch(job_id):
            return bool(_STEP.fullmatch(job_id))
        follows = parent == self._last_id
        if dot and follows and self._has_plain_ids:
            return True
        # A step has neither a user nor a partition.
        if "user" in table.columns or "partition" in table.columns:
            is_owned = "user" in row or "partition" in row
            return not is_owned and bool(dot or (follows and table.resaved))
        return bool(dot) and (follows or self._has_plain_ids or not table.resaved)

    def _read_step(self, job_id: str, row: Row) -> None:
        if job_id != self._last_id:
            self._has_strays = True
            self.origin.passed_over["steps that do not follow their job"] += 1
        elif (job := self._waiting) and job.local_id == job_id and (used := _resident_mb(row)):
            self._waiting = job._replace(used_memory_mb=max(used, job.used_memory_mb or 0))

    def _job(self, table: Table, job_id: str, row: Row) -> JobRecord | None:
        state = "".join(row.get("state", "").upper().split()[:1]).rstrip("+")
        if state in _UNENDED:
            return None
        if state and state not in values.OUTCOMES_OF_RUNS:
            raise bad_value("State", row["state"], "one of Slurm's, in full")
        outcome = values.OUTCOMES_OF_RUNS.get(state, "unknown")
        (job,) = checked(self._record(table, job_id, outcome, row))
        if not job.latest_time:
            raise ValueError("there is no Submit, Start or End")
        return job if job.end_time or state else None

    def _record(self, table: Table, job_id: str, outcome: Outcome, row: Row) -> JobRecord:
        def counted(*names: str) -> int | None:
            return next(filter(None, (_amount(name, row) for name in names)), None)

        wall = _raw("ElapsedRaw", row)
        wall = _seconds("Elapsed", row) if wall is None else wall
        readings = [self._instants(name, row.get(name.lower())) for name in _TIMES]
        submit, eligible, start, end = _likeliest_times(readings, wall)
        if "end" not in table.columns and start and wall is not None:
            end = start + wall
        hosts = _hosts(row.get("nodelist"))
        # Some releases give a job that never ran its end for a start.
        if "nodelist" in table.columns and not hosts and start in (None, end):
            start = wall = None
        cpus = counted("AllocCPUS", "NCPUS", "cpu", "ReqCPUS")
        nodes = len(hosts) or counted("NNodes", "AllocNodes", "node")
        exit_code = _exit_code(row.get("exitcode"))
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
            gpus=values.gpus_in_resources(row.get("alloctres", "")),
            nodes=None if hosts else nodes,
            wall_seconds=wall,
            time_limit_seconds=_time_limit(row),
            cpu_seconds=_cpu_seconds(row),
            requested_memory_mb=_requested_mb(row, cpus, nodes),
            used_memory_mb=_resident_mb(row),
            # Slurm has 0 also where it ended the job itself and never learnt the code.
            exit_code=exit_code if exit_code or outcome == "completed" else None,
            eligible_time=eligible,
            hosts=hosts,
        )

    def _instants(self, name: str, text: str | None) -> Sequence[int | None]:
        if not text:
            return (None,)
        if len(text) == 10 and text.isdecimal():
            return (values.parse_instant(text),)
        written = written_time(name, text)
        if not written.tzinfo and not self._zone:
            self.origin.note_local_zone(self.title)
        if text.count(":") == 1 and not written.tzinfo:
            self.origin.note(
                "warning: sacct's times have no seconds, so each may be a minute early"
            )
        return [one if 0 < one < _UNSET[0] else None for one in instants_of(written, self._zone)]


def _likeliest_times(
    readings: Sequence[Sequence[int | None]], elapsed: int | None
) -> tuple[int | None, ...]:
    """Of the readings of submit, eligible, start and end time, those that fit each other best."""

    def misfit(times: tuple[int | None, ...]) -> tuple[bool, int, int]:
        known = [time for time in times if time] or [0]
        start, end = times[-2:]
        off = abs(end - start - elapsed) if start and end and elapsed is not None else 0
        return known != sorted(known), off, known[-1] - known[0]

    choices = list(itertools.product(*readings))
    return choices[0] if len(choices) == 1 else min(choices, key=misfit)


def _is_number(job_id: str) -> bool:
    return not (job_id.isascii() and job_id.isdecimal()) and bool(_NUMBER.fullmatch(job_id))


def _task_ids(text: str) -> list[str]:
    """Tasks that were cancelled before they started share one line, as `12_[3-5,9%2]`."""
    if "..." in text or text.count("[") > text.count("]"):
        raise ValueError(
            f"sacct has cut short the tasks of {text!r:.60}; run it with SLURM_BITSTR_LEN=0"
        )
    check_list_size("JobID", re.sub(r"%\d+", "", text))
    if not (ids := values.parse_job_ids(text)):
        raise bad_value("JobID", text, "the id of a job, or a list of tasks")
    return ids


@lru_cache(maxsize=256)
def _hosts(text: str | None) -> tuple[str, ...]:
    check_list_size("NodeList", text or "")
    is_cut = text and (text.endswith(("+", "...")) or text.count("[") != text.count("]"))
    if is_cut or (not (names := values.parse_hosts(text or "")) and text):
        raise bad_value("NodeList", text, "a whole list of hosts")
    return names


def _amount(name: str, row: Row) -> int | None:
    """A column or, for a name in lower case, a resource in AllocTRES."""
    cells = values.parse_resources(row.get("alloctres", "")) if name.islower() else row
    text = cells.get(name.lower(), "")
    if thousands := re.fullmatch(r"(\d{1,6}(?:\.\d{1,3})?)K", text):
        return round(float(thousands[1]) * 1024)
    return count(name, text)


def _raw(name: str, row: Row) -> int | None:
    number = count(name, row.get(name.lower()))
    return None if number in _UNSET else number


def _seconds(name: str, row: Row) -> int | None:
    text = row.get(name.lower(), "")
    if (duration := values.parse_duration(text.replace(",", "."))) is None and text:
        raise bad_value(name, text, "a duration such as 1-02:03:04")
    return duration


def _time_limit(row: Row) -> int | None:
    if row.get("timelimitraw", row.get("timelimit", "")).lower() == "partition_limit":
        return None
    minutes = _raw("TimelimitRaw", row)
    return minutes * 60 if minutes else _seconds("Timelimit", row) or None


def _cpu_seconds(row: Row) -> int | None:
    """sacct prints 0 where nothing was measured, as with -X."""
    names = ("TotalCPU",) if "totalcpu" in row else ("UserCPU", "SystemCPU")
    seconds = sum(_seconds(name, row) or 0 for name in names)
    is_measured = seconds or any(values.is_measured(row.get(one.lower(), "")) for one in names)
    return seconds if is_measured else None


def _exit_code(text: str | None) -> int | None:
    if text and not re.fullmatch(r"\d{1,3}:\d{1,3}", text):
        raise bad_value("ExitCode", text, "a code and a signal, such as 1:0")
    return values.parse_exit_code(text or "")


@lru_cache(maxsize=1024)
def _size(name: str, text: str | None) -> str:
    """A size as Slurm writes it, or none. Old releases end one that they lack with `?`."""
    if not text or "?" in text:
        return ""
    if _NUMBER.fullmatch(text):
        return text if text.isdecimal() else str(count(name, text, "a size such as 512M"))
    size = re.sub(r"\s|(?<=[KMGTP])I?B$|,(?=\d{3})", "", text.upper()).replace(",", ".")
    if not re.fullmatch(r"\d{1,20}(?:\.\d+)?[KMGTP]", size):
        raise bad_value(name, text, "a size such as 512M")
    return size


def _resident_mb(row: Row) -> int | None:
    size = _size("MaxRSS", row.get("maxrss"))
    return values.parse_resident_mb(size) or None if size else None


def _requested_mb(row: Row, cpus: int | None, nodes: int | None) -> int | None:
    """ReqTRES has the total. Before Slurm 21.08, ReqMem ends in `c` or `n`: per CPU or node."""
    in_total = values.parse_resources(row["reqtres"]).get("mem") if "reqtres" in row else None
    for text in filter(None, (in_total, row.get("reqmem"))):
        size = _size("ReqMem", text.rstrip("cnCN"))
        times = {"c": cpus, "n": nodes}.get(text[-1].lower(), 1)
        megabytes = values.parse_megabytes(size)
        if (digits := size.removesuffix("M")).isdecimal() and len(digits) <= 20:
            megabytes = int(digits)
            if flag := next((flag for flag in _PER_CPU_FLAGS if megabytes >= flag), 0):
                megabytes, times = megabytes - flag, cpus
        # What is left of a mark for no value, or of a flag in a rounded size, is no request.
        if megabytes and times and megabytes < 2**30:
            return megabytes * times
    return None
