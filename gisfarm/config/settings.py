"""The top level of the configuration, and where its file is found."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, Literal, Optional

from gisfarm import __version__
from gisfarm.config.directory import DirectorySettings
from gisfarm.config.downtimes import DowntimeSettings
from gisfarm.config.events import EventSettings
from gisfarm.config.glue import GlueSettings
from gisfarm.config.grid import GridSettings
from gisfarm.config.history import HistorySettings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.ldap import LdapSettings
from gisfarm.config.monitor import MonitorSettings
from gisfarm.config.values import Name, PositiveDuration, setting
from gisfarm.config.web import WebSettings
from gisfarm.config.yaml_reader import parsed, read_section
from gisfarm.errors import ConfigError, StateError
from gisfarm.frozen import frozen, replace
from gisfarm.state import load_disposable, save_disposable
from gisfarm.textfiles import read_text

MAX_FILE_BYTES = 1024 * 1024
SYSTEM_FILE = Path("/etc/gisfarm/gisfarm.yaml")
_PARSED_FILE = "compiled/settings"
SchemaName = Literal["farm", "glue2", "glue1"]


@frozen
class Settings:
    version: Literal["1"] = setting("1", "The version of this file's format.")
    site: Optional[Name] = setting(
        None, "The site's name in the directory. By default the host's name.", example="INFN-PADOVA"
    )
    host: Optional[Name] = setting(
        None, "The front end's name. By default this machine's.", example="ce.example.org"
    )
    state_dir: Optional[Path] = setting(
        None,
        "Where the last good data, the history and the private directory are kept. "
        "$GISFARM_STATE_DIR overrides it. By default ~/.local/state/gisfarm.",
        example="/var/lib/gisfarm",
    )
    validity: PositiveDuration = setting(
        600, "How long collected data may be trusted. Allow for a few cron periods."
    )
    schemas: tuple[SchemaName, ...] = setting(("farm",), "The trees to publish.")
    templates: Optional[Path] = setting(
        None,
        "A folder of templates that replace the bundled ones.",
        example="/etc/gisfarm/templates",
    )
    personal_data: bool = setting(
        True,
        "False leaves owners, subjects, job names and descriptions out of all LDIF and events.",
    )
    jobmanagers: tuple[JobManagerSettings, ...] = setting(
        (), "The batch systems to publish. By default the one whose commands answer."
    )
    ldap: LdapSettings = setting(LdapSettings, "The server to publish to and to read.")
    directory: DirectorySettings = setting(DirectorySettings, "The private directory.")
    grid: GridSettings = setting(GridSettings, "Who may run, and whose job it is.")
    glue: GlueSettings = setting(GlueSettings, "The GLUE 2.0 and GLUE 1.3 trees.")
    history: HistorySettings = setting(HistorySettings, "Finished jobs.")
    events: EventSettings = setting(EventSettings, "Job lifecycle events over MQTT.")
    monitor: MonitorSettings = setting(MonitorSettings, "Reports from inside jobs.")
    web: WebSettings = setting(WebSettings, "The dashboard and the metrics.")
    # The file that these settings came from.
    source: Optional[Path] = None
    downtimes: tuple[DowntimeSettings, ...] = setting(
        (), "Maintenance that the batch system does not know of."
    )

    def __post_init__(self) -> None:
        names = [one.name or f"jobmanager-{one.provider}" for one in self.jobmanagers]
        if len(names) > 1 and not all(one.provider for one in self.jobmanagers):
            raise ValueError("jobmanagers: each of several needs a 'provider'")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"jobmanagers: two are called {repeated[0]}; give each a 'name'")

    def jobmanager_named(self, name: str) -> JobManagerSettings:
        """One with neither a name nor a provider is the only one, whatever it has been called."""
        for one in self.jobmanagers:
            if (one.name or (one.provider and f"jobmanager-{one.provider}")) in (None, name):
                return one
        return JobManagerSettings()

    @property
    def host_name(self) -> str:
        # No look-up: a slow or flapping resolver must neither stall a run nor rename its entries.
        return self.host or os.uname().nodename

    @property
    def site_name(self) -> str:
        return self.site or self.host_name

    @property
    def state_path(self) -> Path:
        if override := os.environ.get("GISFARM_STATE_DIR"):
            return Path(override).absolute()
        return self.state_dir or Path.home() / ".local/state/gisfarm"


def user_file() -> Path:
    return Path.home() / ".config/gisfarm/gisfarm.yaml"


def load_settings(path: "str | os.PathLike[str] | None" = None) -> Settings:
    """Read `path`, $GISFARM_CONFIG, the user's file or the system's; with none, the defaults."""
    file = _find(path or os.environ.get("GISFARM_CONFIG"))
    if file is None:
        return Settings()
    text = read_text(file, MAX_FILE_BYTES, ConfigError)
    rows = None
    # The file itself may name the state folder. A wrong guess at it only costs time.
    named = re.search(r"(?m)^state_dir: *['\"]?(/[^\s'\"\0]*)", text)
    with contextlib.suppress(RuntimeError):
        rows = _kept_rows(Settings(state_dir=Path(named[1]) if named else None), text)
    return replace(read_section(Settings, text, file, rows), source=file.absolute())


def keep_parsed(settings: Settings) -> None:
    """Spare later runs the import of PyYAML, a twelfth of a small one, while the file stays."""
    # A pipe cannot be read twice.
    if settings.source and settings.source.is_file():
        with contextlib.suppress(ConfigError, StateError):
            text = read_text(settings.source, MAX_FILE_BYTES, ConfigError)
            if _kept_rows(settings, text) is None:
                body = json.dumps([text, parsed(text, settings.source)]).encode()
                save_disposable(settings.state_path / _PARSED_FILE, __version__, body)


def _kept_rows(settings: Settings, text: str) -> Optional[list[Any]]:
    body = load_disposable(settings.state_path / _PARSED_FILE, __version__)
    kept_text, rows = json.loads(body) if body else (None, None)
    return rows if kept_text == text else None


def _find(named: "str | os.PathLike[str] | None") -> Optional[Path]:
    if named:
        return Path(named)
    # os.path.exists, unlike Path.exists, takes a home folder that we may not enter as a no.
    if os.path.exists(user_file()):  # noqa: PTH110
        return user_file()
    # The site's settings must not give way to the defaults because their folder is closed to us.
    folder = SYSTEM_FILE.parent
    is_closed = folder.is_dir() and not os.access(folder, os.X_OK)
    return SYSTEM_FILE if is_closed or SYSTEM_FILE.exists() else None
