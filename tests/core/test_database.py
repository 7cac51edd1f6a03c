import zlib

import pytest

from gisfarm.database import Format
from gisfarm.errors import StateError
from gisfarm.events import outbox, pending
from gisfarm.history import database as history
from gisfarm.monitor import database as reports

# For each kind of file, a checksum of every released version's step. Add; never change.
RELEASED = [
    (history.FORMAT, [0x8A05FEB, 0xAC961189, 0x1A042B8, 0x3F3D80C, 0xE658AADA]),
    (pending._FORMAT, [0xEFD78E23, 0x7F424BB4]),
    (outbox._FORMAT, [0xF26853E0]),
    (reports._FORMAT, [0x90F05175, 0x9179C801]),
]


@pytest.mark.parametrize(("kind", "checksums"), RELEASED, ids=[k.contents for k, _ in RELEASED])
def test_users_files_were_made_by_these_steps_so_they_never_change(kind, checksums):
    assert [
        zlib.crc32(" ".join(" ".join(step).split()).encode()) for step in kind.migrations
    ] == checksums


def test_an_older_file_can_be_left_as_it_is(tmp_path):
    path, steps = tmp_path / "file", [["CREATE TABLE a (x)"], ["CREATE TABLE b (x)"]]
    with Format("list", b"TEST", steps[:1], "").open(path):
        pass
    before = path.read_bytes()
    with (
        pytest.raises(StateError, match="not been upgraded"),
        Format("list", b"TEST", steps, "").open(path, upgrade=False),
    ):
        pass
    assert path.read_bytes() == before
