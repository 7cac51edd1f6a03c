"""`gisfarm history`. Each action is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse

from gisfarm.cli import warn
from gisfarm.cli.history import changes, export, imports, summary, usage
from gisfarm.config import load_settings
from gisfarm.directory.choice import belongs_to_another_user

ACTIONS = {
    "import": (imports, "merge logs and archives into the history"),
    "export": (export, "write finished jobs in another tool's format"),
    "summary": (summary, "count jobs, core-hours and waits"),
    "usage": (usage, "tell how full the farm was, by day, queue, VO or user"),
    "changes": (changes, "list what changed among nodes, queues, limits and reservations"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, (module, text) in ACTIONS.items():
        action = actions.add_parser(name, help=text, description=f"{text.capitalize()}.")
        action.set_defaults(action=module.run)
        module.add_arguments(action)


def run(args: argparse.Namespace) -> int:
    settings = load_settings(args.config)
    if belongs_to_another_user(settings):
        warn("another user runs this site's directory; for its history, run this as that user")
    exit_code: int = args.action(args, settings)
    return exit_code
