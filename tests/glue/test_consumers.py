"""The searches of real grid clients, made anonymously, and what each takes from the answers."""

import os
import re
import subprocess

import pytest

from gisfarm.model import AccessList, Node, Queue
from tests.support.certificates import Authority
from tests.support.command import gisfarm
from tests.support.samples import sample_farm, sample_job, sample_snapshot

FARM = sample_farm(
    queues=(
        Queue("short", node_names=("n1",), max_wall_seconds=7200, max_cpu_seconds=3600,
              max_running_jobs=5, estimated_wait_seconds=30, worst_wait_seconds=600),
        Queue("private", node_names=("n1",), access=(AccessList("group", ((True, "cms"),)),)),
    ),
    nodes=(Node("n1", True, 8, 5, 16000, architecture="x86_64", operating_system="AlmaLinux 9"),),
    jobs=(
        sample_job("1", "running", group="kelp"),
        sample_job("2", "idle", group="kelp"),
        sample_job("3", "held", group="kelp"),
        sample_job("4", "running", group="cms"),
        sample_job("5", "running"),
    ),
)  # fmt: skip
CE_ID = "ce.example.org:2119/jobmanager-slurm-short"


@pytest.fixture
def site(directory, render):
    """Load the farm, and return a search that gives each attribute's first value, and the DN."""

    def load(endpoint_type="gram"):
        grid = "grid: {vos: {kelp: , cms: }, storage_elements: se.example.org}"
        ldif = render(f"{grid}\nglue: {{endpoint_type: {endpoint_type}}}", sample_snapshot(FARM))
        present = {"dn: o=glue", "dn: o=grid"} & {
            f"dn: {entry.dn}"
            for base in ("o=glue", "o=grid")
            for entry in directory.search(base=base)
        }
        blocks = [one for one in ldif.split("\n\n") if one.partition("\n")[0] not in present]
        directory.modify("\n\n".join(blocks))
        return search

    def search(filter, base="o=glue"):
        entries = directory.search(filter, base=base, anonymous=True)
        return [{"dn": dn, **{k: v[0] for k, v in values.items()}} for dn, values in entries]

    return load


def dirac(search):
    (policy,) = [
        one
        for one in search(
            "(&(objectClass=GLUE2Policy)(|(GLUE2PolicyRule=VO:kelp)(GLUE2PolicyRule=vo:kelp)))"
        )
        if "GLUE2MappingPolicyShareForeignKey" in one
    ]
    share_id = policy["GLUE2MappingPolicyShareForeignKey"]
    (share,) = search(f"(&(objectClass=GLUE2Share)(|(GLUE2ShareID={share_id})))")
    key = share["GLUE2ComputingShareExecutionEnvironmentForeignKey"]
    (environment,) = search(f"(&(objectClass=GLUE2ExecutionEnvironment)(|(GLUE2ResourceID={key})))")
    for entry in (policy, share):
        assert entry["dn"].split("GLUE2DomainID=")[1].split(",")[0] == "SITE"
    names = ("ServingState", "MaxWallTime", "MaxCPUTime", "MaxRunningJobs", "MappingQueue")
    found = [share[f"GLUE2ComputingShare{name}"] for name in names]
    assert found == ["production", "7200", "3600", "5", "short"]
    names = ("MainMemorySize", "Platform", "OSFamily", "OSName", "OSVersion")
    found = [environment[f"GLUE2ExecutionEnvironment{name}"] for name in names]
    assert found == ["16000", "amd64", "linux", "almalinux", "9"]
    return share, environment


def test_dirac_finds_an_arc_ce(site):
    share, environment = dirac(site("arc"))
    assert "GLUE2ShareEndpointForeignKey" not in share
    assert "emies" in share["GLUE2ComputingShareComputingEndpointForeignKey"]
    assert share["GLUE2ShareID"].startswith("urn:ogf:ComputingShare:ce.example.org:")
    assert environment["GLUE2ExecutionEnvironmentComputingManagerForeignKey"].endswith(":slurm")


def test_dirac_finds_an_htcondor_ce(site):
    endpoint = dirac(site("htcondor-ce"))[0]["GLUE2ShareEndpointForeignKey"]
    assert (endpoint.split("_")[0], endpoint.rsplit(".", 1)[1]) == ("ce.example.org", "HTCondorCE")


@pytest.mark.parametrize(
    ("endpoint_type", "product", "ce_id"),
    [
        ("arc", "condor", "443/nordugrid-condor-short"),
        ("htcondor-ce", "htcondor", "9619/ce.example.org-condor-short"),
    ],
)
def test_htcondor_has_the_names_that_its_gateways_give_it(render, endpoint_type, product, ce_id):
    snapshot = sample_snapshot(sample_farm(lrms_type="htcondor"))
    lines = render(f"glue: {{endpoint_type: {endpoint_type}}}", snapshot).splitlines()
    assert {
        "GLUE2ManagerID: urn:ogf:ComputingManager:ce.example.org:jobmanager-slurm:condor",
        f"GLUE2ManagerProductName: {product}",
        f"GlueCEUniqueID: ce.example.org:{ce_id}",
        "GlueCEInfoLRMSType: condor",
    }.issubset(lines)


def test_dirac_survives_a_gram_endpoint(site):
    assert "." in dirac(site())[0]["GLUE2ShareEndpointForeignKey"]


@pytest.mark.parametrize(
    ("endpoint_type", "url"),
    [("arc", "https://ce.example.org:443/arex"), ("htcondor-ce", "condor://ce.example.org:9619")],
)
def test_jalien_counts_its_own_jobs_once(site, endpoint_type, url):
    found = site(endpoint_type)(
        "(|(GLUE2PolicyRule=*:kelp)"
        "(objectClass=GLUE2ComputingEndpoint)(objectClass=GLUE2ComputingShare))"
    )
    urls = {one.get("GLUE2EndpointID"): one.get("GLUE2EndpointURL") for one in found}
    keys = {one.get("GLUE2MappingPolicyShareForeignKey") for one in found} - {None}
    (share,) = [one for one in found if one.get("GLUE2ShareID") in keys]
    endpoint = share["GLUE2ComputingShareComputingEndpointForeignKey"]
    assert ("ce.example.org" in endpoint, urls[endpoint]) == (True, url)
    counts = [share[f"GLUE2ComputingShare{name}Jobs"] for name in ("Running", "Waiting")]
    assert counts == ["1", "2"]


@pytest.mark.parametrize("base", ["o=grid", "mds-vo-name=SITE,mds-vo-name=local,o=grid"])
def test_lcg_infosites(site, base):
    search = site()
    (ce,) = search("(&(ObjectClass=GlueCE)(GlueCEAccessControlBaseRule=VO*:kelp))", base)
    names = "UniqueID InfoTotalCPUs StateFreeCPUs StateTotalJobs StateRunningJobs StateWaitingJobs"
    assert [ce[f"GlueCE{name}"] for name in names.split()] == [CE_ID, "8", "5", "5", "3", "2"]

    (view,) = search("(&(ObjectClass=GlueVOView)(GlueCEAccessControlBaseRule=VO*:kelp))", base)
    names = "RunningJobs WaitingJobs TotalJobs FreeJobSlots EstimatedResponseTime WorstResponseTime"
    assert [int(view[f"GlueCEState{name}"]) for name in names.split()] == [1, 2, 3, 5, 30, 600]
    assert view["GlueChunkKey"] == f"GlueCEUniqueID={CE_ID}"
    assert view["GlueCEInfoDefaultSE"] == "se.example.org"

    (subcluster,) = search("(ObjectClass=GlueSubCluster)", base)
    names = ("MainMemoryRAMSize", "OperatingSystemName", "OperatingSystemRelease")
    assert [subcluster[f"GlueHost{name}"] for name in names] == ["16000", "AlmaLinux", "9"]
    (cluster,) = search("(ObjectClass=GlueCluster)", base)
    key = f"GlueClusterUniqueID={cluster['GlueClusterUniqueID']}"
    assert subcluster["GlueChunkKey"] == ce["GlueForeignKey"] == key
    assert cluster["GlueForeignKey"] == "GlueSiteUniqueID=SITE"
    assert [one["GlueSiteName"] for one in search("(objectClass=GlueSite)", base)] == ["SITE"]


def arcinfo(url, folder):
    """What `arcinfo -l` says of each queue."""
    # It wants a certificate even for anonymous LDAP.
    certificate = Authority(folder).issue("/CN=reader")
    certificate.key_file.chmod(0o600)
    (folder / "client.conf").write_text("[common]\n")
    files = {"X509_USER_CERT": certificate.cert_file, "X509_USER_KEY": certificate.key_file}
    source = ["-I", "org.nordugrid.ldapglue2", "-c", f"{url}/o=glue"]
    text = subprocess.check_output(
        ["arcinfo", "-l", "-z", folder / "client.conf", "-t", "120", *source],
        env={"PATH": os.environ["PATH"], "HOME": folder, "X509_CERT_DIR": folder, **files},
        text=True,
    )
    blocks = text.split("Share Information:")[1:]
    queues = [dict(re.findall(r"^ +([^:\n]+): (.*)$", block, re.MULTILINE)) for block in blocks]
    return {queue["Name"]: queue for queue in queues}


def test_arcinfo_lists_the_live_slurms_queues(own_slurm, directory, configure, tmp_path):
    running = own_slurm.submit("-p", "short", "-c", 4)
    own_slurm.submit("-p", "short", "-H")
    own_slurm.submit("-p", "maint")
    own_slurm.wait_for_state(running, "RUNNING")
    configure(f"glue: {{activities: true}}\ngrid: {{vos: {{kelp: {{groups: {own_slurm.group}}}}}}}")
    gisfarm("publish", "--provider", "slurm", "--schema", "glue2")
    queues = arcinfo(directory.url, tmp_path / "arc")
    partitions = set(own_slurm.run("sinfo", "-ah", "-o", "%R").split()) - {"secret"}
    assert set(queues) == partitions | {f"{name}_kelp" for name in partitions - {"staffonly"}}
    wanted = {"Max wall-time": "1 hour", "Default wall-time": "55 minutes", "Free slots": "28"}
    wanted |= {"Total jobs": "2", "Running jobs": "1", "Waiting jobs": "1"}
    for name in ("short", "short_kelp"):
        assert {key: queues[name].get(key) for key in wanted} == wanted
    assert (queues["maint"]["Waiting jobs"], queues["long"]["Total jobs"]) == ("1", "0")
    assert queues["maint"]["Max wall-time"].startswith(f"{999_999_999 // 3600} hours")


def test_second_run_leaves_both_trees_right(own_slurm, directory, configure):
    job = own_slurm.submit("-H")
    config = "schemas: [farm, glue2, glue1]\nglue: {activities: true}\ngrid: {vos: {%s: }}"
    configure(config % "kelp")
    gisfarm("publish", "--provider", "slurm")
    assert len(directory.search("(objectClass=GLUE2Activity)", base="o=glue")) == 1
    own_slurm.run("scancel", job)
    configure(config % "cms")
    gisfarm("publish", "--provider", "slurm")
    assert not directory.search(
        "(|(objectClass=GLUE2Activity)(GLUE2PolicyRule=*kelp))", base="o=glue"
    )
    views = directory.search("(objectClass=GlueVOView)")
    assert {view.attributes["GlueVOViewLocalID"][0] for view in views} == {"cms"}
