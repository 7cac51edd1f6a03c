"""Ids and the endpoint's description.

Clients learn a CE's host, kind and batch system by cutting its ids apart, put ids into filters
unescaped, and compare them without regard to case. The defaults here allow for all of that.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import NamedTuple, Optional, TypeVar
from urllib.parse import quote

from gisfarm.config import Settings
from gisfarm.config.endpoints import endpoint_of, id_part
from gisfarm.config.providers import grid_name
from gisfarm.errors import ConfigError
from gisfarm.frozen import replace
from gisfarm.model import Snapshot

_Key = TypeVar("_Key")


class Gateway(NamedTuple):
    service_type: str
    interface_name: str
    implementation: str
    job_description: str
    endpoint_id: str
    # None stands for the contact string.
    ce_id: Optional[str] = None


GATEWAYS = {
    "gram": Gateway(
        "org.globus.gram",
        "org.globus.gram",
        "GRAM",
        "globus:rsl",
        "urn:ogf:ComputingEndpoint:{ce}:{jobmanager}:org.globus.gram",
    ),
    "arc": Gateway(
        "org.nordugrid.arex",
        "org.nordugrid.arcrest",
        "nordugrid-arc",
        "nordugrid:xrsl",
        "urn:ogf:ComputingEndpoint:{ce}:{jobmanager}:emies",
        "{ce}:{port}/nordugrid-{lrms}-{queue}",
    ),
    "htcondor-ce": Gateway(
        "org.opensciencegrid.htcondorce",
        "org.opensciencegrid.htcondorce",
        "HTCondor",
        "condor",
        "{ce}_{jobmanager}.HTCondorCE",
        "{ce}:{port}/{ce}-{lrms}-{queue}",
    ),
}


def short_hash(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def distinct_ids(wanted: Mapping[_Key, str]) -> dict[_Key, str]:
    """Where ids differ in case alone, or not at all, all but one get a suffix."""
    ids, taken = {}, set()
    # Lower case sorts last: `gpu` keeps its id when `GPU` appears.
    for key in sorted(wanted, key=lambda key: (wanted[key], ascii(key)), reverse=True):
        is_taken = wanted[key].lower() in taken
        ids[key] = f"{wanted[key]}~{short_hash(key)}" if is_taken else wanted[key]
        taken.add(ids[key].lower())
    return ids


class Names:
    """One jobmanager's ids. They depend on the settings and on the names of its queues."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._glue = snapshot, settings.glue
        settings = replace(settings, site=snapshot.site, host=snapshot.host)
        endpoint = endpoint_of(settings, snapshot.name, snapshot.farm.lrms_type, snapshot.contact)
        self.type, self.url, self.host, self.port = endpoint
        self.lrms = grid_name(snapshot.farm.lrms_type)
        # GridPP's DIRAC takes a site for an HTCondor-CE if its product is HTCondor, and only then.
        self.product = snapshot.farm.lrms_type if self.type == "htcondor-ce" else self.lrms
        self._parts = {
            "ce": id_part(endpoint.host),
            "port": str(endpoint.port),
            "site": id_part(snapshot.site),
            "host": id_part(snapshot.host),
            "jobmanager": id_part(snapshot.name),
            "lrms": id_part(self.lrms),
        }
        glue = settings.glue
        self.gateway = GATEWAYS[endpoint.type]
        self.site = self._parts["site"]
        self.jobmanager = self._fill("{host}_{jobmanager}")
        self.service = (
            self._fill(glue.service_id) if glue.service_id else self.urn("ComputingService")
        )
        self.endpoint = self._fill(glue.endpoint_id or self.gateway.endpoint_id)
        self.manager = self.urn("ComputingManager", self.lrms)
        self.interface = glue.interface_name or self.gateway.interface_name
        self.version = glue.endpoint_version or snapshot.gram_version

    def urn(self, kind: str, *names: str) -> str:
        return ":".join(
            [self._fill(f"urn:ogf:{kind}:{{host}}:{{jobmanager}}"), *map(id_part, names)]
        )

    def shares(self) -> dict[str, str]:
        """Each queue's GLUE 2.0 id."""
        pattern = self._glue.share_id or "urn:ogf:ComputingShare:{ce}:{jobmanager}:{queue}"
        return distinct_ids(
            {
                q.name: self._fill(pattern, q.name)
                for q in self._snapshot.farm.queues
                if q.is_offered
            }
        )

    def ces(self) -> dict[str, str]:
        """Each queue's GLUE 1.3 id."""
        pattern, snapshot = self._glue.ce_id or self.gateway.ce_id, self._snapshot
        return distinct_ids(
            {
                queue.name: self._fill(pattern, queue.name)
                if pattern
                else quote(contact, safe="@:/", errors="replace")
                for queue in snapshot.farm.queues
                if (contact := snapshot.contact_of(queue))
            }
        )

    def _fill(self, pattern: str, queue: str = "") -> str:
        return pattern.format(**self._parts, queue=id_part(queue))


def check_ids(settings: Settings) -> None:
    """Refuse ids that several jobmanagers would share."""
    providers = [(one.provider or "").lower() for one in settings.jobmanagers]
    distinguishing = [
        "{jobmanager}",
        *(["{lrms}"] if len(set(providers)) == len(providers) else []),
    ]
    for key in ("service_id", "endpoint_id", "share_id", "ce_id"):
        pattern = getattr(settings.glue, key)
        if pattern and len(providers) > 1 and not any(one in pattern for one in distinguishing):
            raise ConfigError(
                f"{settings.source}: glue.{key}: several jobmanagers would share this id",
                remedy="put {jobmanager} into it",
            )
