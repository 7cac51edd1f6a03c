"""gisfarm's own spool folder, for any other gateway: one JSON file for each job."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gisfarm.errors import InputError
from gisfarm.gateway_helper.record import Record, field
from gisfarm.grid.descriptions import publishable
from gisfarm.grid.gateways.source import Source

VERSION = 1
_ONE_LINE_KEYS = ("local_id", "user", "job_id", "subject", "vo", "fqan", "issuer", "token_groups")


def read_records(source: Source) -> Iterator[Record]:
    def parse(text: str, modified_at: int) -> Record:
        values = _load(text)
        fields: dict[str, Any] = {key: field(_text(values, key)) for key in _ONE_LINE_KEYS}
        if not fields["local_id"]:
            raise InputError("has no 'local_id'")
        return Record(
            submitted_by=_instant(_text(values, "submitted")) or modified_at,
            description=publishable(source.policy, _text(values, "description")),
            **fields,
        )

    for entry in source.entries():
        if entry.name.lower().endswith(".json"):
            with source.noting_faults(entry.path):
                yield source.record_in(entry.path, parse)


def _load(text: str) -> dict[str, Any]:
    try:
        # Numbers stay text, so that an id may be written either way.
        values = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: half-written or not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError("is nested too deeply") from None
    if not isinstance(values, dict):
        raise InputError("is not a JSON object")
    values = {key.strip().lower(): value for key, value in values.items()}
    version = field(_text(values, "version"))
    if version is None:
        raise InputError("has no 'version'")
    if version.removesuffix(".0") != str(VERSION):
        raise InputError(f"has version {version[:20]!r}; this gisfarm reads version {VERSION}")
    return values


def _text(values: dict[str, Any], key: str) -> str | None:
    value = values.get(key)
    if value is None:
        return None
    if not isinstance(value, str):
        raise InputError(f"'{key}' is neither text nor a number")
    # JSON can spell half a surrogate pair, which nothing else can carry.
    return value.encode(errors="replace").decode()


def _instant(text: str | None) -> int | None:
    if not (text := field(text)):
        return None
    try:
        seconds = text.partition(".")[0]
        if seconds.isdecimal() and len(seconds) <= 10:
            return int(seconds)
        # Python 3.9 reads neither the Z nor most fractions of a second.
        instant = datetime.fromisoformat(re.sub(r"\.\d+", "", text.upper()).replace("Z", "+00:00"))
        if instant.tzinfo:
            return int(instant.timestamp())
    except ValueError:
        pass
    raise InputError("'submitted' is neither seconds since 1970 nor like 2027-03-10T08:00:00Z")
