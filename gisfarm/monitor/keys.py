"""The keys that reports carry: their names in both dialects, their units and their values."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple, Optional, Union

Value = Union[str, int, float]

MAX_ID_BYTES = 400
MAX_NAME_BYTES = 128

# `gisfarm run` sends each of these with Min, Avg and Max appended, over the run so far.
SUMMARISED = {"Memory": "MB", "Load": "cores", "CPUUser": "%", "Network": "kB/s"}
STATISTICS = ("Min", "Avg", "Max")
# Linux counts traffic for a node, not for a process. So from `gisfarm run` these are not the job's.
OF_THE_NODE = {"NetworkIN", "NetworkOUT", *(f"Network{ending}" for ending in STATISTICS)}
PARENT = "ParentJobID"


class Key(NamedTuple):
    name: str
    cms_name: Optional[str] = None
    # None for text, which stays text even if it looks like a number; "" for a plain number.
    unit: Optional[str] = None
    # Whether it may tell who runs what.
    personal: bool = False
    # Whether its earlier values are kept, as a time series.
    plotted: bool = False


STANDARD = {
    key.name: key
    for key in (
        Key("Activity", "taskType"),
        Key("Computing Element", "SyncCE"),
        Key("DataSet", "datasetFull", personal=True),
        Key("Grid", "GridFlavour"),
        Key("GridJobID", "SyncGridJobId", personal=True),
        Key("JobExitCode", unit=""),
        Key("JobExitReason", personal=True),
        Key("Job-Summary Info", personal=True),
        Key("SiteName", "SyncSite"),
        Key("LFN", personal=True),
        Key("Status", "StatusValue"),
        Key("StorageElement", "TargetSE"),
        Key("SubmissionServer", "broker", personal=True),
        Key("SubmissionTool", "tool"),
        Key("TaskID", "taskId", personal=True),
        Key("User", "CMSUser", personal=True),
        Key("VOMSRole", personal=True),
        Key("CPU", unit="%", plotted=True),
        Key("Disk Space", unit="MB", plotted=True),
        Key("MACID"),
        Key("Memory", unit="MB", plotted=True),
        Key("NetworkIN", unit="MB", plotted=True),
        Key("NetworkOUT", unit="MB", plotted=True),
        Key("Load", unit="cores", plotted=True),
        Key("WorkerNode", "WNHostName"),
        Key("Number of Events", unit="", plotted=True),
        Key("CMSSW ExitCodes", "ExeExitCode", unit=""),
        Key("Application-Summary Info", personal=True),
        # What the proposal leaves out.
        Key("CPUTime", "WrapperCPUTime", unit="s", plotted=True),
        Key("WallTime", "WrapperWCTime", unit="s"),
        Key("ReportInterval", unit="s"),
        Key("BatchSystem"),
        Key("BatchCluster"),
        Key("LocalJobID"),
        # The id that was made at submission, where this job's id is derived from it.
        Key(PARENT, personal=True),
        *(Key(name + end, unit=unit) for name, unit in SUMMARISED.items() for end in STATISTICS),
        # What ApMon's own background monitor sends.
        Key("run_time", unit="s"),
        Key("cpu_usage", unit="%", plotted=True),
        Key("rss", unit="kB", plotted=True),
        Key("virtualmem", unit="kB", plotted=True),
        Key("workdir_size", unit="MB", plotted=True),
        Key("disk_free", unit="MB", plotted=True),
    )
}

_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?")
_LABEL = re.compile(r"(?:[Vv]ersion|VERSION|Id|ID|[_ -]id)$")
_CODE = re.compile(r"(?i:codes?|status|signal|errno|(?<![a-z])rc)$")
# Beyond this a number measures nothing, and sums of such numbers overflow.
_LARGEST = 1e100


def is_name(text: str, max_bytes: int) -> bool:
    return text.isprintable() and 0 < len(text.encode()) <= max_bytes


def folded(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


_BY_SPELLING = {
    folded(name): key for key in STANDARD.values() for name in (key.name, key.cms_name) if name
}


@functools.lru_cache(maxsize=4096)
def describe(name: str) -> Key:
    """The standard key that `name` spells in either dialect, or else a key of the user's own."""
    unit = None if _LABEL.search(name) else ""
    return _BY_SPELLING.get(folded(name)) or Key(name, unit=unit, personal=True, plotted=True)


def is_code(name: str) -> bool:
    """Whether a key's numbers name something, as exit codes do, and so are no amounts."""
    return bool(_CODE.search(name))


def typed(key: Key, value: Value) -> Value | None:
    """A value as it is stored, or None for an empty one. Shell clients send numbers as text."""
    if isinstance(value, str):
        value = value.strip()
        if key.unit is None or not _NUMBER.fullmatch(value):
            return value or None
        value = float(value)
    # Written so that NaN fails it.
    if not -_LARGEST <= value <= _LARGEST:
        return None
    if not value % 1 and abs(value) < 2**53:
        value = int(value)
    return str(value) if key.unit is None else value
