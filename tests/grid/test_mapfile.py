import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.grid import files, mapfile
from gisfarm.grid.mapfile import parse_mapfile

CLEAN = '# users\n"/O=Grid/CN=José Müller" ann\n"/O=Grid/CN=Bob" bob,.atlas\n'


@pytest.mark.parametrize(
    ("line", "subject", "users"),
    [
        ('"/O=Grid/CN=Ann Lee" ann', "/O=Grid/CN=Ann Lee", ("ann",)),
        ("/O=Grid/CN=ann\tann", "/O=Grid/CN=ann", ("ann",)),
        (r"/CN=Ann\ Lee ann", "/CN=Ann Lee", ("ann",)),
        ('  "/CN=A"   ann, bob ,.cms  # since May', "/CN=A", ("ann", "bob", ".cms")),
        (r'"/CN=A \"B\" C\\D #1" ann', '/CN=A "B" C\\D #1', ("ann",)),
        (r'"/CN=Jos\xC3\xA9" ann', "/CN=José", ("ann",)),
        (r'"/CN=Jos\xe9" ann', "/CN=José", ("ann",)),
        ('"/O=Grid/CN=*.example.org" ann', "/O=Grid/CN=*.example.org", ("ann",)),
        ('"CN=A,O=Grid" ann@example.org', "CN=A,O=Grid", ("ann@example.org",)),
    ],
)
def test_good_line(line, subject, users):
    assert parse_mapfile(line) == (({subject: users}, {}), [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('"/CN=Ann ann', "not closed"),
        ('/CN=Ann" ann', "misplaced"),
        ('"/CN=Ann"', "no local user"),
        ("/CN=Ann Lee ann", "double quotes around"),
        ("'/CN=Ann' ann", "plain double quotes"),
        ("“/CN=Ann” ann", "plain double quotes"),
        ('"" ann', "empty"),
        ('"*" ann', "pattern"),
        ('"/DC=org/OU=Robots/*" ann', "pattern"),
        ('"/DC=org/OU=*/CN=Ann" ann', "pattern"),
        ("/DC=org/CN=Robot* ann", "pattern"),
        ('"/*/Role=pilot" ann', "pattern"),
        ("Grid users", "expected a subject"),
        (r'"/CN=A\x0Adn: x" ann', "control character"),
        pytest.param(f'"/CN={"a" * 3000}" ann', "longer than", id="long subject"),
        pytest.param("\\" * 10**6, "longer than", id="long line"),
    ],
)
def test_bad_line_costs_only_itself(line, cause):
    found, [(number, said)] = parse_mapfile(f'"/CN=A" a\n\n{line}\n"/CN=B" b')
    assert (list(found.subjects), number) == (["/CN=A", "/CN=B"], 3)
    assert cause in said


def test_first_line_of_a_subject_counts():
    assert parse_mapfile('"/CN=A" a\n"/CN=A" b')[0].subjects == {"/CN=A": ("a",)}


def test_voms_attributes_are_vos_not_subjects():
    found, _ = parse_mapfile('"/atlas/Role=production" atlasprd\n"/atlas" .atlas\n"/cms/*" .cms')
    assert found == ({}, {"atlas": ("atlasprd", ".atlas"), "cms": (".cms",)})
    assert parse_mapfile('"/VO=cms/GROUP=/cms" .cms')[0] == ({}, {"cms": (".cms",)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_file_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "map").write_bytes(CLEAN.replace("\n", " \r\n\r\n").encode(encoding))
    problems = []
    assert mapfile.read_mapfile(tmp_path / "map", problems) == parse_mapfile(CLEAN)[0]
    assert not problems


def test_bad_line_is_named_in_public_but_never_quoted(tmp_path, completed):
    (tmp_path / "map").write_text(CLEAN + '"/CN=Secret carol\n')
    farm = completed("grid: {mapfile: map}")
    assert len(farm.queues[0].authorized_subjects) == 2
    assert farm.problems == (
        (
            "line 4 of the grid-mapfile is skipped",
            f"{tmp_path}/map:4: a double quote is not closed",
        ),
    )


def test_many_bad_lines_give_few_problems(tmp_path, completed):
    (tmp_path / "map").write_text("bad\n" * 500)
    problems = completed("grid: {mapfile: map}").problems
    assert (len(problems), problems[-1].public[-3:]) == (11, "490")


def test_file_past_the_limit_is_refused(tmp_path, completed, monkeypatch):
    monkeypatch.setattr(mapfile, "MAX_FILE_BYTES", 10)
    (tmp_path / "map").write_text(CLEAN)
    assert "limit of 10 bytes" in completed("grid: {mapfile: map}").problems[0].detail


@given(st.text(st.characters(exclude_categories=["C"]), max_size=40), st.booleans())
def test_any_subject_survives_quoting(name, in_hex):
    subject = f"/CN={name}"
    quoted = subject.replace("\\", "\\\\").replace('"', '\\"').replace("*", "\\*")
    if in_hex:
        quoted = "".join(f"\\x{byte:02x}" for byte in subject.encode())
    assert parse_mapfile(f'"{quoted}" ann')[0].subjects == {subject: ("ann",)}


@given(st.text('"\\x0aF /=#,.\té'))
def test_any_line_is_read_or_named(line):
    found, faults = parse_mapfile(line)
    is_blank = line.strip()[:1] in ("", "#")
    assert len(found.subjects) + len(found.vos) + len(faults) == (0 if is_blank else 1)


def test_line_in_another_encoding_spares_the_others(tmp_path):
    (tmp_path / "map").write_bytes(CLEAN.encode() + '"/CN=Søren" sm\r\n'.encode("cp1252"))
    found = mapfile.read_mapfile(tmp_path / "map", [])
    assert list(found.subjects) == ["/O=Grid/CN=José Müller", "/O=Grid/CN=Bob", "/CN=Søren"]


def test_file_that_hangs_does_not_hang_the_run(tmp_path, completed, monkeypatch):
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0.01)
    os.mkfifo(tmp_path / "map")
    (problem,) = completed("grid: {mapfile: map}").problems
    os.close(os.open(tmp_path / "map", os.O_WRONLY))
    assert problem.detail == f"{tmp_path}/map: no answer in 0.01 s"
