"""Who a job is on the grid, by the attributes that a schedd sets and the job's owner cannot."""

from __future__ import annotations

from gisfarm.model import GridIdentity
from gisfarm.providers.htcondor.ads import Ad, Listing, number, text
from gisfarm.runner import Runner

# All of these are in SYSTEM_SECURE_JOB_ATTRS. The copies that a CE makes, orig_AuthToken*, are not.
IDENTITY_ATTRIBUTES = (
    *("x509UserProxySubject", "x509UserProxyVOName", "x509UserProxyFirstFQAN"),
    *("AuthTokenSubject", "AuthTokenIssuer", "AuthTokenGroups"),
)
CE_ATTRIBUTES = ("ClusterId", "ProcId", "Owner", "GlobalJobId", "RoutedToJobId")
CE_PROGRAM = "condor_ce_q"

# The owner, the job's id in the CE, and its id in the pool.
Route = tuple[object, object, object]


def identity_of(ad: Ad) -> GridIdentity | None:
    subject, issuer = text(ad.get("x509UserProxySubject")), text(ad.get("AuthTokenIssuer"))
    # The pool's own IDTOKENS have a domain as their issuer, and say nothing of the grid.
    if issuer and not issuer.startswith("https://"):
        issuer = None
    if not subject and not issuer:
        return None
    groups = issuer and text(ad.get("AuthTokenGroups"))
    return GridIdentity(
        subject=subject or text(ad.get("AuthTokenSubject")),
        vo=text(ad.get("x509UserProxyVOName")),
        fqan=text(ad.get("x509UserProxyFirstFQAN")),
        issuer=issuer,
        token_groups=" ".join(groups.replace(",", " ").split()) if groups else None,
    )


def routed_identities(runner: Runner) -> dict[Route, GridIdentity]:
    """The jobs of this machine's HTCondor-CE that have a copy in the pool.

    An owner can forge either job's pointer to the other, but not that of someone else's job.
    """
    argv = [CE_PROGRAM, "-allusers", "-constraint", "RoutedToJobId =!= undefined"]
    found = {}
    for ad in Listing(runner, argv, (*CE_ATTRIBUTES, *IDENTITY_ATTRIBUTES), skips_unreadable=True):
        own_id = f"{number(ad.get('ClusterId'))}.{number(ad.get('ProcId'))}"
        route: Route = text(ad.get("Owner")), own_id, text(ad.get("RoutedToJobId"))
        identity = identity_of(ad) or GridIdentity()
        found[route] = identity._replace(job_id=text(ad.get("GlobalJobId")))
    return found
