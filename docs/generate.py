"""Writes the files that follow from the code. Run it as `python -m docs.generate`."""

import argparse
import re
import textwrap
from pathlib import Path

import shtab
from argparse_manpage.manpage import Manpage

from gisfarm import __version__
from gisfarm.cli import build_parser
from gisfarm.config.reference import commented_yaml, describe
from gisfarm.schemas.farm_schema import OBJECT_CLASSES, OID

CHECKOUT = Path(__file__).parents[1]
NOTICE = ".. Written by `python -m docs.generate`; edit {}.\n\n"

_SYNTAXES = {"opaque": "text", "time": "GeneralizedTime", "boolean": "TRUE or FALSE"}
_READERS = {"public": "", "personal": "readers only", "testable": "readers; others by equality"}
_PATHS = {
    **dict.fromkeys(("FILE", "FILE.jdl", "PATH", "TRACE"), shtab.FILE),
    "DIR": shtab.DIRECTORY,
}
_MAN_SECTIONS = """\
.SH ENVIRONMENT
.TP
GISFARM_CONFIG
The configuration file, unless \\fB\\-c\\fR names one.
.TP
GISFARM_STATE_DIR
The state folder; by default ~/.local/state/gisfarm.
.TP
GISFARM_MONITOR_TO, GISFARM_MONITOR_PASSWORD
Where \\fBrun\\fR and \\fBreport\\fR send, and the receiver's password.
.TP
GISFARM_TASK_ID, GISFARM_JOB_ID
The job that they report on, as \\fBreport \\-\\-new\\fR exports it.
.TP
GISFARM_REPORT_FILE
Set by \\fBrun\\fR: the file to which its command may append KEY=VALUE lines.
.SH FILES
~/.config/gisfarm/gisfarm.yaml, else /etc/gisfarm/gisfarm.yaml. Neither need exist.
.SH EXIT STATUS
0 done; 1 failed; 2 wrong usage or configuration; 3 published, but a jobmanager is stale or
degraded. \\fBdoctor\\fR uses the codes of Nagios, and \\fBrun\\fR passes on its command's.
"""


def heading(text, line):
    return f"{text}\n{line * len(text)}\n\n"


def table(header, rows):
    lines = [".. list-table::", "   :header-rows: 1", ""]
    for row in (header, *rows):
        for column, cell in enumerate(row):
            mark = "     - " if column else "   * - "
            wrapped = textwrap.wrap(cell, 92, break_long_words=False, break_on_hyphens=False)
            lines.append((mark + "\n       ".join(wrapped)).rstrip())
    return "\n".join(lines) + "\n\n"


def prose(text):
    """Plain text as reStructuredText: backticks become literals, and nothing else is markup."""
    parts = text.split("`")
    return "".join(
        f"``{part}``" if position % 2 else re.sub(r"([*|\\]|_\b)", r"\\\1", part)
        for position, part in enumerate(parts)
    )


def settings_sections(settings, path=""):
    def row(one):
        example = f" Example: ``{one.example}``" if one.example else ""
        default = f"``{one.default}``" if one.default else ""
        return f"``{one.name}``", prose(one.kind), default, prose(one.help) + example

    if rows := [row(one) for one in settings if one.shape == "value"]:
        yield table(("Key", "Kind", "Default", "Meaning"), rows)
    for one in settings:
        if one.shape != "value":
            name = path + one.name + {"list": "[]", "mapping": ".NAME"}.get(one.shape, "")
            yield f"{heading(name, '-')}{textwrap.fill(prose(one.help), 100)}\n\n"
            yield from settings_sections(one.children, f"{name}.")


def settings_page():
    introduction = (
        "Every key of the `configuration <configuration.rst>`_. ``[]`` marks a list of sections,\n"
        "and ``NAME`` a mapping of them.\n\n"
    )
    page = NOTICE.format("gisfarm/config/") + heading("Settings", "=") + introduction
    return (page + "".join(settings_sections(describe()))).rstrip() + "\n"


def attributes_page():
    page = NOTICE.format("gisfarm/schemas/farm_schema.py") + heading("Attributes", "=")
    page += (
        "The classes of the `farm schema <schema.rst>`_. The first attribute of each names its\n"
        f"entries. OIDs are below ``{OID}``.\n\n"
    )
    for kind in OBJECT_CLASSES:
        rows = [
            (
                f"``{one.name}``",
                _SYNTAXES.get(one.syntax, one.syntax) + (", many" if one.multiple else ""),
                one.meaning,
                _READERS[one.privacy],
            )
            for one in (kind.naming, *kind.optional)
        ]
        page += f"{heading(kind.name, '-')}{kind.meaning}.\n\n"
        page += table(("Attribute", "Syntax", "Meaning", "Shown to"), rows)
    return page.rstrip() + "\n"


def parsers_below(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield command
                yield from parsers_below(command)


def completion(shell):
    parser = build_parser()
    for command in (parser, *parsers_below(parser)):
        for action in command._actions:
            if action.metavar in _PATHS:
                action.complete = _PATHS[action.metavar]
    return shtab.complete(parser, shell)


def man_page():
    parser = build_parser()
    for command in parsers_below(parser):
        command.description = None  # It repeats the summary under the heading.
    parser.man_short_description = "publish a Slurm, PBS or LSF farm in an LDAP directory"
    body = str(Manpage(parser, format="single-commands-section")).partition("\n")[2]
    title = f'.TH GISFARM 1 "" "gisfarm {__version__}" "User Commands"'
    # Hyphenation and justification would break up flags and their values.
    return f"{title}\n.nh\n.ad l\n{body}{_MAN_SECTIONS}"


def exact_files():
    """The files whose text depends on nothing but this project."""
    return {
        "docs/settings.rst": settings_page(),
        "docs/attributes.rst": attributes_page(),
        "etc/gisfarm.yaml": commented_yaml({"version": 1}),
    }


def parser_files():
    """The files whose layout also depends on the versions of Python and of the generators."""
    return {
        "docs/gisfarm.1": man_page(),
        "etc/completion/gisfarm": completion("bash"),
        "etc/completion/_gisfarm": completion("zsh"),
    }


if __name__ == "__main__":
    for name, text in {**exact_files(), **parser_files()}.items():
        (CHECKOUT / name).parent.mkdir(exist_ok=True)
        (CHECKOUT / name).write_text(text, encoding="utf-8")
