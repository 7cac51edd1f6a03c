"""Job ids as people type them: without the server, or for all or some of an array's tasks."""

from __future__ import annotations

import re

_TASKS = r"[0-9]{1,18}(?:-[0-9]{1,18}(?::[0-9]{1,18})?)?"
_LIST = rf"(?:{_TASKS}(?:,{_TASKS})*|\*)(?:%[0-9]+)?"
_ID = re.compile(
    rf"(?P<number>[0-9]+)"
    rf"(?:_?\[(?P<bracketed>{_LIST})?\](?:%[0-9]+)?|[_+.-](?P<bare>{_LIST}))?"
    r"(?:\.(?P<server>.+))?"
)
# What may follow a job's number in its id.
_SEPARATORS = "+-.[_"


class TypedId:
    """Such as `15995` for `15995.srv`, or `23`, `23_[1-10%2]` and `23[].srv` for tasks."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        parts = _ID.fullmatch(self.text)
        # The digits that it starts with. None unless it has the form of an id.
        self.number = parts["number"] if parts else None
        self._server = (parts["server"] or "").lower() if parts else ""
        listed = _tasks(parts).partition("%")[0] if parts else ""
        self._is_array = bool(parts and (listed or "[" in self.text))
        self._tasks = [] if listed in ("", "*") else list(map(_range, listed.split(",")))
        # Every id that it names, but for its very text, starts with one of these.
        self.prefixes = [self.number + one for one in _SEPARATORS] if self.number else []

    def names(self, local_id: str) -> bool:
        if local_id == self.text:
            return True
        if not (self.number and local_id.startswith(self.number)):
            return False
        if not (parts := _ID.fullmatch(local_id)) or parts["number"] != self.number:
            return False
        task = _tasks(parts)
        if self._tasks and not (task.isdecimal() and any(int(task) in one for one in self._tasks)):
            return False
        return bool(task or not self._is_array) and self._is_at((parts["server"] or "").lower())

    def _is_at(self, server: str) -> bool:
        """A server may lack its domain, and qstat ends one that it has cut with a star."""
        if self._server.endswith("*"):
            return server.startswith(self._server[:-1])
        shorter, longer = sorted((f"{self._server}.", f"{server}."), key=len)
        return not self._server or longer.startswith(shorter)


def _tasks(parts: re.Match[str]) -> str:
    return parts["bracketed"] or parts["bare"] or ""


def _range(text: str) -> range:
    first, *rest = map(int, re.split("[-:]", text))
    last, step = (*rest, 1)[:2] if rest else (first, 1)
    return range(first, last + 1, step or 1)
