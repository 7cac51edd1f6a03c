import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.textfiles import decode, decoded_lines

TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\ufeff\0"))


def lines(data):
    return list(decoded_lines(io.BufferedReader(io.BytesIO(data))))


@given(TEXTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_anything_else(text, encoding):
    assert decode(text.encode(encoding)) == "".join(lines(text.encode(encoding))) == text


@pytest.mark.parametrize(
    "text", ["site: Forlì", "Søren", "José", "blå", "Þór", "“5 €” \u2013 Muñoz"]
)
def test_windows_1252(text):
    assert decode(text.encode("cp1252")) == text


@given(st.binary())
def test_any_bytes_give_text_that_can_be_stored(data):
    assert b"\r" not in decode(data).encode()


def test_each_line_has_its_own_encoding():
    joined = "é\r\n".encode() + "Søren\r".encode("cp1252") + "ü\n".encode("utf-8-sig")
    assert lines(joined) == ["é\n", "Søren\n", "ü\n"]


def test_ascii_loads_no_detector():
    code = "import gisfarm.textfiles as t; t.decode(b'a'); exit('chardetng_py' in t.sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
