"""What a job asks of a queue, from its JDL and from what is given beside it."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Optional

from gisfarm.matching.formulas import Formula, resolved
from gisfarm.matching.jdl import (
    Assignment,
    JdlError,
    LineError,
    parse_assignments,
    split_clauses,
    tokenize,
)
from gisfarm.textfiles import read_text

MAX_JDL_BYTES = 256 * 1024
DEFAULT_REQUIREMENT = 'other.GlueCEStateStatus == "Production"'
DEFAULT_RANK = "-other.GlueCEStateEstimatedResponseTime"

# Requirements that test the status may let a job wait in a queue, but not make it accept one.
_ACCEPTS_JOBS = 'Member(other.GlueCEStateStatus, {"Production", "Queueing"})'
_STATUS_NAMES = {"GlueCEStateStatus", "farmQueueStatus"}
_CPU_NAMES = ("CpuNumber", "NodeNumber")
_HOST_NAMES = ("HostNumber",)
_CPUS_PER_HOST_NAMES = ("SMPGranularity",)
_GPU_NAMES = ("GPUNumber",)
_VO_NAMES = ("VirtualOrganisation", "VirtualOrganization")
_SUBJECT_NAMES = ("CertificateSubject", "UserSubjectName")
_READ_NAMES = (
    *("Requirements", "Rank", *_VO_NAMES, *_SUBJECT_NAMES),
    *(*_CPU_NAMES, *_HOST_NAMES, *_CPUS_PER_HOST_NAMES, *_GPU_NAMES),
)

_Job = Mapping[str, Assignment]


class Needs(NamedTuple):
    """What is stated beside the JDL, and wins over it."""

    cpus: Optional[int] = None
    walltime_seconds: Optional[int] = None
    memory_mb: Optional[int] = None
    gpus: Optional[int] = None
    vo: Optional[str] = None
    subject: Optional[str] = None


class Size(NamedTuple):
    """What a job needs, by its JDL and its flags together. 0 is what it does not state."""

    cpus: int
    gpus: int
    nodes: int
    cpus_per_node: int
    # On each of its nodes.
    memory_mb: int
    wall_seconds: int

    def __str__(self) -> str:
        words = ("CPUs", "GPUs", "nodes", "CPUs on each node", "MB on each node")
        stated = [f"{count} {word}" for count, word in zip(self, words) if count]
        return ", ".join(stated) or "1 CPU"


@dataclass(frozen=True)
class Request:
    size: Size
    clauses: list[Formula]
    rank: Formula
    vo: str | None
    subject: str | None
    notes: list[str]

    @property
    def sources(self) -> set[str]:
        """The attributes that the job's expressions depend on."""
        return self.rank.sources.union(*(clause.sources for clause in self.clauses))


def read_request(jdl: str | Path | None, needs: Needs) -> Request:
    """`jdl` is the text itself, or its file. Raises JdlError."""
    source = jdl if isinstance(jdl, Path) else "the JDL"
    text = read_text(jdl, MAX_JDL_BYTES, JdlError) if isinstance(jdl, Path) else jdl or ""
    if len(text) > MAX_JDL_BYTES:
        raise JdlError(f"{source}: larger than the limit of {MAX_JDL_BYTES:,} bytes")
    try:
        assignments = parse_assignments(text)
        if jdl is not None and not assignments:
            raise JdlError(f"{source}: holds no attribute of a job")
        return _request(assignments, needs)
    except LineError as error:
        raise JdlError(f"{source}, line {error.line}: {error}", remedy=error.remedy) from None


def _request(assignments: list[Assignment], needs: Needs) -> Request:
    job = {name.key: (name, value) for name, value in assignments}
    _refuse_misspellings(job)
    clauses: list[Formula] = []
    if "requirements" in job:
        clauses += map(Formula, split_clauses(resolved("requirements", job)))
    tests_status = any(term.name in _STATUS_NAMES for clause in clauses for term in clause.terms)
    clauses.append(_formula(_ACCEPTS_JOBS if tests_status else DEFAULT_REQUIREMENT))
    size = _size(job, needs)
    least = {
        "farmTotalCPUs": size.cpus,
        "farmTotalGPUs": size.gpus,
        "farmMaxWallClockTime": size.wall_seconds,
        "GlueHostMainMemoryRAMSize": size.memory_mb,
    }
    clauses += [_formula(f"other.{name} >= {value:d}") for name, value in least.items() if value]
    rank = Formula(resolved("rank", job)) if "rank" in job else _formula(DEFAULT_RANK)
    # An FQAN, such as /atlas/Role=production, starts with its VO.
    vo = (needs.vo or _string(job, _VO_NAMES)).strip().lstrip("/").partition("/")[0]
    subject = (needs.subject or _string(job, _SUBJECT_NAMES)).strip()
    notes = list(_notes(assignments, job, [*clauses, rank]))
    return Request(size, clauses, rank, vo or None, subject or None, notes)


def _formula(text: str) -> Formula:
    return Formula(list(tokenize(text))[:-1])


def _constant(job: _Job, names: tuple[str, ...]) -> Iterator[tuple[object, str, int]]:
    """The value, the name and the line of each of these attributes that the job has."""
    for name in names:
        if name.lower() in job:
            (value,) = Formula(resolved(name.lower(), job)).results({})
            yield value, name, job[name.lower()][0].line


def _count(job: _Job, names: tuple[str, ...]) -> int | None:
    for value, name, line in _constant(job, names):
        text = str(value).strip().removesuffix(".0") if type(value) in (int, float, str) else ""
        if not (text.isdecimal() and len(text) < 10):
            raise LineError(line, f"{name} must be a whole number, such as 4")
        return int(text)
    return None


def _size(job: _Job, needs: Needs) -> Size:
    nodes, per_node = _count(job, _HOST_NAMES) or 0, _count(job, _CPUS_PER_HOST_NAMES) or 0
    on_nodes = (nodes or 1) * (per_node or 1) if nodes or per_node else 0
    cpus = max(_count(job, _CPU_NAMES) or 0, on_nodes) if needs.cpus is None else needs.cpus
    gpus = _count(job, _GPU_NAMES) if needs.gpus is None else needs.gpus
    return Size(cpus, gpus or 0, nodes, per_node, needs.memory_mb or 0, needs.walltime_seconds or 0)


def _string(job: _Job, names: tuple[str, ...]) -> str:
    for value, name, line in _constant(job, names):
        if not isinstance(value, str):
            raise LineError(line, f"{name} must be a string in double quotes")
        return value
    return ""


def _refuse_misspellings(job: _Job) -> None:
    """A job may have any attributes, but to pass over `Requirments` would match every queue."""
    read = {name.lower(): name for name in _READ_NAMES}
    used = {token.key for _, value in job.values() for token in value}
    for key, (label, _) in job.items():
        if key in read or key in used:
            continue
        for meant in read:
            if meant not in job and abs(len(key) - len(meant)) <= 1 and _is_slip(key, meant):
                message = f"{label.text} is not an attribute of JDL"
                raise LineError(label.line, message, f"did you mean {read[meant]}?")


def _is_slip(key: str, meant: str) -> bool:
    return sorted(key) == sorted(meant) or difflib.SequenceMatcher(None, key, meant).ratio() > 0.85


def _notes(assignments: list[Assignment], job: _Job, formulas: list[Formula]) -> Iterator[str]:
    for name, _ in assignments:
        last = job[name.key][0]
        if name is not last and name.key in map(str.lower, _READ_NAMES):
            yield f"{name.text} on line {name.line} is replaced by the one on line {last.line}"
    for key in ("cerequirements", "datarequirements"):
        if key in job:
            yield f"{job[key][0].text} is not checked"
    if "nodes" in job:
        yield "the nodes of a collection or DAG are not matched; only its own attributes are"
    absent = (token.absent for formula in formulas for token in formula.tokens if token.absent)
    yield from dict.fromkeys(absent)
    for term in dict.fromkeys(term for formula in formulas for term in formula.terms):
        if not term.is_published:
            yield f"{term.name} is not among what is read of a queue, so it is always undefined"
