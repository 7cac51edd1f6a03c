"""The header of stored files."""

import pytest

from gisfarm.state import (
    DamagedError,
    NewerFormatError,
    StoredFile,
    load_disposable,
    save_disposable,
)

# As release 1.0 wrote them above the body `{}`.
HEADERS = {
    "ledger": b'{"version": 1, "checksum": 2745614147}',
    "waits": b'{"version": 1, "crc32": 2745614147}',
    "grid": b"1 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
}


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_the_headers_of_release_1_0_are_read_and_checked(tmp_path, header):
    file = StoredFile(tmp_path / "file", 1)
    file.path.write_bytes(header + b"\n{}")
    assert file.read()[1] == b"{}"
    file.path.write_bytes(header + b"\n[]")
    with pytest.raises(DamagedError):
        file.read()


def test_a_newer_file_is_neither_read_nor_replaced(tmp_path):
    older, newer = (StoredFile(tmp_path / "file", version) for version in (1, 2))
    newer.write(b"body", note=5)
    for use in (older.read, lambda: older.write(b"")):
        with pytest.raises(NewerFormatError, match="format 2"):
            use()
    assert (newer.peek()["note"], newer.read()[1]) == (5, b"body")


def test_a_disposable_file_that_another_user_could_write_is_not_used(tmp_path, monkeypatch):
    file = tmp_path / "code"
    save_disposable(file, 1, b"body")
    assert load_disposable(file, 1) == b"body"
    file.chmod(0o620)
    assert load_disposable(file, 1) is None
    file.chmod(0o600)
    monkeypatch.setattr("os.geteuid", lambda: file.stat().st_uid + 1)
    assert load_disposable(file, 1) is None
