"""Job descriptions without their secrets, cut to size.

The language is not guessed: every rule is applied to every text, at each place where it might
fit, and all that any of them finds is withheld. So an odd text loses too much, not too little.
Environments are read in RSL and XML, which ARC and GRAM keep. Others need a caller's `Reader`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, Optional

WITHHELD = "[withheld]"
CUT = "[cut]"

Span = tuple[int, int]
# Adds the values of the environment at a place in a text to the spans, and returns where it ends.
Reader = Optional[Callable[[str, int, list[Span]], int]]
_RSL_COMMENT = r"\(\*.*?(?:\*\)|\Z)"
_RSL_TOKEN = re.compile(
    rf"""{_RSL_COMMENT}|(?:"[^"]*"?)+|(?:'[^']*'?)+|\^(.)(?:\1\1|(?!\1).)*\1?|[()]|[^\s()"'^]+""",
    re.S,
)
_XML_TOKEN = re.compile(
    r"""<!\[CDATA\[.*?(?:]]>|\Z)|<!--.*?(?:-->|\Z)"""
    r"""|<(/?)(?:[\w.-]+:)?([\w.-]*)(?:[^<>"']|"[^"<]*"|'[^'<]*')*>|[^<]+|<""",
    re.S,
)
_XML_VALUE = re.compile(r"""\s(?!n=|name=|xmlns)[\w:.-]+\s*=\s*("[^"]*"|'[^']*')""")
# An environment may take its values from RSL's substitutions.
_NAME = r"(?:(?<![a-z0-9])env|(?<!runtime)environ_?ment|rsl_?substitution)(?:_?var(?:iable)?s?)?"
_COMMENT = r"\(\*(?:(?!\*\)).){0,300}\*\)|/\*(?:(?!\*/).){0,300}\*/|(?://|#)[^\n]{0,300}\n"
_ASSIGNMENT = re.compile(
    rf"""{_NAME}(?P<quote>(?:["'\\]|&quot;){{0,9}})\s{{0,200}}(?:(?:{_COMMENT})\s{{0,200}}){{0,3}}"""
    r"""(?:=(?!=)|(?<=["']):|(?P<block>@=|:\s|&gt;))\s*""",
    re.I | re.S,
)
_ELEMENT = re.compile(rf"""<(?:[\w.-]{{1,99}}:)?(?:{_NAME}|a\s+n=["']\w*{_NAME}["'])[\s>]""", re.I)
EXPRESSION = re.compile(r'["{[(]|\w{1,30}\(')
_URL = re.compile(r""":\\?/\\?/([^\s"<>]*)""")
# One that fills a string or an element may hold blanks.
_WHOLE_STRING_URL = re.compile(r"""[">]\w{1,20}://((?:[^"<\n]|"")*)""")
_SECRET_WORD = r"(?i:token|secret|passw(?:or)?d|passphrase|(?:api|access|secret)[_-]?key)"
_VALUE = r"""((?:[^"<\n\\]|\\.|"")*)"""
# PASSWORD=x and <Password>x.
_NAMED_SECRET = re.compile(rf"""{_SECRET_WORD}(?:[ \t]{{0,40}}=[ \t]*(?:\\?")?|>){_VALUE}""", re.S)
# A search for these two is slow, and finds nothing in an ASCII text that has none of their words.
_CUES = {_NAMED_SECRET: ("token", "secret", "pass", "key"), _ASSIGNMENT: ("env", "rsl")}
_OTHER_SECRETS = [
    re.compile(pattern, re.S)
    for pattern in (
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(.*?)(?:-----END|\Z)",
        r"(eyJ(?<![\w-]...)[\w-]{8,}\.[\w.-]*)",
        r"(?i)%3A%2F%2F([^\s\"<>]*)",
        # A script's variables.
        r"""(?:e(?<!\w.)xport[ =]|#(?:PBS|\$) +-v |#BSUB +-env )[^\n=]{1,200}="""
        r"""((?:"[^"]*"|'[^']*'|\\\n|[^\n])*)""",
        # --password x, in one argument or in two.
        rf"""--[\w-]{{0,30}}{_SECRET_WORD}(?:[\s",]|<[^<>]{{0,99}}>){{1,99}}"""
        rf"""(?![-)}}\s",<]){_VALUE}""",
    )
]


class Policy(NamedTuple):
    max_bytes: int = 16384
    keeps_secrets: bool = False

    def apply(self, text: str | None, other: Reader = None, *, is_whole: bool = True) -> str | None:
        if not text or not text.strip() or not self.max_bytes:
            return None
        if not is_whole or len(text) > 4 * self.max_bytes + 1024:
            # Half a URL would not show that it holds a password.
            text, is_whole = _URL.sub(_whole_url, text[: 4 * self.max_bytes + 1024]), False
        shown = text if self.keeps_secrets else without_secrets(text, other)
        data = shown.encode(errors="replace")
        if is_whole and len(data) <= self.max_bytes:
            return data.decode()
        return data[: max(0, self.max_bytes - len(CUT))].decode(errors="ignore") + CUT


def _whole_url(url: re.Match[str]) -> str:
    return "://" if url.end() == len(url.string) else url[0]


def without_secrets(text: str, other: Reader = None) -> str:
    pieces: list[str] = []
    shown_from = 0
    for start, end in sorted(span for span in _secrets(text, other) if span[0] < span[1]):
        if start > shown_from or not pieces:
            pieces += [text[shown_from:start], WITHHELD]
        shown_from = max(shown_from, end)
    return "".join([*pieces, text[shown_from:]])


def _secrets(text: str, other: Reader) -> Iterator[Span]:
    for url in (*_URL.finditer(text), *_WHOLE_STRING_URL.finditer(text)):
        yield from _url_secrets(url[1], url.start(1))
    yield from (found.span(1) for pattern in _OTHER_SECRETS for found in pattern.finditer(text))
    yield from (found.span(1) for found in _cued(_NAMED_SECRET, text))
    # Places that lie within one another could make the work grow with the square of the size.
    effort, quotes, counted = 2 * len(text), 0, 0
    places = (*_ELEMENT.finditer(text), *_cued(_ASSIGNMENT, text))
    for place in sorted(places, key=re.Match.start):
        quotes, counted = quotes + text.count('"', counted, place.end()), max(counted, place.end())
        spans: list[Span] = []
        end = _environment(text, place, bool(quotes % 2), spans, other) if effort > 0 else None
        if end is None:
            # Its end cannot be told, so all that follows goes.
            yield place.end(), len(text)
            return
        effort -= end - place.end()
        yield from spans


def _cued(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    if not text.isascii() or any(map(text.lower().__contains__, _CUES[pattern])):
        yield from pattern.finditer(text)


def _environment(
    text: str, place: re.Match[str], is_quoted: bool, spans: list[Span], other: Reader
) -> int | None:
    if place.re is _ELEMENT:
        return _xml_values(text, place.start(), spans)
    # A description within a string of another, as in xRSL's clientxrsl.
    if len(place["quote"]) > 1 or (is_quoted and EXPRESSION.match(text, place.end())):
        return None
    before = text[max(0, place.start() - 200) : place.start()].rstrip("\"'").rstrip()
    if before.endswith(("(", "*)")):
        return _rsl_values(text, place.end(), spans)
    return other(text, place.end(), spans) if other and not place["block"] else None


def _rsl_values(text: str, at: int, spans: list[Span]) -> int:
    """(NAME value) (NAME value) ... )"""
    depth, is_name = 0, False
    for token in _RSL_TOKEN.finditer(text, at):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth < 0:
            return token.start()
        if token[0] not in "()" and not (is_name and re.fullmatch(r"""["']?\w+["']?""", token[0])):
            spans.append(within_quotes(token))
        is_name = token[0] == "(" and depth == 1
    return len(text)


def _xml_values(text: str, at: int, spans: list[Span]) -> int:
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


def within_quotes(token: re.Match[str]) -> Span:
    is_quoted = len(token[0]) > 1 and token[0][0] == token[0][-1] in "\"'"
    return token.start() + is_quoted, token.end() - is_quoted


def _url_secrets(rest: str, at: int) -> Iterator[Span]:
    """The user and password, the query, the fragment, and ARC's options that sound secret."""
    # A careless password holds a slash. A port is no password.
    if "@" in rest and (login := re.search(r"(?:^|://)[^/:]*(?:@|:(?!\d+[/;]))", rest)):
        yield at + login.start() + 3 * bool(login.start()), at + rest.rindex("@")
    if query := re.search(
        r"[?#]|[;:]\w{0,30}(?:token|secret|pass|key|auth|sig|session)\w*=", rest, re.I
    ):
        yield at + query.end(), at + len(rest)
