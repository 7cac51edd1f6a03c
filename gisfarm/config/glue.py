"""Settings of the GLUE trees."""

import re
from typing import Annotated, Literal, Optional

from gisfarm.config.site import BenchmarkSettings, ContactSettings, LocationSettings, WebAddress
from gisfarm.config.values import Kind, Name, Word, setting
from gisfarm.frozen import frozen

PLACEHOLDERS = ("site", "host", "jobmanager", "lrms")


def _pattern(text: str, *required: str) -> str:
    text = text.strip()
    known = [f"{{{name}}}" for name in (*PLACEHOLDERS, *required)]
    rest = re.sub("|".join(map(re.escape, known)), "x", text)
    if "{" in rest or "}" in rest:
        raise ValueError(f"the placeholders here are {', '.join(known)}")
    # Clients put ids into filters and cut them out of DNs, with no escaping.
    if not re.fullmatch(r"[\w.:/@%~-]+", rest, re.ASCII):
        raise ValueError("may hold only ASCII letters, digits and _ . : / @ % ~ -")
    if missing := [name for name in required if f"{{{name}}}" not in text]:
        raise ValueError(f"must hold {{{missing[0]}}}")
    return text


def parse_url(text: str) -> str:
    if "://" not in text:
        raise ValueError("expected a URL such as https://{host}:443/arex")
    return _pattern(text)


IdPattern = Annotated[str, Kind("id", _pattern)]
QueueIdPattern = Annotated[str, Kind("id", lambda text: _pattern(text, "queue"))]
UrlPattern = Annotated[str, Kind("URL", parse_url)]


@frozen
class GlueSettings:
    endpoint_type: Optional[Literal["gram", "arc", "htcondor-ce"]] = setting(
        None,
        "The gateway that takes grid jobs. By default the one that endpoint_url or grid.gateways "
        "shows, or else gram.",
        example="arc",
    )
    endpoint_url: Optional[UrlPattern] = setting(
        None,
        "Where jobs are submitted. Contact strings and ids follow from it. This and the ids may "
        "hold {site}, {host}, {jobmanager} and {lrms}.",
        example="'https://{host}:443/arex'",
    )
    interface_name: Optional[Name] = setting(
        None, "The endpoint's GLUE 2.0 interface name.", example="org.nordugrid.arcrest"
    )
    service_id: Optional[IdPattern] = setting(
        None, "The GLUE 2.0 service's id.", example="'urn:ogf:ComputingService:{host}:arex'"
    )
    endpoint_id: Optional[IdPattern] = setting(
        None, "The GLUE 2.0 endpoint's id.", example="'{host}_HTCondorCE'"
    )
    share_id: Optional[QueueIdPattern] = setting(
        None,
        "A queue's GLUE 2.0 id. A VO's share adds a colon and the VO's name.",
        example="'urn:ogf:ComputingShare:{host}:{queue}'",
    )
    ce_id: Optional[QueueIdPattern] = setting(
        None, "A queue's GLUE 1.3 id.", example="'{host}:2811/nordugrid-{lrms}-{queue}'"
    )
    level: Literal["top", "site", "resource"] = setting(
        "top", "Place the trees as a top-level, a site or a resource BDII does."
    )
    quality_level: Literal["production", "pre-production", "testing", "development"] = setting(
        "production", "The service's maturity."
    )
    outbound_network: Optional[bool] = setting(
        None, "Whether jobs can connect to the internet.", example="true"
    )
    inbound_network: Optional[bool] = setting(
        None, "Whether the internet can connect to jobs.", example="false"
    )
    activities: bool = setting(False, "Give each job a GLUE 2.0 entry, without its owner or name.")
    subjects: bool = setting(
        False, "Name authorized subjects in access rules, beside VOs. Anyone can then list them."
    )
    endpoint_version: Optional[Name] = setting(
        None, "The release of the gateway's software.", example="6.17.0"
    )
    grids: tuple[Word, ...] = setting(
        (),
        "The grids that the site is part of. With EGI, doctor warns of settings that it lacks.",
        example="[EGI, WLCG]",
    )
    description: Optional[Name] = setting(
        None, "What the site is.", example="Tier-2 centre of Fjord University"
    )
    web: Optional[WebAddress] = setting(
        None, "The site's home page.", example="https://www.example.org"
    )
    location: LocationSettings = setting(LocationSettings, "Where the site is.")
    contacts: ContactSettings = setting(ContactSettings, "Whom to write to.")
    benchmark: BenchmarkSettings = setting(BenchmarkSettings, "The nodes' speed, also for APEL.")
