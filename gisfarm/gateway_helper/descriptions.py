"""Job descriptions without their secrets, cut to size.

The language is not guessed: every rule is applied to every text, at each place where it might
fit, and all that any of them finds is withheld. So an odd text loses too much, not too little.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

WITHHELD = "[withheld]"
CUT = "[cut]"

_Span = tuple[int, int]
_RSL_COMMENT = r"\(\*.*?(?:\*\)|\Z)"
_RSL_TOKEN = re.compile(
    rf"""{_RSL_COMMENT}|(?:"[^"]*"?)+|(?:'[^']*'?)+|\^(.)(?:\1\1|(?!\1).)*\1?|[()]|[^\s()"'^]+""",
    re.S,
)
_AD_TOKEN = re.compile(
    r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\\n]|\\.)*'|/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*|\\\n|[^ \t]""", re.S
)
_XML_TOKEN = re.compile(
    r"""<!\[CDATA\[.*?(?:]]>|\Z)|<!--.*?(?:-->|\Z)"""
    r"""|<(/?)(?:[\w.-]+:)?([\w.-]*)(?:[^<>"']|"[^"<]*"|'[^'<]*')*>|[^<]+|<""",
    re.S,
)
_XML_VALUE = re.compile(r"""\s(?!n=|name=|xmlns)[\w:.-]+\s*=\s*("[^"]*"|'[^']*')""")
# An environment may take its values from RSL's substitutions.
_NAME = r"(?:env(?:iron_?ment)?(?:_?var(?:iable)?s?)?|rsl_?substitution)"
_BETWEEN = r"(?:\s|\(\*[^*]{0,200}\*\)|/\*[^*]{0,200}\*/){0,200}"
_ASSIGNMENT = re.compile(
    rf"""(?<![a-z0-9]){_NAME}(?P<quote>(?:["'\\]|&quot;){{0,9}}){_BETWEEN}(?:=(?!=)|(?<=["']):)\s*""",
    re.I,
)
_ELEMENT = re.compile(rf"""<(?:[\w.-]{{1,99}}:)?(?:{_NAME}|a\s+n=["']\w*{_NAME}["'])[\s>]""", re.I)
_EXPRESSION = re.compile(r'["{[(]|\w{1,30}\(')
_NEXT_ATTRIBUTE = re.compile(r"\s*(?:\+?[\w.]+[ \t]*=(?!=)|queue\b|\Z)", re.I)
_URL = re.compile(r""":\\?/\\?/([^\s"<>]*)""")
_OTHER_SECRETS = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(.*?)(?:-----END|\Z)"
    r"|(?<![\w-])(eyJ[\w-]{8,}\.[\w.-]*)"
    r"|\bexport[ =]+(?:ALL,)?\w+=([^\n]*)",
    re.S,
)


class Policy(NamedTuple):
    max_bytes: int = 16384
    keeps_secrets: bool = False

    def apply(self, text: str | None, *, is_whole: bool = True) -> str | None:
        if not text or not text.strip() or not self.max_bytes:
            return None
        if not is_whole or len(text) > 4 * self.max_bytes + 1024:
            # Half a URL would not show that it holds a password.
            text, is_whole = _URL.sub(_whole_url, text[: 4 * self.max_bytes + 1024]), False
        data = (text if self.keeps_secrets else without_secrets(text)).encode(errors="replace")
        if is_whole and len(data) <= self.max_bytes:
            return data.decode()
        return data[: max(0, self.max_bytes - len(CUT))].decode(errors="ignore") + CUT


def _whole_url(url: re.Match[str]) -> str:
    return "://" if url.end() == len(url.string) else url[0]


def without_secrets(text: str) -> str:
    pieces: list[str] = []
    shown_from = 0
    for start, end in sorted(span for span in _secrets(text) if span[0] < span[1]):
        if start > shown_from or not pieces:
            pieces += [text[shown_from:start], WITHHELD]
        shown_from = max(shown_from, end)
    return "".join([*pieces, text[shown_from:]])


def _secrets(text: str) -> Iterator[_Span]:
    for url in _URL.finditer(text):
        yield from _url_secrets(url[1], url.start(1))
    yield from (found.span(found.lastindex or 0) for found in _OTHER_SECRETS.finditer(text))
    # Places that lie within one another could make the work grow with the square of the size.
    effort, quotes, counted = 2 * len(text), 0, 0
    places = (*_ELEMENT.finditer(text), *_ASSIGNMENT.finditer(text))
    for place in sorted(places, key=re.Match.start):
        quotes, counted = quotes + text.count('"', counted, place.end()), max(counted, place.end())
        spans: list[_Span] = []
        end = _environment(text, place, bool(quotes % 2), spans) if effort > 0 else None
        if end is None:
            # Its end cannot be told, so all that follows goes.
            yield place.end(), len(text)
            return
        effort -= end - place.end()
        yield from spans


def _environment(
    text: str, place: re.Match[str], is_quoted: bool, spans: list[_Span]
) -> int | None:
    """Add the values of the environment at this place to `spans`, and return where it ends."""
    if place.re is _ELEMENT:
        return _xml_values(text, place.start(), spans)
    # A description within a string of another, as in xRSL's clientxrsl.
    if len(place["quote"]) > 1 or (is_quoted and _EXPRESSION.match(text, place.end())):
        return None
    before = text[max(0, place.start() - 200) : place.start()].rstrip("\"'").rstrip()
    if before.endswith(("(", "*)")):
        return _rsl_values(text, place.end(), spans)
    return _ad_values(text, place.end(), spans)


def _rsl_values(text: str, at: int, spans: list[_Span]) -> int:
    """(NAME value) (NAME value) ... )"""
    depth, is_name = 0, False
    for token in _RSL_TOKEN.finditer(text, at):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth < 0:
            return token.start()
        if token[0] not in "()" and not (is_name and re.fullmatch(r"""["']?\w+["']?""", token[0])):
            spans.append(_within_quotes(token))
        is_name = token[0] == "(" and depth == 1
    return len(text)


def _ad_values(text: str, at: int, spans: list[_Span]) -> int:
    """JDL's {"NAME=value", ...} keeps its names. Any other expression goes whole."""
    is_bare = not _EXPRESSION.match(text, at)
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
            spans.append((token.start() + name.end(), _within_quotes(token)[1]))
        elif token[0] not in "{},\n":
            spans.append(_within_quotes(token))
    return end


def _xml_values(text: str, at: int, spans: list[_Span]) -> int:
    """All text in the element but that of ADL's <Name>."""
    depth, is_name = 0, False
    for token in _XML_TOKEN.finditer(text, at):
        if token[2]:
            spans += [one.span(1) for one in _XML_VALUE.finditer(text, *token.span())]
            depth += -1 if token[1] else not token[0].endswith("/>")
            if depth <= 0:
                return token.end()
        elif token[0].strip() and not (is_name and re.fullmatch(r"\s*\w+\s*", token[0])):
            spans.append(token.span())
        is_name = token[2] == "Name" and not token[1] and not token[0].endswith("/>")
    return len(text)


def _within_quotes(token: re.Match[str]) -> _Span:
    is_quoted = len(token[0]) > 1 and token[0][0] == token[0][-1] in "\"'"
    return token.start() + is_quoted, token.end() - is_quoted


def _url_secrets(rest: str, at: int) -> Iterator[_Span]:
    """The user and password, the query, the fragment, and ARC's options that sound secret."""
    # A careless password holds a slash. A port is no password.
    has_password = re.search(r"(?:^|://)[^/:]*(?:@|:(?!\d+[/;]))", rest)
    if has_password and "@" in rest:
        yield at + has_password.start() + 3 * bool(has_password.start()), at + rest.rindex("@")
    if query := re.search(r"[?#]|[;:]\w{0,30}(?:token|secret|pass|key|auth|sig)\w*=", rest, re.I):
        yield at + query.end(), at + len(rest)
