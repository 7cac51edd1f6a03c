"""What programs may rely on, one fact a line. Only documented ways in are used."""

import contextlib
import inspect
import io
import re

import gisfarm
from gisfarm.cli import main

_COMMANDS = (
    "publish, ldif, queues, jobs, match, init, doctor, capture, run, report, serve, waits score, "
    "directory start, directory stop, directory status, directory config, history import, "
    "history export, history summary, events read, events listen"
)


def facts():
    return sorted({*_api(), *_flags(), *_ldap_schema()})


def _api():
    for name in dir(gisfarm):
        thing = getattr(gisfarm, name)
        if name.startswith("_") or inspect.ismodule(thing):
            continue
        yield f"api {name}"
        if inspect.isfunction(thing):
            yield from _parameters(name, thing)
        elif inspect.isclass(thing):
            # Only gisfarm makes a Runner.
            yield from _parameters(name, thing) if name != "Runner" else ()
            yield from _members(name, thing)


def _members(name, kind):
    for member in dir(kind):
        if not member.startswith("_") and not hasattr(tuple, member):
            value = inspect.getattr_static(kind, member)
            if not hasattr(Exception, member):
                yield f"api {name}.{member}"
            if inspect.isfunction(value):
                yield from _parameters(f"{name}.{member}", value)


def _parameters(name, function):
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if one.kind is one.KEYWORD_ONLY else f"at {position}"
        yield f"api {name}({one.name}) {place}"
        if one.default is not one.empty:
            yield f"api {name}({one.name}) is optional"


def _flags():
    for command in ("", *_COMMANDS.split(", ")):
        text = _printed(*command.split(), "--help")
        for line in re.findall(r"^  (-.*?)(?:  |$)", text, re.MULTILINE):
            flags = re.findall(r"(?<!\S)--?[\w-]+", line)
            yield from (f"flag gisfarm {command} {flag}" for flag in flags)
            for choices in re.findall(r"\{(.*?)\}", line):
                yield from (f"flag gisfarm {command} {flags[-1]} {c}" for c in choices.split(","))


def _ldap_schema():
    text = " ".join(_printed("directory", "config", "--format", "slapd.conf").split())
    for kind, oid, name, rest in re.findall(
        r"(attributetype|objectclass) \( (\S+) NAME '(\w+)' DESC '[^']*' (.*?) \)(?! MAY| \))", text
    ):
        if kind == "attributetype":
            yield f"ldap {name} {oid} {rest}"
        else:
            yield from (f"ldap {name} {oid} has {one}" for one in re.findall(r"farm\w+", rest))


def _printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main(words)
    return out.getvalue()
