import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.ldif import (
    Change,
    Entry,
    escape_dn_value,
    format_change,
    format_entry,
    format_line,
    parse_dn,
    parse_ldif,
)

TEXT = st.text(st.sampled_from(' :<\n\r,+\\"#=\0') | st.characters(codec="utf-8"), min_size=1)


@pytest.mark.parametrize(
    ("value", "line"),
    [
        ("plain: text", "a: plain: text\n"),
        (":go", "a:: Omdv\n"),
        ("Åsa", "a:: w4VzYQ==\n"),
        (" go", "a:: IGdv\n"),
        ("go ", "a:: Z28g\n"),
        ("<file", "a:: PGZpbGU=\n"),
        ("fit\n", "a:: Zml0Cg==\n"),
        ("\x1b[2J", "a:: G1sySg==\n"),
    ],
)
def test_base64_wherever_a_value_could_be_misread(value, line):
    assert format_line("a", value) == line


def test_unfolding_removes_one_space_and_dn_inside_a_value_starts_nothing():
    lines = ["version: 1", "# a", " comment", "dn: o=grid", "x: two", "  words", "y: my dn: test"]
    assert list(parse_ldif("\n".join(lines))) == [
        Entry("o=grid", {"x": ["two words"], "y": ["my dn: test"]})
    ]


def test_dns_compare_equal_however_they_are_escaped():
    assert escape_dn_value("7_[1,3]") == r"7_[1\2C3]"
    assert parse_dn(r"ID=8\+0\,x,o=grid") == parse_dn(r"id=8\2B0\2cx,o=grid")
    assert parse_dn("q=GPU") != parse_dn("q=gpu")


def test_updates_are_escaped_too():
    change = Change("modify", "o=grid", {"a": [":go"], "b": []})
    assert format_change(change) == (
        "dn: o=grid\nchangetype: modify\nreplace: a\na:: Omdv\n-\nreplace: b\n-\n\n"
    )


@given(TEXT, st.lists(TEXT, min_size=1))
def test_any_entry_comes_back_as_it_was(name, values):
    entry = Entry(f"cn={escape_dn_value(name)},o=grid", {"cn": values})
    text = format_entry(entry)
    assert text.isascii()
    assert list(parse_ldif(text)) == [entry]
    assert parse_dn(entry.dn) == (("cn", name), ("o", "grid"))
