"""The one spelling of a certificate subject."""

from __future__ import annotations

import re

from gisfarm.textfiles import decode

_ESCAPED_BYTE = re.compile(rb"\\x([89A-Fa-f][0-9A-Fa-f])")


def spelled(subject: str) -> str:
    r"""`José`, from the `Jos\xC3\xA9` that OpenSSL and the gateways write."""
    if "\\x" not in subject:
        return subject
    data = subject.encode(errors="replace")
    return decode(_ESCAPED_BYTE.sub(lambda escape: bytes([int(escape[1], 16)]), data))
