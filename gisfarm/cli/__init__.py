"""The command line. Each command is a module with `add_arguments` and `run`, loaded when called."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Collection, Sequence

from gisfarm import __version__
from gisfarm.attributes import LISTED_KINDS
from gisfarm.errors import EXIT_FAILED, GisfarmError
from gisfarm.formats import shown

EXIT_INTERRUPTED = 130
_CONFIG_FLAGS = ("-c", "--config")

COMMANDS = {
    "publish": "collect the farm and bring the directory up to date (one cron run)",
    "ldif": "collect the farm and print it as LDIF",
    "directory": "start, stop or inspect the private LDAP server",
    "queues": "list the queues in the directory",
    "jobs": "list the jobs in the directory",
    "nodes": "list the nodes in the directory: which are down, why and since when",
    "reservations": "list reservations and coming maintenance",
    **{name: f"list the {name} in the directory" for name in LISTED_KINDS},
    "usage": "tell who uses the farm now: CPUs and GPUs by VO or user",
    "match": "rank the queues for a job",
    "init": "write a commented configuration file",
    "doctor": "check the whole installation, and say how to mend it",
    "capture": "record the batch system's answers, for --replay or a bug report",
    "history": "finished jobs, how full the farm was, and what has changed",
    "waits": "score the wait estimates",
    "events": "assemble job lifecycle events into the history",
    "run": "run a command and report on it from inside the job",
    "report": "send one report about a job",
    "serve": "serve the dashboard, the metrics and the receiver of job reports",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. This is the one place where an error becomes a message and an exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parse(words)
    try:
        exit_code: int = args.run(args)
        sys.stdout.flush()
    except GisfarmError as error:
        print_error(error)
        return error.exit_code
    except BrokenPipeError:
        _discard_output()
        return EXIT_FAILED
    except OSError as error:
        _discard_output()
        print_error(
            GisfarmError(f"{error.filename or 'input or output'}: {error.strerror or error}")
        )
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return exit_code


def build_parser(
    loaded: Collection[str] = COMMANDS, *, names_others: bool = True
) -> argparse.ArgumentParser:
    """The parser, with the arguments of the commands in `loaded`."""
    parser = argparse.ArgumentParser(
        prog="gisfarm", description="Publish a batch farm in an LDAP directory."
    )
    parser.add_argument("--version", action="version", version=f"gisfarm {__version__}")
    parser.add_argument(*_CONFIG_FLAGS, metavar="FILE", help="the configuration file")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS if names_others else loaded:
        summary = COMMANDS[name]
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if name in loaded:
            module = importlib.import_module(
                f"gisfarm.cli.{'_listing' if name in LISTED_KINDS else name}"
            )
            module.add_arguments(command)
            command.set_defaults(run=module.run, listed=name)
    return parser


def prepare_process() -> None:
    # A run is short, and the collector would scan its 100,000 jobs again and again.
    gc.disable()
    # Python collects once more at exit, even when disabled, but skips frozen objects.
    atexit.register(gc.freeze)
    # A thread that feeds or reads a command must not wait 5 ms for each turn.
    sys.setswitchinterval(0.0005)
    # Unwind, so that batch commands, which have sessions of their own, are not left running.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def warn(message: str) -> None:
    print(f"gisfarm: {shown(message)}", file=sys.stderr)


def print_error(error: GisfarmError) -> None:
    print(f"gisfarm: {error}", file=sys.stderr)
    if error.remedy:
        print(f"  to mend it: {error.remedy}", file=sys.stderr)


def _parse(words: list[str]) -> argparse.Namespace:
    # Importing the command makes many objects and no garbage.
    gc.disable()
    try:
        command = _command_in(words)
        # Only what stands before the command can ask for help on the others, or mistype one.
        before = words[: words.index(command[0])] if command else words
        is_plain = command and (not before or (len(before) == 2 and before[0] in _CONFIG_FLAGS))
        return build_parser(command, names_others=not is_plain).parse_args(words)
    finally:
        gc.enable()


def _command_in(words: list[str]) -> list[str]:
    """The first word that names a command and is not the value of --config."""
    pairs = zip(["", *words], words)
    return [word for before, word in pairs if word in COMMANDS and before not in _CONFIG_FLAGS][:1]


def _discard_output() -> None:
    """Keep the interpreter from complaining again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
