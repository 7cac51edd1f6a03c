"""Whose a proxy is. Only its certificates are decoded, never its key, and none is verified."""

from __future__ import annotations

import base64
import re

from gisfarm.errors import InputError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
# The extensions that make a certificate a proxy: that of RFC 3820, and its draft's.
_PROXY_OIDS = (bytes.fromhex("06082b0601050507010e"), bytes.fromhex("060a2b060104019b5001815e"))
_NAMES = {
    "550403": "CN",
    "550404": "SN",
    "550405": "serialNumber",
    "550406": "C",
    "550407": "L",
    "550408": "ST",
    "550409": "street",
    "55040a": "O",
    "55040b": "OU",
    "55040c": "title",
    "550411": "postalCode",
    "55042a": "GN",
    "550461": "organizationIdentifier",
    "0992268993f22c640101": "UID",
    "0992268993f22c640119": "DC",
    "2a864886f70d010901": "emailAddress",
}


def holder_of(pem: str) -> str:
    """The subject of the first certificate that is no proxy, as OpenSSL writes it on one line."""
    try:
        for text in _CERTIFICATE.findall(pem):
            # Version, serial number, algorithm, issuer, validity, subject, key, extensions.
            fields = _parts(_parts(_parts(base64.b64decode(text))[0])[0])
            pairs = [[_parts(pair) for pair in _parts(rdn)] for rdn in _parts(fields[5])]
            subject = "".join("/" + "+".join(_written(*pair) for pair in rdn) for rdn in pairs)
            is_proxy = any(oid in fields[-1] for oid in _PROXY_OIDS)
            if not is_proxy and not subject.endswith(("/CN=proxy", "/CN=limited proxy")):
                return subject
    except (ValueError, LookupError, TypeError):
        raise InputError("has a certificate that cannot be read") from None
    raise InputError("lacks the certificate of its holder")


def _written(oid: bytes, value: bytes) -> str:
    text = "".join(chr(byte) if 32 <= byte < 127 else f"\\x{byte:02X}" for byte in value)
    return f"{_NAMES[oid.hex()]}={text}"


def _parts(der: bytes) -> list[bytes]:
    """The contents of each element in a row of them."""
    parts, at = [], 0
    while at < len(der):
        length, at = der[at + 1], at + 2
        if length > 127:
            length, at = int.from_bytes(der[at : at + length - 128], "big"), at + length - 128
        if at + length > len(der):
            raise ValueError("cut off")
        parts.append(der[at : at + length])
        at += length
    return parts
