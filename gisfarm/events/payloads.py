"""An event as it is sent: its topic, its payload (JSON or a printed dict) and the facts in it."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple, Optional, get_args
from urllib.parse import unquote

from gisfarm.config.settings import Settings
from gisfarm.model.windows import time_zone
from gisfarm.textfiles import decode

Kind = Literal["jobs_runjob", "jobs_exc_begin", "jobs_exc_end"]
KINDS: tuple[Kind, ...] = get_args(Kind)
RUNJOB, BEGIN, END = KINDS

DEFAULT_TOPICS = tuple(f"org/+/cluster/+/{kind}" for kind in KINDS)
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"

_CLUSTER = re.compile(r"(?:^|/)(?:org/([^/]*)/)?cluster/([^/]+)/", re.IGNORECASE)

MAX_PAYLOAD_SIZE = 4_000_000

_WORDS = {"None": "null", "True": "true", "False": "false"}
# A comma goes if nothing follows it, or only the dots that shorten the format's own example.
# An unclosed text is a token too, or each quote in it would start another search for its end.
_PYTHON_TOKEN = re.compile(
    r"""(?P<prefix>[ub]?)(?P<quote>['"])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*)(?P<end>(?P=quote)?)
      | (?P<word>None|True|False)
      | (?<=\d)L
      | ,(?:\s*\.\.\.)?(?=\s*[]}])""",
    re.VERBOSE | re.DOTALL,
)

_UNSET = (None, "", "None")
_LARGEST_NUMBER = 10**15
_YEAR_9000 = 221_845_392_000
_CORE = re.compile(r"[0-9]{1,6}(?:\.0)?")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T]+(\d\d:\d\d:\d\d)(?:\.\d+)? ?(Z|[+-]\d\d:\d\d)?")
# The keys that tell a bare payload's kind, in the order to try them.
_TELLING_KEYS = (
    (END, {"end_time"}),
    (BEGIN, {"start_time"}),
    (RUNJOB, {"backup_qtime", "ctime", "qtime", "queue"}),
)


def topic_of(org: str, cluster: str, kind: Kind) -> str:
    return f"org/{_level(org)}/cluster/{_level(cluster)}/{kind}"


def kind_in(topic: str) -> Kind | None:
    last = topic.strip().rstrip("/").rpartition("/")[2].lower()
    return next((kind for kind in KINDS if kind == last), None)


def cluster_in(topic: str) -> str | None:
    named = _CLUSTER.search(topic)
    return unquote(named[2]) if named else None


def org_in(topic: str) -> str:
    named = _CLUSTER.search(topic)
    return unquote(named[1] or "") if named else ""


def zone_of(settings: Settings) -> tzinfo | None:
    """None is this machine's zone."""
    zones = {one.timezone for one in settings.jobmanagers}
    name = settings.events.timezone or (zones.pop() if len(zones) == 1 else None)
    return time_zone(name) if name else None


def _level(name: str) -> str:
    return re.sub(r"[/+#%\x00-\x20]", lambda found: f"%{ord(found[0]):02X}", name)


def decode_payload(payload: str | bytes | bytearray) -> dict[str, Any]:
    """Raises ValueError, whose text quotes nothing: a payload may hold secrets."""
    if len(payload) > MAX_PAYLOAD_SIZE:
        raise ValueError(f"the payload is larger than the limit of {MAX_PAYLOAD_SIZE:,} bytes")
    text = payload if isinstance(payload, str) else decode(bytes(payload))
    text = text.strip("\ufeff\0 \t\r\n")
    try:
        try:
            value = json.loads(text)
        except ValueError:
            value = json.loads(_PYTHON_TOKEN.sub(_as_json, text))
    except RecursionError:
        raise ValueError("the payload is nested too deeply") from None
    except ValueError:
        cause = "is cut off" if text[:1] == "{" and text[-1:] != "}" else "cannot be read"
        raise ValueError(f"the payload {cause}: expected a JSON object or a Python dict") from None
    if not isinstance(value, dict):
        raise ValueError("expected one object as the payload")
    return value


def _as_json(token: re.Match[str]) -> str:
    if not token["quote"]:
        return _WORDS.get(token["word"], "")
    if not token["end"]:
        raise ValueError("a text is not closed")
    text = token["text"]
    if "\\" in text:
        # The examples that describe the format are Markdown, and write `job\_id`.
        plain = re.sub(r"\\.", lambda pair: "_" if pair[0] == r"\_" else pair[0], text)
        text = plain.encode("latin-1", "backslashreplace").decode("unicode_escape")
        if token["prefix"] != "u" and plain.isascii():
            # Python 2 prints the bytes of UTF-8.
            with contextlib.suppress(UnicodeError):
                text = text.encode("latin-1").decode()
    return json.dumps(text)


class Facts(NamedTuple):
    """What one event states. These are stored in order: a new field goes last, with a default."""

    kind: Kind
    local_id: str
    # Of the dispatch, the begin or the end.
    time: int
    # Differs from `time` in the hour that comes twice when summer time ends.
    later_time: int
    # How many hosts the job has.
    host_count: int
    user: Optional[str] = None
    name: Optional[str] = None

    node: Optional[str] = None
    cores: Sequence[int] = ()
    wall_seconds: Optional[int] = None
    cpu_seconds: Optional[int] = None
    used_memory_mb: Optional[int] = None

    hosts: Sequence[str] = ()
    submit_time: Optional[int] = None
    queue: Optional[str] = None
    project: Optional[str] = None
    cpus: Optional[int] = None
    gpus: Optional[int] = None
    time_limit_seconds: Optional[int] = None
    requested_memory_mb: Optional[int] = None
    environment: Optional[str] = None


def parse_event(
    payload: Mapping[str, Any], kind: Kind | None, zone: tzinfo | None, keep_environment: bool
) -> Facts:
    """Without a `kind`, the payload's keys tell it. Raises ValueError."""
    fields = _Fields(payload, zone)
    local_id = fields.required("job_id")
    kind = kind or fields.kind()
    chunks = fields.names("vnode_list")
    # A host has a vnode for each chunk, or several such as `n1[0]` and `n1[1]`.
    vnode_hosts = list(dict.fromkeys(vnode.partition("[")[0] for vnode in chunks))
    hosts = max(list(dict.fromkeys(fields.names("node_list"))), vnode_hosts, key=len)
    user, name = fields.text("job_owner"), fields.text("job_name")

    if kind == RUNJOB:
        submit_time = fields.instants("ctime")[0]
        time, later_time = fields.instants("backup_qtime")
        project = fields.text("account_name") or fields.text("project")
        gpus = fields.count("ngpus")
        return Facts(
            *(kind, local_id, time or submit_time, later_time, len(hosts), user, name),
            hosts=hosts,
            submit_time=submit_time or None,
            queue=fields.text("queue"),
            project=None if project == "_pbs_project_default" else project,
            cpus=fields.count("req_cpus") or None,
            # The figure is that of the first chunk, and the others may differ.
            gpus=gpus if len(chunks) <= 1 else None,
            time_limit_seconds=fields.count("req_time") or None,
            requested_memory_mb=fields.count("req_mem") or None,
            environment=fields.environment() if keep_environment else None,
        )

    key = "start_time" if kind == BEGIN else "end_time"
    time, later_time = fields.instants(key)
    if not time:
        raise ValueError(f"there is no {key}")
    return Facts(
        *(kind, local_id, time, later_time, len(hosts), user, name),
        node=_as_listed(fields.required("node_id"), hosts),
        cores=fields.cores(),
        wall_seconds=fields.count("real_walltime"),
        cpu_seconds=fields.count("cputime"),
        used_memory_mb=fields.count("used_mem"),
    )


def _as_listed(node: str, hosts: list[str]) -> str:
    """A host as the batch system spells it, though it may call itself by its full name."""
    if node in hosts:
        return node
    label = node.partition(".")[0].lower()
    alike = [host for host in hosts if host.partition(".")[0].lower() == label]
    return alike[0] if len(alike) == 1 else node


class _Fields:
    def __init__(self, payload: Mapping[str, Any], zone: tzinfo | None) -> None:
        self._zone = zone
        self._values = {
            str(key).strip().lower(): value for key, value in payload.items() if value not in _UNSET
        }

    def kind(self) -> Kind:
        for kind, keys in _TELLING_KEYS:
            if not keys.isdisjoint(self._values):
                return kind
        raise ValueError("there is no backup_qtime, start_time or end_time to tell the event by")

    def text(self, key: str) -> str | None:
        if (value := self._values.get(key)) is None:
            return None
        if not isinstance(value, (str, int)):
            raise self._bad(key, "a text")
        # JSON can hold half a character, and SQLite cannot.
        return str(value).encode("utf-8", "replace").decode()

    def required(self, key: str) -> str:
        if not (text := (self.text(key) or "").strip()):
            raise ValueError(f"there is no {key}")
        if not text.isprintable():
            raise self._bad(key, "a name on one line")
        return text

    def count(self, key: str) -> int | None:
        """None also for -1, which means unset."""
        if (value := self._values.get(key)) is None:
            return None
        try:
            if abs(number := float(value)) < _LARGEST_NUMBER:
                return round(number) if number >= 0 else None
        except (TypeError, ValueError, OverflowError):
            pass
        raise self._bad(key, "a number")

    def instants(self, key: str) -> tuple[int, int]:
        """The earlier and the later reading of a time, or zeros if it is unset."""
        try:
            if parts := _TIME.fullmatch(str(self._values.get(key)).strip()):
                offset = (parts[3] or "").replace("Z", "+00:00")
                moment = datetime.fromisoformat(f"{parts[1]}T{parts[2]}{offset}")
                moment = moment.replace(tzinfo=moment.tzinfo or self._zone)
                first, second = int(moment.timestamp()), int(moment.replace(fold=1).timestamp())
            else:
                first = second = self.count(key) or 0
            if 0 <= first < _YEAR_9000:
                return first, max(first, second)
        except (ValueError, OverflowError):
            pass
        raise self._bad(key, "a time such as 2017-08-15 12:03:20, or seconds since 1970")

    def names(self, key: str) -> list[str]:
        names = self._values.get(key, ())
        if not isinstance(names, (list, tuple)) or not all(
            name is None or (isinstance(name, str) and name.isprintable()) for name in names
        ):
            raise self._bad(key, "a list of names")
        return [name.strip() for name in names if name and name.strip() not in _UNSET]

    def cores(self) -> list[int]:
        cores = self._values.get("job_cores", ())
        if not isinstance(cores, (list, tuple)) or not all(
            _CORE.fullmatch(str(core)) for core in cores
        ):
            raise self._bad("job_cores", "a list of processor numbers")
        return sorted({int(float(core)) for core in cores})

    def environment(self) -> str | None:
        variables = self._values.get("variable_list")
        if not variables or not isinstance(variables, dict):
            return None
        return json.dumps(variables, sort_keys=True, default=str)

    def _bad(self, key: str, expected: str) -> ValueError:
        return ValueError(f"{key} is {self._values[key]!r:.40}, but must be {expected}")
