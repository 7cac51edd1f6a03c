"""Decodes a payload, be it JSON or a dict as Python 2 or 3 prints it."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from gisfarm.textfiles import decode

MAX_PAYLOAD_SIZE = 4_000_000

_WORDS = {"None": "null", "True": "true", "False": "false"}
# A comma goes if nothing follows it, or only the dots that shorten the format's own example.
# An unclosed text is a token too, or each quote in it would start another search for its end.
_PYTHON_TOKEN = re.compile(
    r"""(?P<prefix>[ub]?)(?P<quote>['"])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*)(?P<end>(?P=quote)?)
      | (?P<word>None|True|False)
      | (?<=\d)L
      | ,(?:\s*\.\.\.)?(?=\s*[]}])""",
    re.VERBOSE | re.DOTALL,
)


def decode_payload(payload: str | bytes | bytearray) -> dict[str, Any]:
    """Raises ValueError, whose text quotes nothing: a payload may hold secrets."""
    if len(payload) > MAX_PAYLOAD_SIZE:
        raise ValueError(f"the payload is larger than the limit of {MAX_PAYLOAD_SIZE:,} bytes")
    text = payload if isinstance(payload, str) else decode(bytes(payload))
    text = text.strip("\ufeff\0 \t\r\n")
    try:
        try:
            value = json.loads(text)
        except ValueError:
            value = json.loads(_PYTHON_TOKEN.sub(_as_json, text))
    except RecursionError:
        raise ValueError("the payload is nested too deeply") from None
    except ValueError:
        cause = "is cut off" if text[:1] == "{" and text[-1:] != "}" else "cannot be read"
        raise ValueError(f"the payload {cause}: expected a JSON object or a Python dict") from None
    if not isinstance(value, dict):
        raise ValueError("expected one object as the payload")
    return value


def _as_json(token: re.Match[str]) -> str:
    if not token["quote"]:
        return _WORDS.get(token["word"], "")
    if not token["end"]:
        raise ValueError("a text is not closed")
    text = token["text"]
    if "\\" in text:
        # The examples that describe the format are Markdown, and write `job\_id`.
        plain = re.sub(r"\\.", lambda pair: "_" if pair[0] == r"\_" else pair[0], text)
        text = plain.encode("latin-1", "backslashreplace").decode("unicode_escape")
        if token["prefix"] != "u" and plain.isascii():
            # Python 2 prints the bytes of UTF-8.
            with contextlib.suppress(UnicodeError):
                text = text.encode("latin-1").decode()
    return json.dumps(text)
