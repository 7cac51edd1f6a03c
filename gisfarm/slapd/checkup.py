"""The directory's part of `gisfarm doctor`. It changes nothing."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Iterator

from gisfarm.attributes import KINDS
from gisfarm.config.ldap import parse_url
from gisfarm.config.settings import Settings
from gisfarm.directory.choice import writing_target
from gisfarm.directory.client import Search, client_for, search
from gisfarm.directory.connection import connect
from gisfarm.directory.instance import Instance
from gisfarm.directory.names import GLUE, GRID, site_dn
from gisfarm.directory.reader import Reader
from gisfarm.directory.subschema import farm_gaps, read_subschema
from gisfarm.directory.target import NO_SUCH_OBJECT, Target, refusal
from gisfarm.directory.tools import find_tool
from gisfarm.errors import DirectoryError, Finding, GisfarmError
from gisfarm.formats import duration
from gisfarm.slapd.access import GLUE_PERSONAL, PERSONAL, TESTABLE
from gisfarm.slapd.status import site_statuses

_NO_SUCH_VALUE = 16
_CONFIG_REMEDY = "set the server up with what 'gisfarm directory config' prints"
_GLUE_CLASSES = {"glue2": "GLUE2ComputingShare", "glue1": "GlueCE"}


def check_directory(settings: Settings) -> Iterator[Finding]:
    try:
        target = writing_target(settings)
        with connect(target):
            who = target.bind_dn or ("nobody" if target.is_anonymous else "this user")
            yield Finding("ok", f"{target.label} answers, and takes us for {who}")
        problems = list(_schema_problems(settings, target))
        yield from problems or [Finding("ok", "it has the schemas and the databases")]
        if all(problem.level == "warning" for problem in problems):
            yield _write_access(settings, target)
            yield from _freshness(settings, target)
            yield _exposure(settings, target)
        if target.is_private:
            yield from _private_server(settings)
    except GisfarmError as error:
        yield Finding("critical", str(error), error.remedy)
    if not (find_tool("ldapmodify") and find_tool("ldapsearch")):
        yield Finding(
            "warning",
            "ldapmodify and ldapsearch 2.5 or later are missing, so a large farm publishes slowly",
            "install ldap-utils (Debian, Ubuntu) or openldap-clients (RHEL)",
        )


def _values(target: Target, dn: str, filter: str, *names: str) -> list[str]:
    entries = search(target, Search(dn, filter, names, "base"))
    return [value for entry in entries for values in entry.attributes.values() for value in values]


def _schema_problems(settings: Settings, target: Target) -> Iterator[Finding]:
    remedy = _CONFIG_REMEDY
    if target.is_private:
        remedy = "run 'gisfarm directory start'; for GLUE, install the glue-schema package first"
    subschema = read_subschema(client_for(target))
    needed = [name for schema, name in _GLUE_CLASSES.items() if schema in settings.schemas]
    if "farm" in settings.schemas:
        needed.append("farmQueue")
        if lacking := farm_gaps(subschema).names:
            yield Finding(
                "warning",
                f"its schema is an earlier release's, so {_some(lacking)} cannot be published",
                "run 'gisfarm directory start', or restart gisfarm-directory.service"
                if target.is_private
                else "give the server what 'gisfarm directory config' prints; for cn=config, "
                "add --upgrade",
            )
    if missing := [name for name in needed if name.lower() not in subschema]:
        yield Finding("critical", f"its schema lacks {_some(missing)}", remedy)
    suffixes = [one.lower() for one in _values(target, "", "(objectClass=*)", "namingContexts")]
    for suffix in sorted({GLUE if schema == "glue2" else GRID for schema in settings.schemas}):
        if suffix not in suffixes:
            yield Finding("critical", f"it has no database for {suffix}", remedy)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _write_access(settings: Settings, target: Target) -> Finding:
    """Ask to remove a value that no entry has: the server checks our rights before it looks."""
    change = {"description": [("MODIFY_DELETE", [os.urandom(16).hex()])]}
    with connect(target) as connection:
        for dn in (site_dn(settings.site_name), GRID):
            connection.modify(dn, change)  # type: ignore[no-untyped-call]
            code, message = connection.result["result"], connection.result["message"]
            if code == _NO_SUCH_VALUE:
                return Finding("ok", f"we may write below {dn}")
            if code != NO_SUCH_OBJECT:
                return Finding(
                    "critical",
                    f"we may not write below {dn}: {refusal(target, code, message)}",
                    "bind as the publisher that 'gisfarm directory config' names, to a server "
                    "that does not replicate this site",
                )
    return Finding(
        "warning", "it is empty, so our right to write is untried", "run gisfarm publish"
    )


def _freshness(settings: Settings, target: Target) -> Iterator[Finding]:
    if "farm" not in settings.schemas:
        return
    jobmanagers = Reader([target]).jobmanagers(settings.site_name)
    if not jobmanagers:
        yield Finding(
            "warning",
            f"nothing is published for {settings.site_name} yet",
            "run 'gisfarm publish', and have cron repeat it",
        )
    for one in jobmanagers:
        age = f"{duration(time.time() - one.collected_at)} old" if one.collected_at else "none"
        message = "; ".join([f"{one.id} is {one.health}: its data is {age}", *one.health_info])
        if one.health == "ok":
            yield Finding("ok", message)
        else:
            has_expired = (one.valid_until or 0) < time.time()
            yield Finding(
                "critical" if has_expired else "warning",
                message,
                "run 'gisfarm publish' to see why, and check that cron runs it",
            )


def _exposure(settings: Settings, target: Target) -> Finding:
    url = target.url
    if target.is_private:
        if not (urls := Instance(settings.state_path).urls()):
            return Finding(
                "warning",
                "the record of how the private directory was started is missing or damaged",
                "run 'gisfarm directory stop', and start it again",
            )
        url = parse_url(urls[0])
    anonymous = dataclasses.replace(
        target, url=url, bind_dn=None, password_file=None, cert_file=None, key_file=None
    )
    if not anonymous.is_anonymous:
        return Finding("ok", "what anonymous readers see is not checked through a socket")
    base = site_dn(settings.site_name)
    try:
        # A personal attribute must not even answer a filter; a testable one must not be listed.
        hidden = (*PERSONAL, *(kind.naming.name for kind in KINDS if kind.is_private))
        exposed = [
            name
            for name in (*hidden, *TESTABLE)
            for entry in list(search(anonymous, Search(base, f"({name}=*)", [name], limit=1)))
            if name in hidden or entry.attributes
        ]
        in_glue = f"(|{''.join(f'({name}=*)' for name in GLUE_PERSONAL)})"
        for suffix in {
            GLUE if one == "glue2" else GRID for one in settings.schemas if one != "farm"
        }:
            for entry in search(anonymous, Search(suffix, in_glue, GLUE_PERSONAL, limit=1)):
                exposed += entry.attributes
    except DirectoryError as error:
        return Finding("warning", f"anonymous readers get no answer: {error}", error.remedy)
    if exposed:
        return Finding(
            "critical",
            f"anonymous readers can find out {', '.join(exposed)}",
            f"{_CONFIG_REMEDY}, or set personal_data: false",
        )
    return Finding("ok", "anonymous readers find no personal attribute")


def _private_server(settings: Settings) -> Iterator[Finding]:
    directory = settings.directory
    if directory.is_open_to_network and os.geteuid() == 0:
        yield Finding(
            "warning", "slapd listens on the network as root", "run gisfarm as an ordinary user"
        )
    if directory.is_open_to_network and directory.readers and not directory.tls:
        yield Finding(
            "warning",
            "readers on other machines see no personal attributes without TLS",
            "set directory.tls",
        )
    log_file = Instance(settings.state_path).log_file
    for site in site_statuses(settings):
        if site.url and site.state == "in sync":
            yield Finding("ok", f"the copy of {site.site} is in sync")
        elif site.url:
            cause = site.problem or f"its copy is {duration(site.lag_seconds or 0)} old"
            yield Finding(
                "warning",
                f"the site {site.site} is {site.state}: {cause}",
                f"check the site, its name and its URL; see {log_file}",
            )
