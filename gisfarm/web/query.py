"""The parameters of a request, and the ways to refuse one."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gisfarm.config.values import parse_instant
from gisfarm.errors import GisfarmError

_MAX_TEXT = 1000
_PAGE_ROWS, _MAX_PAGE_ROWS = 50, 1000
_MAX_NUMBER = 10**15


class RequestError(GisfarmError):
    status = 400


class ForbiddenError(RequestError):
    status = 403


class NotFoundError(RequestError):
    status = 404


def personal_data_is_off(what: str) -> ForbiddenError:
    return ForbiddenError(
        f"{what} is personal data, which this dashboard does not show",
        remedy="an administrator can set web.personal_data to true",
    )


class Paging(NamedTuple):
    offset: int
    limit: int


class Query:
    """An empty parameter is one that is not given, since that is how forms send it."""

    def __init__(self, parameters: Mapping[str, str]) -> None:
        self._parameters = parameters

    def text(self, name: str) -> str | None:
        text = self._parameters.get(name, "")
        if len(text) > _MAX_TEXT:
            raise RequestError(f"{name}: longer than {_MAX_TEXT} characters")
        return text or None

    def search(self) -> str:
        return (self.text("q") or "").strip()

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        text = (self.text(name) or "").strip().lower()
        if text and text not in choices:
            raise RequestError(f"{name}: expected one of {', '.join(choices)}")
        return text or None

    def number(self, name: str, least: int = 0, most: int = _MAX_NUMBER) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not (re.fullmatch(r"[0-9]+", text.strip()) and least <= int(text) <= most):
            raise RequestError(f"{name}: expected a whole number from {least} to {most}")
        return int(text)

    def period(self) -> tuple[int | None, int | None]:
        """`since` and `until`, written as on the command line."""
        instants = []
        for name in ("since", "until"):
            text = (self.text(name) or "").strip()
            try:
                instants.append(parse_instant(text) if text else None)
            except ValueError as error:
                raise RequestError(f"{name}: {error}") from None
        since, until = instants
        if since and until and until <= since:
            raise RequestError("until: it is the first moment left out, so it must be after since")
        return since, until

    def paging(self, rows: int = _PAGE_ROWS) -> Paging:
        return Paging(self.number("offset") or 0, self.number("limit", 1, _MAX_PAGE_ROWS) or rows)
