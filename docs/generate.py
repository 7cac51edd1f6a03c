"""Writes the man page, the completion and the example configuration: `python -m docs.generate`."""

import argparse
from pathlib import Path

import shtab
from argparse_manpage.manpage import Manpage

from gisfarm import __version__
from gisfarm.cli import build_parser
from gisfarm.config.reference import commented_yaml
from gisfarm.gateway_helper.__main__ import _parser as gateways_parser

CHECKOUT = Path(__file__).parents[1]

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
    return as_man_page(parser, "publish a batch farm in an LDAP directory") + _MAN_SECTIONS


def as_man_page(parser, summary):
    parser.man_short_description = summary
    body = str(Manpage(parser, format="single-commands-section")).partition("\n")[2]
    title = f'.TH {parser.prog.upper()} 1 "" "gisfarm {__version__}" "User Commands"'
    # Hyphenation and justification would break up flags and their values.
    return f"{title}\n.nh\n.ad l\n{body}"


def exact_files():
    """The files whose text depends on nothing but this project."""
    return {
        "etc/gisfarm.yaml": commented_yaml({"version": 1}),
    }


def parser_files():
    """The files whose layout also depends on the versions of Python and of the generators."""
    return {
        "docs/gisfarm.1": man_page(),
        "docs/gisfarm-gateways.1": as_man_page(
            gateways_parser(), "hand over grid jobs' identities"
        ),
        "etc/completion/gisfarm": completion("bash"),
        "etc/completion/_gisfarm": completion("zsh"),
    }


if __name__ == "__main__":
    for name, text in {**exact_files(), **parser_files()}.items():
        (CHECKOUT / name).parent.mkdir(exist_ok=True)
        (CHECKOUT / name).write_text(text, encoding="utf-8")
