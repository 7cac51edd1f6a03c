"""Text for readers that take nothing but printable ASCII."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from gisfarm.ldif import Entry, escape_dn_value, parse_dn

# LDIF would need base64 for these.
_AWKWARD = re.compile(r"[^ -~]|^[:<]")


def plain_ascii(text: str) -> str:
    r"""Write any other character as `\xC3\xB8`, which is how OpenSSL prints subjects."""
    return _AWKWARD.sub(
        lambda found: "".join(f"\\x{byte:02X}" for byte in found[0].encode(errors="replace")),
        text.strip(),
    )


def rewritten(
    entries: Iterable[Entry], rewrite: Callable[[str], str], *, ignore_case: bool = False
) -> Iterable[Entry]:
    """Pass every value, in the DN too, through `rewrite`, and drop repeats and empty values."""
    # A list of subjects is long, and the same for many entries.
    done: dict[tuple[str, ...], Sequence[str]] = {}

    def values_of(values: Sequence[str]) -> Sequence[str]:
        if len(values) == 1:
            return tuple(filter(None, [rewrite(values[0])]))
        if (key := tuple(values)) not in done:
            distinct: dict[str, str] = {}
            for text in filter(None, map(rewrite, values)):
                distinct.setdefault(" ".join((text.lower() if ignore_case else text).split()), text)
            done[key] = tuple(distinct.values())
        return done[key]

    for dn, attributes in entries:
        if rewrite(dn) != dn:
            pairs = parse_dn(dn)
            dn = ",".join(f"{name}={escape_dn_value(rewrite(value))}" for name, value in pairs)
        found = {name: values_of(values) for name, values in attributes.items()}
        yield Entry(dn, {name: values for name, values in found.items() if values})
