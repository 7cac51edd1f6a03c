"""The farm schema: the one source of both OpenLDAP forms and of the reference page.

Numbers become OIDs and are promised for good: add new ones, and never reuse or change one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gisfarm.ldif import Entry, format_entry

# An arc under 2.25 is a UUID, and needs no registration.
OID = "2.25.121633848174311903166264719815478122253"

Syntax = Literal["text", "opaque", "integer", "time", "boolean"]

_TEXT = "SYNTAX 1.3.6.1.4.1.1466.115.121.1.15"
_RULES: dict[Syntax, str] = {
    "text": f"EQUALITY caseExactMatch SUBSTR caseExactSubstringsMatch {_TEXT}",
    # Matched for equality alone. With any text syntax and rule, approximate and ordering filters
    # would let a reader who may only test values find them letter by letter.
    "opaque": f"SUP farmOpaqueValue SYNTAX {OID}.3.1",
    "integer": "EQUALITY integerMatch ORDERING integerOrderingMatch "
    "SYNTAX 1.3.6.1.4.1.1466.115.121.1.27",
    "time": "EQUALITY generalizedTimeMatch ORDERING generalizedTimeOrderingMatch "
    "SYNTAX 1.3.6.1.4.1.1466.115.121.1.24",
    "boolean": "EQUALITY booleanMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.7",
}
_OPAQUE_SYNTAX = f"( {OID}.3.1 DESC 'Opaque text' X-SUBST '1.3.6.1.4.1.1466.115.121.1.15' )"
_OPAQUE_SUPERTYPE = [
    f"( {OID}.1.100 NAME 'farmOpaqueValue'",
    "EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )",
]


class Attribute(NamedTuple):
    number: int
    name: str
    syntax: Syntax
    meaning: str
    multiple: bool = False
    # Anonymous readers cannot see a personal attribute, and can only test a testable one.
    privacy: Literal["public", "personal", "testable"] = "public"
    indexed: bool = False


class ObjectClass(NamedTuple):
    number: int
    name: str
    meaning: str
    naming: Attribute
    optional: tuple[Attribute, ...] = ()


# fmt: off
_CONTACT = Attribute(5, "farmContactString", "text", "Where grid jobs are submitted")
_VALID_UNTIL = Attribute(10, "farmValidUntil", "time", "When the data ceases to be trustworthy")
_COUNTS = (
    Attribute(20, "farmTotalCPUs", "integer", "CPUs (LSF: slots) on nodes that can take work"),
    Attribute(21, "farmFreeCPUs", "integer", "Those CPUs that are unallocated"),
    Attribute(22, "farmTotalGPUs", "integer", "GPUs on nodes that can take work"),
    Attribute(23, "farmFreeGPUs", "integer", "Those GPUs that are unallocated"),
    Attribute(24, "farmTotalJobs", "integer", "Unfinished jobs, in any state"),
    Attribute(25, "farmRunningJobs", "integer", "Jobs that run or are exiting"),
    Attribute(26, "farmIdleJobs", "integer", "Jobs that wait for the scheduler"),
    Attribute(27, "farmHeldJobs", "integer", "Jobs on hold, or waiting for a dependency or a date"),
    Attribute(28, "farmSuspendedJobs", "integer", "Jobs that started and were suspended"),
)

OBJECT_CLASSES = (
    ObjectClass(1, "farmSite", "A site", Attribute(1, "farmSiteName", "text", "Name of the site")),
    ObjectClass(
        2, "farmJobManager", "The front end of one batch system",
        Attribute(2, "farmJobManagerID", "text", "Host name, a slash and the jobmanager name"),
        (
            Attribute(3, "farmHostName", "text", "Host name of the front end"),
            Attribute(4, "farmJobManagerName", "text", "Such as jobmanager-slurm"),
            _CONTACT,
            Attribute(6, "farmLRMSType", "text", "slurm, pbs, lsf or the name of a plugin"),
            Attribute(7, "farmLRMSVersion", "text", "Version of the batch system"),
            Attribute(8, "farmGRAMVersion", "text", "GRAM version of the gateway"),
            Attribute(13, "farmClusterName", "text", "Name of the cluster in the job history"),
            *_COUNTS,
            Attribute(9, "farmCollectedAt", "time", "When the batch system last answered"),
            _VALID_UNTIL,
            Attribute(11, "farmHealth", "text", "ok, degraded (incomplete) or stale (old)"),
            Attribute(12, "farmHealthInfo", "text", "Why the health is not ok", multiple=True),
        ),
    ),
    ObjectClass(
        3, "farmQueue", "A queue or partition",
        Attribute(30, "farmQueueName", "text", "Name of the queue", indexed=True),
        (
            _CONTACT,
            Attribute(31, "farmQueueStatus", "text",
                      "production, queueing, draining, closed or unknown", indexed=True),
            Attribute(32, "farmArchitecture", "text", "Of the nodes", multiple=True),
            Attribute(33, "farmOperatingSystem", "text", "Of the nodes", multiple=True),
            *_COUNTS,
            Attribute(34, "farmMaxRunningJobs", "integer", "Limit on running jobs"),
            Attribute(35, "farmMaxTotalJobs", "integer", "Limit on running and waiting jobs"),
            Attribute(36, "farmMaxCPUTime", "integer", "Limit on the CPU time of a job, seconds"),
            Attribute(37, "farmMaxWallClockTime", "integer",
                      "Limit on the wall-clock time of a job, seconds"),
            Attribute(38, "farmMaxMemoryMB", "integer", "Limit on the memory of a job, MiB"),
            Attribute(51, "farmNodeMemoryMB", "integer", "Memory of the largest node, MiB"),
            Attribute(39, "farmRunWindow", "text", "When the queue dispatches", multiple=True),
            Attribute(40, "farmPriority", "integer", "On the scale of the batch system"),
            _VALID_UNTIL,
            Attribute(41, "farmRestricted", "boolean",
                      "TRUE where only the authorized users and VOs are admitted"),
            Attribute(42, "farmAuthorizedUser", "opaque", "Certificate subject that may submit",
                      multiple=True, privacy="testable"),
            Attribute(50, "farmAuthorizedUserCount", "integer",
                      "Number of subjects that may submit, also where they are withheld"),
            Attribute(43, "farmAuthorizedVO", "text", "Virtual organization that may submit",
                      multiple=True, indexed=True),
            Attribute(44, "farmScratchPath", "text", "Path of the scratch area"),
            Attribute(45, "farmScratchFreeMB", "integer", "Free space in the scratch area, MiB"),
            Attribute(46, "farmCloseStorageElement", "text", "Storage near the nodes",
                      multiple=True),
            Attribute(47, "farmApplicationEnvironment", "text", "Software that jobs can use",
                      multiple=True),
            Attribute(48, "farmEstimatedWait", "integer", "Median wait of a new job, seconds"),
            Attribute(49, "farmWorstWait", "integer",
                      "Wait that 95% of new jobs should stay within, seconds"),
        ),
    ),
    ObjectClass(
        4, "farmJob", "An unfinished job or array task",
        Attribute(60, "farmLocalJobID", "text", "The id as the batch system prints it in full",
                  indexed=True),
        (
            Attribute(61, "farmJobState", "text", "running, idle, held, suspended or unknown",
                      indexed=True),
            Attribute(62, "farmJobQueue", "text", "Every queue that the job is in", multiple=True),
            Attribute(63, "farmJobName", "text", "As its owner gave it", privacy="personal"),
            Attribute(64, "farmLocalUser", "text", "Local account of the owner",
                      privacy="personal", indexed=True),
            Attribute(65, "farmGridUser", "text", "Certificate subject of the owner",
                      privacy="personal", indexed=True),
            Attribute(66, "farmGridJobID", "text", "Id at the grid gateway",
                      privacy="personal", indexed=True),
            Attribute(67, "farmJDL", "text", "The description as submitted", privacy="personal"),
            Attribute(68, "farmCPUs", "integer", "CPUs that the job has or asks for"),
            Attribute(69, "farmPendingReason", "text", "Why the job has not started"),
            Attribute(70, "farmSubmitTime", "time", "When the job was submitted"),
            Attribute(71, "farmStartTime", "time", "When the job started"),
            Attribute(72, "farmWallClockTime", "integer",
                      "Seconds run so far; may lag by a minute or 5%, whichever is more"),
            Attribute(73, "farmExecHost", "text", "A node that the job runs on", multiple=True),
        ),
    ),
)
# fmt: on

ATTRIBUTES = tuple(sorted({one for c in OBJECT_CLASSES for one in (c.naming, *c.optional)}))


def as_slapd_conf() -> str:
    """The schema for an `include` line of slapd.conf."""
    definitions = [
        ("ldapsyntax", [_OPAQUE_SYNTAX]),
        *(("attributetype", parts) for parts in _attribute_types()),
        *(("objectclass", parts) for parts in _object_classes()),
    ]
    return "".join(f"{keyword} " + "\n  ".join(parts) + "\n\n" for keyword, parts in definitions)


def as_config_ldif() -> str:
    """The schema as an entry to add to cn=config."""
    attributes = {
        "objectClass": ["olcSchemaConfig"],
        "cn": ["farm"],
        "olcLdapSyntaxes": [_OPAQUE_SYNTAX],
        "olcAttributeTypes": [" ".join(parts) for parts in _attribute_types()],
        "olcObjectClasses": [" ".join(parts) for parts in _object_classes()],
    }
    return format_entry(Entry("cn=farm,cn=schema,cn=config", attributes))


def _attribute_types() -> Iterator[list[str]]:
    yield _OPAQUE_SUPERTYPE
    for attribute in ATTRIBUTES:
        yield [
            f"( {OID}.1.{attribute.number} NAME '{attribute.name}'",
            f"DESC '{attribute.meaning}'",
            _RULES[attribute.syntax] + (" )" if attribute.multiple else " SINGLE-VALUE )"),
        ]


def _object_classes() -> Iterator[list[str]]:
    for kind in OBJECT_CLASSES:
        # `description` is for a site's own templates.
        optional = [*(f"{attribute.name} $" for attribute in kind.optional), "description ) )"]
        yield [
            f"( {OID}.2.{kind.number} NAME '{kind.name}'",
            f"DESC '{kind.meaning}'",
            f"SUP top STRUCTURAL MUST {kind.naming.name} MAY (",
            *optional,
        ]
