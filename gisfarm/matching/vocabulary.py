"""The names by which a job may speak of a queue: those of the farm schema, and GLUE 1.3's."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Union

from gisfarm.attributes import JOBMANAGER, NUMBERS, QUEUE, SITE, Attribute
from gisfarm.directory.records import parse_time
from gisfarm.model import NodeGroup

# Stands for an absent limit. It can still be multiplied by a million within 64 bits.
UNLIMITED = 999_999_999_999

Value = Union[str, int, bool]
# The attributes of a queue's entry, with those that describe its site and its jobmanager.
Offer = Mapping[str, Sequence[str]]


class Term(NamedTuple):
    """A name, and how to get its values. One with no value is undefined."""

    name: str
    values: Callable[[Offer], Sequence[Value]]
    # The attributes that the values come from.
    sources: tuple[str, ...] = ()
    is_published: bool = True


def _parsed(attribute: Attribute, text: str) -> Value:
    if attribute.syntax in NUMBERS:
        return max(-UNLIMITED, min(int(text), UNLIMITED))
    if attribute.syntax == "time":
        return parse_time(text) or 0
    return text == "TRUE" if attribute.syntax == "boolean" else text.replace("\0", "")


def _farm_term(attribute: Attribute) -> Term:
    absent: list[Value] = [UNLIMITED] if attribute.name.startswith("farmMax") else []
    if attribute.name.startswith("farmMin"):
        absent = [0]
    elif attribute.name in ("farmRestricted", "farmOffered"):
        absent = [attribute.name == "farmOffered"]

    def values(offer: Offer) -> Sequence[Value]:
        try:
            return [_parsed(attribute, text) for text in offer.get(attribute.name, ())] or absent
        except ValueError:
            return []

    is_public = attribute.privacy == "public"
    return Term(attribute.name, values, (attribute.name,) if is_public else (), is_public)


FARM = {
    attribute.name: _farm_term(attribute)
    for kind in (SITE, JOBMANAGER, QUEUE)
    for attribute in kind.attributes
}


def _derived(derive: Callable[..., Sequence[Value]], *sources: str) -> Term:
    """A term, yet to be named, whose values `derive` makes of each source's values."""
    return Term("", lambda offer: derive(*(FARM[one].values(offer) for one in sources)), sources)


def _converted(source: str, convert: Callable[..., Value]) -> Term:
    return _derived(lambda values: [new for new in map(convert, values) if new != ""], source)


def _minutes(seconds: int) -> int:
    return seconds if seconds == UNLIMITED else seconds // 60


def _name_and_release(operating_system: str) -> list[str]:
    return [*re.split(r" +(?=\d)", operating_system, maxsplit=1), ""]


def _port(contact: str) -> Value:
    found = re.match(r"(?:\w+://)?[^/]*:([0-9]{1,5})(?:/|$)", contact)
    return int(found[1]) if found else ""


def _memory(limit: list[int], of_any_node: list[int], groups: list[str]) -> list[int]:
    usable = [one.memory_mb for one in map(NodeGroup.parse, groups) if one and one.memory_mb]
    return sorted(limit + (sorted(usable)[-1:] or of_any_node))[:1]


def _waiting_jobs(idle: list[int], held: list[int]) -> list[Value]:
    return [sum(idle + held)] if idle else []


_GLUE_SYNONYMS = {
    "farmSiteName": "GlueSiteName GlueSiteUniqueID",
    "farmHostName": "GlueCEInfoHostName",
    "farmClusterName": "GlueClusterName GlueSubClusterName",
    "farmContactString": "GlueCEInfoContactString",
    "farmLRMSType": "GlueCEInfoLRMSType",
    "farmLRMSVersion": "GlueCEInfoLRMSVersion",
    "farmGRAMVersion": "GlueCEInfoGRAMVersion",
    "farmQueueName": "GlueCEName",
    "farmArchitecture": "GlueHostArchitecturePlatformType",
    "farmTotalCPUs": "GlueCEInfoTotalCPUs GlueCEPolicyAssignedJobSlots GlueSubClusterLogicalCPUs",
    "farmFreeCPUs": "GlueCEStateFreeCPUs GlueCEStateFreeJobSlots",
    "farmTotalJobs": "GlueCEStateTotalJobs",
    "farmRunningJobs": "GlueCEStateRunningJobs",
    "farmMaxRunningJobs": "GlueCEPolicyMaxRunningJobs",
    "farmMaxTotalJobs": "GlueCEPolicyMaxTotalJobs",
    "farmMaxJobCPUs": "GlueCEPolicyMaxSlotsPerJob",
    "farmInboundNetwork": "GlueHostNetworkAdapterInboundIP",
    "farmOutboundNetwork": "GlueHostNetworkAdapterOutboundIP",
    "farmPriority": "GlueCEPolicyPriority",
    "farmScratchPath": "GlueSubClusterWNTmpDir",
    "farmCloseStorageElement": "GlueCESEBindGroupSEUniqueID",
    "farmApplicationEnvironment": "GlueHostApplicationSoftwareRunTimeEnvironment",
    "farmEstimatedWait": "GlueCEStateEstimatedResponseTime",
    "farmWorstWait": "GlueCEStateWorstResponseTime",
}

_GLUE = {
    **{name: FARM[farm] for farm, names in _GLUE_SYNONYMS.items() for name in names.split()},
    **dict.fromkeys(
        ("GlueCEUniqueID", "CEId"),
        _derived(lambda own, contact: own or contact, "farmCEID", "farmContactString"),
    ),
    "GlueCEStateStatus": _converted("farmQueueStatus", str.capitalize),
    "GlueCEStateWaitingJobs": _derived(_waiting_jobs, "farmIdleJobs", "farmHeldJobs"),
    "GlueCEPolicyMaxWallClockTime": _converted("farmMaxWallClockTime", _minutes),
    "GlueCEPolicyMaxObtainableWallClockTime": _converted("farmMaxWallClockTime", _minutes),
    "GlueCEPolicyMaxCPUTime": _converted("farmMaxCPUTime", _minutes),
    "GlueCEPolicyMaxObtainableCPUTime": _converted("farmMaxCPUTime", _minutes),
    "GlueCEPolicyMaxWaitingJobs": _derived(lambda: [UNLIMITED]),
    "GlueHostArchitectureSMPSize": _derived(
        lambda node, limit: node and [min(node + limit)], "farmNodeCPUs", "farmMaxCPUsPerNode"
    ),
    "GlueCEInfoGatekeeperPort": _converted("farmContactString", _port),
    "GlueHostMainMemoryRAMSize": _derived(
        _memory, "farmMaxMemoryMB", "farmNodeMemoryMB", "farmNodeGroup"
    ),
    "GlueCEInfoDefaultSE": _derived(lambda elements: elements[:1], "farmCloseStorageElement"),
    "GlueCEAccessControlBaseRule": _converted("farmAuthorizedVO", "VO:{}".format),
    "GlueCEInfoJobManager": _converted(
        "farmJobManagerName", lambda name: name.removeprefix("jobmanager-")
    ),
    "GlueHostOperatingSystemName": _converted(
        "farmOperatingSystem", lambda system: _name_and_release(system)[0]
    ),
    "GlueHostOperatingSystemRelease": _converted(
        "farmOperatingSystem", lambda system: _name_and_release(system)[1]
    ),
}

# Good GLUE 1.3 names that the farm schema has nothing for. They are undefined, not misspelt.
_UNPUBLISHED = """
    GlueCECapability GlueCEHostingCluster GlueCEImplementationName GlueCEImplementationVersion
    GlueCEInfoApplicationDir GlueCEInfoDataDir GlueCEPolicyPreemption GlueClusterUniqueID
    GlueHostBenchmarkSF00 GlueHostBenchmarkSI00 GlueHostMainMemoryVirtualSize
    GlueHostOperatingSystemVersion GlueHostProcessorClockSpeed GlueHostProcessorInstructionSet
    GlueHostProcessorModel GlueHostProcessorOtherDescription GlueHostProcessorVendor
    GlueHostProcessorVersion GlueSubClusterPhysicalCPUs GlueSubClusterTmpDir GlueSubClusterUniqueID
    GlueCESEBindSEUniqueID GlueCESEBindCEAccesspoint GlueCESEBindMountInfo GlueClusterService
    GlueClusterTmpDir GlueClusterWNTmpDir GlueInformationServiceURL GlueForeignKey GlueChunkKey
    GlueSchemaVersionMajor GlueSchemaVersionMinor GlueVOViewLocalID
"""

# By name in lower case.
TERMS = {
    term.name.lower(): term
    for term in (
        *FARM.values(),
        *(term._replace(name=name) for name, term in _GLUE.items()),
        *(Term(name, lambda offer: [], is_published=False) for name in _UNPUBLISHED.split()),
    )
}


def suggestion(name: str, known: Sequence[str]) -> str | None:
    """What was probably meant, as a remedy."""
    by_key = {one.lower(): one for one in known}
    close = difflib.get_close_matches(name.lower()[:100], by_key, n=1)
    return f"did you mean {by_key[close[0]]}?" if close else None
