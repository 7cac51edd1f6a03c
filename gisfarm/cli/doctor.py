from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator

from gisfarm.config import Settings, load_settings
from gisfarm.cycle.checkup import check_batch_systems, check_state, check_templates
from gisfarm.errors import Finding, GisfarmError
from gisfarm.events.checkup import check_events
from gisfarm.grid.checkup import check_grid
from gisfarm.history.checkup import check_history
from gisfarm.monitor.checkup import check_monitor
from gisfarm.schemas.glue.checkup import check_glue
from gisfarm.slapd.checkup import check_directory
from gisfarm.waits.checkup import check_waits

_NAGIOS_CODES = {"ok": 0, "warning": 1, "critical": 2}
_COLOURS = {"ok": 32, "warning": 33, "critical": 31}

Check = Callable[[Settings], Iterable[Finding]]
_CHECKS: list[Check] = [
    check_state,
    check_templates,
    check_batch_systems,
    check_grid,
    check_glue,
    check_directory,
    check_history,
    check_waits,
    check_events,
    check_monitor,
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is Nagios's: 0 all is well, 1 warnings, 2 something is broken."


def run(args: argparse.Namespace) -> int:
    findings = list(_findings(args.config))
    worst = max(findings, key=lambda finding: _NAGIOS_CODES[finding.level])
    troubles = sum(finding.level != "ok" for finding in findings)
    # Nagios shows the first line alone.
    if troubles:
        more = f" (and {troubles - 1} more)" if troubles > 1 else ""
        print(f"GISFARM {worst.level.upper()} - {worst.message.splitlines()[0]}{more}")
    else:
        print(f"GISFARM OK - {len(findings)} checks passed")
    for level, message, remedy in findings:
        label = f"\x1b[{_COLOURS[level]}m{level:8}\x1b[0m" if sys.stdout.isatty() else f"{level:8}"
        print(f"{label}  {message}")
        if remedy:
            print(f"{'':8}  to mend it: {remedy}")
    return _NAGIOS_CODES[worst.level]


def _findings(config_file: str | None) -> Iterator[Finding]:
    try:
        settings = load_settings(config_file)
    except GisfarmError as error:
        yield Finding("critical", str(error), error.remedy or "correct the configuration")
        return
    source = settings.source
    yield Finding("ok", f"{source} is valid" if source else "no configuration: using the defaults")
    for check in _CHECKS:
        try:
            yield from check(settings)
        except GisfarmError as error:
            yield Finding("critical", str(error), error.remedy)
        except Exception as error:
            # A traceback would exit with 1, which Nagios takes for a mere warning.
            yield Finding("critical", f"{check.__name__} failed: {error!r}", "report the fault")
