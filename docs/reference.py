"""The text of the reference pages, made from the code whenever Sphinx builds the manual."""

import argparse
import inspect
import re
import textwrap

import gisfarm
from docs.generate import parsers_below
from gisfarm.attributes import KINDS
from gisfarm.cli import build_parser
from gisfarm.config.reference import describe
from gisfarm.metrics import METRICS
from gisfarm.schemas.farm_schema import OID

_SYNTAXES = {
    "seconds": "integer",
    "megabytes": "integer",
    "opaque": "text",
    "time": "GeneralizedTime",
    "boolean": "TRUE or FALSE",
}
_READERS = {"public": "", "personal": "readers only", "testable": "readers; others by equality"}


def heading(text, line):
    return f"{text}\n{line * len(text)}\n\n"


def table(header, rows):
    lines = [".. list-table::", "   :header-rows: 1", ""]
    for row in (header, *rows):
        for column, cell in enumerate(row):
            mark = "     - " if column else "   * - "
            wrapped = textwrap.wrap(cell, 92, break_long_words=False, break_on_hyphens=False)
            lines.append((mark + "\n       ".join(wrapped)).rstrip())
    return "\n".join(lines) + "\n\n"


def prose(text):
    """Plain text as reStructuredText: backticks become literals, and nothing else is markup."""
    parts = text.split("`")
    return "".join(
        f"``{part}``" if position % 2 else re.sub(r"([*|\\]|_\b)", r"\\\1", part)
        for position, part in enumerate(parts)
    )


def settings_sections(settings, path=""):
    def row(one):
        example = f" Example: ``{one.example}``" if one.example else ""
        default = f"``{one.default}``" if one.default else ""
        return f"``{one.name}``", prose(one.kind), default, prose(one.help) + example

    if rows := [row(one) for one in settings if one.shape == "value"]:
        yield table(("Key", "Kind", "Default", "Meaning"), rows)
    for one in settings:
        if one.shape != "value":
            name = path + one.name + {"list": "[]", "mapping": ".NAME"}.get(one.shape, "")
            yield f"{heading(name, '-')}{textwrap.fill(prose(one.help), 100)}\n\n"
            yield from settings_sections(one.children, f"{name}.")


def settings():
    return settings_sections(describe())


def attributes():
    yield f"OIDs are below ``{OID}``.\n\n"
    for kind in KINDS:
        rows = [
            (
                f"``{one.name}``",
                _SYNTAXES.get(one.syntax, one.syntax) + (", many" if one.multiple else ""),
                prose(one.meaning),
                "" if one.is_bulky else f"``{one.key}``",
                _READERS[one.privacy],
            )
            for one in kind.attributes
        ]
        yield f"{heading(kind.name, '-')}{prose(kind.meaning)}.\n\n"
        yield table(("Attribute", "Syntax", "Meaning", "JSON key", "Shown to"), rows)


def metrics():
    rows = [(f"``gisfarm_{name}``", prose(meaning)) for name, meaning in METRICS.items()]
    yield table(("Metric", "Meaning"), rows)


def commands():
    parser = build_parser()
    for command in (parser, *parsers_below(parser)):
        command.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=88)
        yield f"{heading(command.prog, '-')}::\n\n{textwrap.indent(command.format_help(), '   ')}\n"


def described(kind, name, thing):
    """A function, class or member, as a directive of Sphinx's Python domain."""
    has_signature = kind != "property" and kind != "exception"
    signature = str(inspect.signature(thing)) if has_signature else ""
    signature = re.sub(r"""ForwardRef\((['"])(.*?)\1\)""", r"\2", signature)
    signature = re.sub(r"(: |-> )'(.*?)'", r"\1\2", signature)
    signature = re.sub(r"\b(gisfarm|typing)\.(\w+\.)*", "", signature)
    signature = re.sub(r"^\((self|cls)(, )?", "(", signature).replace("<factory>", "...")
    text = inspect.cleandoc(thing.__doc__ or "")
    # Named tuples and dataclasses without a docstring get their signature as one.
    body = "" if text.startswith(f"{name}(") else prose(re.sub(r"(?m)^ +", "", text))
    body += "\n\n"
    for member, value in vars(thing).items() if kind == "class" else ():
        if member.startswith("_"):
            continue
        if isinstance(value, property):
            body += described("property", member, value)
        elif inspect.isroutine(value) and callable(getattr(thing, member)):
            body += described("method", member, getattr(thing, member))
    return f".. py:{kind}:: {name}{signature}\n\n{textwrap.indent(body, '   ')}"


def api():
    yield ".. py:module:: gisfarm\n\n"
    things = {name: getattr(gisfarm, name) for name in dir(gisfarm) if not name.startswith("_")}
    for name, thing in sorted(things.items(), key=lambda one: not inspect.isfunction(one[1])):
        if inspect.isfunction(thing):
            yield described("function", name, thing)
        elif isinstance(thing, type):
            yield described("exception" if issubclass(thing, Exception) else "class", name, thing)
        else:
            yield f".. py:data:: {name}\n\n   ``{thing}``\n\n"


# Each is appended to the page of its name.
PAGES = {page.__name__: page for page in (api, attributes, commands, metrics, settings)}
