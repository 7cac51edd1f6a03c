"""The table of attributes as an LDAP schema, in both of OpenLDAP's forms."""

from __future__ import annotations

from collections.abc import Iterator

from gisfarm.attributes import ATTRIBUTES, KINDS, NUMBERS, Syntax
from gisfarm.ldif import Entry, format_entry

# An arc under 2.25 is a UUID, and needs no registration.
OID = "2.25.121633848174311903166264719815478122253"

_TEXT = "SYNTAX 1.3.6.1.4.1.1466.115.121.1.15"
_RULES: dict[Syntax, str] = {
    "text": f"EQUALITY caseExactMatch SUBSTR caseExactSubstringsMatch {_TEXT}",
    # Matched for equality alone. With any text syntax and rule, approximate and ordering filters
    # would let a reader who may only test values find them letter by letter.
    "opaque": f"SUP farmOpaqueValue SYNTAX {OID}.3.1",
    **dict.fromkeys(
        NUMBERS,
        "EQUALITY integerMatch ORDERING integerOrderingMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.27",
    ),
    "time": "EQUALITY generalizedTimeMatch ORDERING generalizedTimeOrderingMatch "
    "SYNTAX 1.3.6.1.4.1.1466.115.121.1.24",
    "boolean": "EQUALITY booleanMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.7",
}
_LOOK_ALIKES = str.maketrans("'\"\\", "``/")
_OPAQUE_SYNTAX = f"( {OID}.3.1 DESC 'Opaque text' X-SUBST '1.3.6.1.4.1.1466.115.121.1.15' )"
_OPAQUE_SUPERTYPE = [
    f"( {OID}.1.100 NAME 'farmOpaqueValue'",
    "EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )",
]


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
            _described(attribute.meaning),
            _RULES[attribute.syntax] + (" )" if attribute.multiple else " SINGLE-VALUE )"),
        ]


def _object_classes() -> Iterator[list[str]]:
    for kind in KINDS:
        # `description` is for a site's own templates.
        optional = [*(f"{attribute.name} $" for attribute in kind.optional), "description ) )"]
        yield [
            f"( {OID}.2.{kind.number} NAME '{kind.name}'",
            _described(kind.meaning),
            f"SUP top STRUCTURAL MUST {kind.naming.name} MAY (",
            *optional,
        ]


def _described(meaning: str) -> str:
    """Quotes and backslashes get look-alikes, which mean the same in both forms."""
    return f"DESC '{meaning.translate(_LOOK_ALIKES)}'"
