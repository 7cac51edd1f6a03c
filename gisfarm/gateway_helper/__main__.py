"""The command. It reads no settings, since their owner could then point root at any folder."""

from __future__ import annotations

import argparse
import contextlib
import grp
import os
import sqlite3
import stat
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gisfarm.errors import InputError
from gisfarm.gateway_helper import handover
from gisfarm.gateway_helper.descriptions import Policy
from gisfarm.gateway_helper.folder import cause_of

_WATCH_PERIOD_SECONDS = 2


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    policy = Policy(max(0, args.description_bytes), args.keep_secrets)
    end, status = time.monotonic() + args.watch, 0
    gateways = args.gateways
    while True:
        for kind, path in gateways:
            file = handover.file_for(args.into, kind, path)
            try:
                with contextlib.closing(_open(file, args.group)) as connection:
                    handover.update(connection, kind, path, policy)
            except (OSError, InputError, *handover.DAMAGE) as error:
                place = getattr(error, "filename", None) or file
                print(f"gisfarm-gateways: {place}: {cause_of(error)}", file=sys.stderr)
                status = 1
        gateways = [one for one in gateways if one[0] == "gram"]
        if status or not gateways or time.monotonic() + _WATCH_PERIOD_SECONDS > end:
            return status
        time.sleep(_WATCH_PERIOD_SECONDS)


def _open(file: Path, group: int) -> sqlite3.Connection:
    """The group may read the file. Nobody else may write it, or swap a folder on the way to it."""
    folder = file.absolute().parent
    for path in (*reversed(folder.parents), folder, file):
        if path == folder:
            with contextlib.suppress(FileExistsError):
                folder.mkdir(0o700)
                folder.chmod(0o755)
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            is_sticky_parent = status.st_mode & stat.S_ISVTX and path in folder.parents
            is_open = status.st_mode & 0o022 and not is_sticky_parent
            if is_open or status.st_uid not in (0, os.geteuid()):
                raise InputError(f"{path} is a link, or another user may write it")
    os.close(os.open(file, os.O_CREAT | os.O_NOFOLLOW, 0o600))
    os.chown(file, -1, group)
    file.chmod(0o640)
    return sqlite3.connect(file, timeout=30, isolation_level=None)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gisfarm-gateways",
        description="Read ARC's or GRAM's files as root, and hand jobs' identities to gisfarm.",
    )
    add = parser.add_argument
    add("gateways", nargs="+", type=_gateway, metavar="TYPE:PATH", help="as in grid.gateways")
    add("--for", dest="group", required=True, type=_group, help="the group that may read them")
    add("--into", type=Path, default=handover.FOLDER, help="the folder (default: %(default)s)")
    add("--watch", type=int, default=0, metavar="SECONDS", help="follow GRAM for this long")
    text = "cut descriptions to this size (default: %(default)s)"
    add("--description-bytes", type=int, default=Policy().max_bytes, metavar="N", help=text)
    add("--keep-secrets", action="store_true", help="withhold nothing of descriptions")
    return parser


def _gateway(text: str) -> tuple[str, str]:
    kind, _, path = text.partition(":")
    if kind not in handover.GATEWAYS or not path:
        raise argparse.ArgumentTypeError(f"expected arc:FOLDER or gram:FOLDER, not '{text}'")
    return kind, path


def _group(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        raise argparse.ArgumentTypeError(f"there is no group '{name}'") from None


if __name__ == "__main__":
    sys.exit(main())
