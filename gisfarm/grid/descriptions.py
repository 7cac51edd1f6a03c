"""Descriptions that need no root to be read: they may also be JDL, ClassAds or submit files."""

from __future__ import annotations

import re

from gisfarm.gateway_helper.descriptions import EXPRESSION, Policy, Span, within_quotes

_AD_TOKEN = re.compile(
    r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\\n]|\\.)*'|/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*"""
    r"""|\\[ \t\r]*\n|[^ \t\r]""",
    re.S,
)
_NEXT_ATTRIBUTE = re.compile(r"\s*(?:\+?[\w.]+[ \t]*=(?!=)|queue\b|\Z)", re.I)


def publishable(policy: Policy, text: str | None) -> str | None:
    return policy.apply(text, classad_values)


def classad_values(text: str, at: int, spans: list[Span]) -> int:
    """JDL's {"NAME=value", ...} keeps its names. Any other expression goes whole."""
    is_bare = not EXPRESSION.match(text, at)
    depth, end, tokens = 0, len(text), []
    for token in _AD_TOKEN.finditer(text, at):
        word = token[0]
        depth += (word in "{[(") - (word in "}])")
        is_last = not is_bare and (depth < 0 or (depth == 0 and word == ";"))
        is_line_end = word == "\n" and (is_bare or depth == 0)
        if is_last or (is_line_end and _NEXT_ATTRIBUTE.match(text, token.end())):
            end = token.start()
            break
        tokens.append(token)
    if not text.startswith("{", at):
        spans.append((at, end))
        return end
    for token in tokens:
        if name := re.match(r'"\w+=', token[0]) if tokens[-1][0] == "}" else None:
            spans.append((token.start() + name.end(), within_quotes(token)[1]))
        elif token[0] not in "{},\n":
            spans.append(within_quotes(token))
    return end
