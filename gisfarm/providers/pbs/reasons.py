"""Why a job waits, in words that anyone may read."""

from __future__ import annotations

import re
from functools import lru_cache

from gisfarm.providers.pbs.records import Attributes

# Any other comment is about an earlier run, or is free text.
_FROM_SCHEDULER = ("Not Running", "Can Never Run")
_HOLDS = {
    "u": "Held by its owner",
    "o": "Held by an operator",
    "s": "Held by the system",
    "a": "Held by its array's slot limit",
    "p": "Held for a bad password",
}
_REWRITES = (
    (re.compile(r"\bfor (user|group|project) .*"), r"for the \1"),
    (re.compile(r"\bexceed (user|group|project) .*'s limit"), r"exceed the \1's limit"),
    # A site's hooks word things their own way.
    (
        re.compile(
            r"(?<![\w-])(user|group|project|account)[ :=]+(?!(?:has|run|job|limit)\b)\S+", re.I
        ),
        r"\1",
    ),
    # Brackets hold amounts, or else values that the owner asked for.
    (re.compile(r" *\((?!R: \d\w* A: \d\w* T: \d\w*\)).*"), ""),
)


def hold_reason(attributes: Attributes) -> str | None:
    if attributes["job_state"] == "W":
        return "Waiting for its start time"
    holds = attributes.get("Hold_Types", "")
    if holds == "s" and "depend" in attributes:
        return "Waiting for a dependency"
    return next((reason for hold, reason in _HOLDS.items() if hold in holds), None)


@lru_cache(maxsize=4096)
def scheduler_reason(comment: str, *private_names: str | None) -> str | None:
    """The scheduler's comment, without the names of users, groups and projects."""
    if not comment.startswith(_FROM_SCHEDULER):
        return None
    for pattern, replacement in _REWRITES:
        comment = pattern.sub(replacement, comment)
    for name in filter(None, private_names):
        if name in comment:
            comment = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "...", comment)
    return comment.strip()
