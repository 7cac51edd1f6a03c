"""The statistics of a job: imported, measured by `gisfarm run`, or marked as unmeasured."""

from __future__ import annotations

import math
import re
from typing import Any

from gisfarm.history.record import JobRecord
from gisfarm.monitor.measurements import Measurements, Statistic

# What the schema of 2022 and today's demand between them.
REQUIRED_UNITS: dict[str, dict[str, str]] = {
    "cpu_load": {"base": ""},
    "cpu_user": {"base": ""},
    "mem_used": {"base": "B", "prefix": "G"},
    "flops_any": {"base": "F/s", "prefix": "G"},
    "mem_bw": {"base": "B/s", "prefix": "G"},
    "net_bw": {"base": "B/s", "prefix": "M"},
    "file_bw": {"base": "B/s", "prefix": "M"},
}
_UNIT = re.compile(r"([KMGTPE]?)(B|F|B/s|F/s|CPI|IPC|Hz|W|J|°C|)")


def imported_statistics(original: dict[str, Any], notes: dict[str, str]) -> dict[str, Any]:
    """The sound statistics of an imported document. A unit that no schema knows goes to `notes`."""
    statistics = original.get("statistics")
    placeholders = notes.get("unmeasured", "").split(",")
    sound = {}
    for name, statistic in statistics.items() if isinstance(statistics, dict) else ():
        if name in (*placeholders, "filesystems") or not isinstance(statistic, dict):
            continue
        figures = {key: statistic.get(key) for key in Statistic._fields}
        if all(map(_is_figure, figures.values())):
            sound[name] = {"unit": _unit(name, statistic.get("unit"), notes), **figures}
    return sound


def measured_statistics(job: JobRecord, measured: Measurements | None) -> dict[str, Any]:
    if not measured:
        return {}
    # ClusterCockpit's cpu_user is the mean over a job's processors.
    nodes_per_cpu = len(job.hosts) / job.cpus if job.cpus else None
    scaled = {
        "mem_used": (measured.memory_mb, 1024**2 / 1e9),
        "cpu_load": (measured.load, 1),
        "cpu_user": (measured.cpu_user_percent, nodes_per_cpu),
    }
    return {
        name: _statistic(name, Statistic(*(round(figure * scale, 6) for figure in figures)))
        for name, (figures, scale) in scaled.items()
        if figures and scale
    }


def placeholder(name: str) -> dict[str, Any]:
    return _statistic(name, Statistic(0, 0, 0))


def _statistic(name: str, figures: Statistic) -> dict[str, Any]:
    return {"unit": REQUIRED_UNITS[name], **figures._asdict()}


def _is_figure(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _unit(name: str, unit: Any, notes: dict[str, str]) -> dict[str, str]:
    """Old archives have a text such as `GB/s` for a unit."""
    if isinstance(unit, dict):
        unit = f"{unit.get('prefix') or ''}{unit.get('base') or ''}"
    if not (match := _UNIT.fullmatch(str(unit or ""))):
        notes[f"unit:{name}"] = str(unit)
        return {"base": ""}
    return {"base": match[2], "prefix": match[1]} if match[1] else {"base": match[2]}
