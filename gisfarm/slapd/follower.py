"""The process that keeps an index's copies up to date. It lives as long as the index's slapd.

It writes to the index as an ordinary client. slapd's own syncrepl is not used. It takes a change
only if its time is later than the last one's, and it runs inside the server, which a site's odd
change can abort. And a slapd thread can read only about 27 databases, so many sites need back-relay
in front of one store, where syncrepl keeps some 300 bytes of every change for good.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from gisfarm.directory.client import BATCH_CHANGES, Client, client_for
from gisfarm.directory.feed import Batch, feed
from gisfarm.directory.instance import SOCKET_NAME, Instance
from gisfarm.directory.subschema import Subschema, read_subschema
from gisfarm.directory.target import Target
from gisfarm.errors import GisfarmError
from gisfarm.ldif import Change
from gisfarm.slapd.index import Branch, Copy, branches_of, replica_from_json, source_target

_ANSWER_SECONDS = 20
# Seconds between attempts: short after a restart, then patient.
_PAUSES = (*[1] * 10, 5)
# Everything is compared anew this often, which mends an edit by hand or a change that was missed.
_COMPARE_SECONDS = 3600
_COMPARE_AFTER_REFUSAL_SECONDS = 60
_ALREADY_EXISTS = 68
# slapd writes one change at a time anyway.
_INDEX_USERS = threading.Semaphore(4)


class Follower:
    """Follows one branch of one site."""

    def __init__(self, source: Target, branch: Branch, index: Client, subschema: Subschema) -> None:
        self._source, self._branch, self._index, self._subschema = source, branch, index, subschema
        self._copy: Copy | None = None
        self._compare_at = 0.0
        self._failures = 0
        self._logged: set[str] = set()

    def run(self) -> None:
        while True:
            try:
                self._follow()
            except Exception as error:
                # Whatever a site sends, it costs no more than this attempt.
                self._log(str(error) if isinstance(error, GisfarmError) else repr(error))
            time.sleep(_PAUSES[min(self._failures, len(_PAUSES) - 1)])
            self._failures += 1

    def _follow(self) -> None:
        """Compare all entries, then take each change, until it is time to compare again."""
        if not self._copy or time.monotonic() > self._compare_at:
            with _INDEX_USERS:
                self._copy = Copy(self._branch, self._subschema, self._index)
            self._compare_at = time.monotonic() + _COMPARE_SECONDS
        copy, is_complete = self._copy, False
        # By entryUUID, the DN of each entry that the site has sent.
        present: dict[bytes, str] = {}
        base, filter, _ = self._branch
        with contextlib.closing(feed(self._source, base, filter)) as batches:
            for batch in batches:
                # Until the changes are made, the copy is ahead of the index.
                self._copy = None
                was_renamed = self._has_rename(batch, copy, present)
                self._write(list(self._changes(batch, copy, present)))
                self._copy = copy
                if is_complete:
                    self._failures = 0
                is_complete |= batch.completes
                # A renamed entry takes its children along, and the site tells nothing of them.
                if is_complete and (was_renamed or time.monotonic() > self._compare_at):
                    self._logged.clear()
                    return

    def _has_rename(self, batch: Batch, copy: Copy, present: dict[bytes, str]) -> bool:
        return any(
            present[uuid] != copy.own_dn(entry.dn)
            for entry, uuid, _ in batch.updates
            if uuid in present
        )

    def _changes(self, batch: Batch, copy: Copy, present: dict[bytes, str]) -> Iterator[Change]:
        for entry, uuid, is_deleted in batch.updates:
            if not (dn := copy.own_dn(entry.dn)):
                self._log("the site sent an entry from outside this branch, which is ignored")
            elif is_deleted:
                present.pop(uuid, None)
                yield from copy.remove(dn)
            else:
                changes = copy.put(dn, entry.attributes)
                present[uuid or dn.encode()] = dn
                if dn == self._branch.base and changes and changes[0].kind == "add":
                    yield from (Change("add", *parent) for parent in self._branch.parents)
                yield from changes
        if batch.completes:
            yield from copy.keep_only(present.values())

    def _write(self, changes: list[Change]) -> None:
        parents = [parent.dn for parent in self._branch.parents]
        for start in range(0, len(changes), BATCH_CHANGES):
            with _INDEX_USERS:
                refusals = self._index.write(changes[start : start + BATCH_CHANGES])
            for dn, code, message in refusals:
                if not (code == _ALREADY_EXISTS and dn in parents):
                    self._log(f"the index refused {dn[:200]!r}: {message} (LDAP error {code})")
                    soon = time.monotonic() + _COMPARE_AFTER_REFUSAL_SECONDS
                    self._compare_at = min(self._compare_at, soon)
                    break

    def _log(self, problem: str) -> None:
        """Once, and only a few, so that a site that is down or odd cannot fill the disk."""
        if problem not in self._logged and len(self._logged) < 10:
            self._logged.add(problem)
            print(f"{time.strftime('%F %T')} {self._branch.base}: {problem}", file=sys.stderr)


def main(state_path: str, slapd_pid: str) -> None:
    # This path leads to that slapd alone, never to one that was started later.
    folder = Path(f"/proc/{slapd_pid}/cwd")
    index = client_for(
        Target(f"ldapi://{quote(str(folder / SOCKET_NAME), safe='')}", is_private=True)
    )
    launch = Instance(Path(state_path)).last_launch()
    subschema: Subschema = {}
    while not subschema and os.path.exists(folder):  # noqa: PTH110
        try:
            subschema = read_subschema(index)
        except GisfarmError:
            time.sleep(0.1)
    # A thousand threads of the usual size would need 8 GB of address space.
    threading.stack_size(1024 * 1024)
    for replica in map(replica_from_json, launch.replicas if launch else ()):
        for branch in branches_of(replica):
            follower = Follower(source_target(replica, _ANSWER_SECONDS), branch, index, subschema)
            threading.Thread(target=follower.run, daemon=True).start()
    while os.path.exists(folder):  # noqa: PTH110
        time.sleep(0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
