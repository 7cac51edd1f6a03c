import re
import subprocess

import pytest
import yaml

from gisfarm.config import load_settings
from gisfarm.directory.installation import find_glue_schemas, find_slapd
from gisfarm.grid import add_grid_information
from gisfarm.ldif import parse_ldif
from gisfarm.schemas.tree import format_trees
from tests.support.command import CHECKOUT, free_port, wait_for
from tests.support.directory import ldap_tool
from tests.support.samples import sample_snapshot

SUFFIXES = ("o=glue", "o=grid", "o=infosys")


def entries_in(ldif):
    return list(parse_ldif(ldif))


def of_class(entries, name):
    return [entry.attributes for entry in entries if name in entry.attributes["objectClass"]]


def assert_keys_resolve(entries):
    """Every foreign key names an entry of the right kind, and no two DNs differ in case alone."""
    assert len({entry.dn.lower() for entry in entries}) == len(entries)
    rdns = {entry.dn.partition(",")[0] for entry in entries}
    kinds = {"ExecutionEnvironment": "Resource", "Domain": "Domain"}
    kinds |= {kind: kind for kind in ("Service", "Endpoint", "Manager", "Share", "Resource")}
    for _, attributes in entries:
        for name, values in attributes.items():
            if name in ("GlueForeignKey", "GlueChunkKey"):
                assert set(values) <= rdns
            elif name.endswith("ForeignKey"):
                (kind,) = (kinds[end] for end in kinds if name.endswith(f"{end}ForeignKey"))
                assert {f"GLUE2{kind}ID={value}" for value in values} <= rdns


@pytest.fixture
def render(configure):
    """The LDIF of the sample snapshot, or of another, under a configuration."""

    def run(config="", snapshot=None, schemas=("glue2", "glue1")):
        settings = load_settings(configure(config))
        snapshot = add_grid_information(settings, snapshot or sample_snapshot())
        return "".join(format_trees(settings, [snapshot], schemas))

    return run


class PlainServer:
    """slapd with the official schemas and nothing of gisfarm's, laid out as a BDII's is."""

    def __init__(self, folder):
        self.port, self.conf = free_port(), folder / "slapd.conf"
        self.url = f"ldap://127.0.0.1:{self.port}"
        slapd = find_slapd()
        assert find_glue_schemas(), "the glue-schema package is not installed"
        schemas = [slapd.core_schema, "/etc/bdii/BDII.schema", *find_glue_schemas()]
        lines = [f"include {file}" for file in schemas]
        lines += ["moduleload back_mdb", "sizelimit unlimited", "loglevel 0"]
        for suffix in SUFFIXES:
            (folder / suffix[2:]).mkdir()
            lines += ["database mdb", f"suffix {suffix}", f"rootdn {suffix}", "rootpw test"]
            lines += [f"directory {folder / suffix[2:]}", "dbnosync"]
        self.conf.write_text("\n".join(lines) + "\n")
        self.process = subprocess.Popen(
            [slapd.program, "-d", "0", "-f", self.conf, "-h", self.url], stderr=subprocess.DEVNULL
        )

    def answers(self):
        assert self.process.poll() is None, "slapd did not start"
        return not ldap_tool("ldapwhoami", "-x", "-H", self.url, expect=None).returncode

    def load(self, ldif):
        for suffix in SUFFIXES[:2]:
            blocks = [one for one in ldif.split("\n\n") if one.partition("\n")[0].endswith(suffix)]
            login = ("-x", "-H", self.url, "-D", suffix, "-w", "test")
            ldap_tool("ldapadd", *login, input="\n\n".join(blocks) + "\n")
        assert len(self.everything()) == len(entries_in(ldif))

    def everything(self):
        found = [
            ldap_tool("ldapsearch", "-xLLL", "-H", self.url, "-b", base, expect=None).stdout
            for base in SUFFIXES[:2]
        ]
        return entries_in("\n".join(found))


@pytest.fixture
def plain_server(tmp_path):
    (tmp_path / "slapd").mkdir()
    server = PlainServer(tmp_path / "slapd")
    try:
        wait_for(server.answers)
        yield server
    finally:
        server.process.kill()
        server.process.wait()


def manual_settings():
    """The example in the manual's page for an ARC site."""
    page = (CHECKOUT / "docs/arc-site.rst").read_text(encoding="utf-8")
    return yaml.safe_load(re.search(r"code:: yaml\n((?:\n|  .*\n)+)", page)[1])


# What glue-validator's EGI profile misses most often: by class, a prefix and the rest of each name.
PROFILE = [
    ("GLUE2Location", "GLUE2Location", "Country Latitude Longitude DomainForeignKey"),
    ("GLUE2Contact", "GLUE2Contact", "Detail Type DomainForeignKey"),
    (
        "GLUE2ComputingShare",
        "GLUE2ComputingShare",
        "UsedSlots MaxSlotsPerJob DefaultWallTime DefaultCPUTime GuaranteedMainMemory MaxMainMemory"
        " GuaranteedVirtualMemory MaxVirtualMemory MaxCPUTime MaxRunningJobs RequestedSlots"
        " LocalRunningJobs FreeSlots FreeSlotsWithDuration",
    ),
    (
        "GLUE2ExecutionEnvironment",
        "GLUE2ExecutionEnvironment",
        "CPUTimeScalingFactor WallTimeScalingFactor VirtualMemorySize OSName OSVersion CPUModel",
    ),
    ("GLUE2ComputingManager", "GLUE2ComputingManager", "TotalPhysicalCPUs SlotsUsedByGridJobs"),
    ("GLUE2Endpoint", "GLUE2Endpoint", "ImplementationVersion"),
    ("GLUE2Benchmark", "GLUE2Benchmark", "Type Value"),
    ("GlueCE", "GlueCE", "Capability ImplementationVersion"),
    ("GlueSubCluster", "GlueSubCluster", "PhysicalCPUs"),
    (
        "GlueSubCluster",
        "GlueHost",
        "MainMemoryVirtualSize NetworkAdapterInboundIP NetworkAdapterOutboundIP BenchmarkSI00",
    ),
    ("GlueSite", "GlueSite", "Description Latitude Longitude Location Web"),
]
# Pairs of a share's attributes, of which the profile wants the first to be no larger.
ORDERED = [
    ("DefaultWallTime", "MaxWallTime"),
    ("DefaultCPUTime", "MaxCPUTime"),
    ("MaxRunningJobs", "MaxTotalJobs"),
    ("GuaranteedMainMemory", "MaxMainMemory"),
    ("MaxMainMemory", "MaxVirtualMemory"),
]


def assert_meets_the_profile(entries):
    for kind, prefix, names in PROFILE:
        assert of_class(entries, kind), kind
        for found in of_class(entries, kind):
            assert [name for name in names.split() if prefix + name not in found] == []
    for share in of_class(entries, "GLUE2ComputingShare"):
        for pair in ORDERED:
            low, high = (int(share[f"GLUE2ComputingShare{name}"][0]) for name in pair)
            assert low <= high, pair
