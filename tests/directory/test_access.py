"""Each access rule, in the private directory and in both forms that `directory config` prints."""

import json
import os
import stat
from types import SimpleNamespace

import pytest

from gisfarm.attributes import KINDS
from gisfarm.directory.client import escape_filter_value
from gisfarm.ldif import Entry
from gisfarm.slapd.access import GLUE_PERSONAL, PERSONAL, subject_dn
from tests.directory.farms import ALICE, ASA, child, farm
from tests.support.certificates import Authority
from tests.support.directory import PrivateDirectory, SiteServer, ldap_tool

BROKER = "/DC=org/O=Brokers, Inc./CN=host\\/broker one"
LONG = "farmQueueName=long,farmJobManagerID=ce/jobmanager-slurm,farmSiteName=north,o=grid"
ACTIVITY = child(
    "o=glue",
    ["GLUE2Activity", "GLUE2ComputingActivity"],
    "GLUE2ActivityID",
    "urn:1",
    GLUE2EntityName="fit",
    GLUE2ComputingActivityState="bes:running",
    **{name: "alice" for name in GLUE_PERSONAL if name.startswith("GLUE2")},
)


PERSONAL_KINDS = [kind for kind in KINDS if any(one.name in PERSONAL for one in kind.optional)]


def with_every_personal_attribute():
    """An entry of each such kind, from the table, so that a new attribute is tried by itself."""
    for kind in PERSONAL_KINDS:
        personal = {one.name: ["alice"] for one in kind.optional if one.name in PERSONAL}
        yield Entry(f"{kind.naming.name}=all,{LONG}", {"objectClass": [kind.name], **personal})


@pytest.fixture(scope="module", params=["private", "slapd.conf", "cn=config"])
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    (folder / "password").write_text("broker's secret\n")
    readers = [
        {"name": "broker", "password_file": folder / "password"},
        {"name": "certified", "subject": BROKER.replace("\\", "")},
    ]
    config = {"schemas": ["farm", "glue2", "glue1"], "directory": {"readers": readers}}
    if request.param == "private":
        authority = Authority(folder / "ca")
        config["directory"]["tls"] = {**authority.issue()._asdict(), "ca_file": authority.ca_file}
    text = "".join(f"{key}: {json.dumps(value, default=str)}\n" for key, value in config.items())
    if request.param == "private":
        server = PrivateDirectory(folder / "state", text)
    else:
        server = SiteServer(folder, form=request.param, config=text)
        authority = server.authority
    with server:
        if request.param != "private":
            server.add(
                Entry(top, {"objectClass": ["organization"]}) for top in ("o=grid", "o=glue")
            )
        server.add([*farm(), *with_every_personal_attribute(), ACTIVITY])
        anonymous = ("-x", "-H", server.url)
        ways = {
            "admin": server.admin,
            "anonymous": anonymous,
            "password": (*anonymous, "-D", "cn=broker,o=gisfarm", "-w", "broker's secret"),
            "certificate": authority.bind_as(BROKER, server.url),
            "stranger": authority.bind_as("/DC=org/CN=stranger", server.url),
        }
        yield SimpleNamespace(server=server, ways=ways, authority=authority)


def find(served, way, filter, *attributes, **options):
    return served.server.search(filter, *attributes, by=served.ways[way], **options)


@pytest.mark.parametrize("way", ["anonymous", "stranger"])
def test_anyone_gets_queues_and_job_states_but_nothing_personal(served, way):
    entries = find(served, way, "(objectClass=*)", "*", "+")
    names = {name for entry in entries for name in entry.attributes}
    assert len(entries) == 9 + sum(not kind.is_private for kind in PERSONAL_KINDS)
    assert {"farmFreeCPUs", "farmJobState", "farmAuthorizedVO", "farmRestricted"} <= names
    assert not names & {*PERSONAL, "farmAuthorizedUser"}
    assert "alice" not in repr(entries).lower()


@pytest.mark.parametrize("way", ["admin", "password", "certificate"])
def test_the_admin_and_readers_see_everything(served, way):
    names = {name for entry in find(served, way, "(objectClass=*)") for name in entry.attributes}
    assert {*PERSONAL, "farmAuthorizedUser"} <= names
    assert find(served, way, "(GLUE2EntityName=fit)", base="o=glue")[0].attributes == {
        **ACTIVITY.attributes
    }


@pytest.mark.parametrize(
    "filter",
    [
        *(f"({name}=*)" for name in PERSONAL),
        "(farmLocalUser=alice)",
        "(&(objectClass=farmJob)(!(farmLocalUser=alice)))",
        "(farmJobName=f*)",
        "(farmJobName~=fit)",
        "(:caseExactMatch:=alice)",
    ],
)
def test_no_filter_tells_of_a_personal_attribute(served, filter):
    assert find(served, "admin", filter)
    assert not find(served, "anonymous", filter)


def test_anyone_can_test_a_whole_subject(served):
    for subject, code in ((ALICE, 6), (ASA, 6), (ALICE.lower(), 5), (ALICE[:-1], 5)):
        found = find(served, "anonymous", f"(farmAuthorizedUser={escape_filter_value(subject)})")
        assert [entry.dn for entry in found] == ([LONG] if code == 6 else [])
        assertion = f"farmAuthorizedUser:{subject}"
        ldap_tool("ldapcompare", *served.ways["anonymous"], LONG, assertion, expect=code)


@pytest.mark.parametrize(
    "filter",
    [
        "(farmAuthorizedUser=/DC=org*)",
        "(farmAuthorizedUser=*Smith)",
        "(farmAuthorizedUser~=Smith)",
        "(farmAuthorizedUser<=z)",
        "(farmAuthorizedUser:caseExactOrderingMatch:=z)",
        "(farmAuthorizedUser:octetStringOrderingMatch:=z)",
        "(farmOpaqueValue:octetStringOrderingMatch:=z)",
        "(:octetStringOrderingMatch:=z)",
    ],
)
def test_a_subject_answers_no_test_but_equality(served, filter):
    assert not find(served, "anonymous", filter)


def test_glue_activities_show_their_state_alone(served):
    (entry,) = find(served, "anonymous", "(GLUE2ActivityID=urn:1)", base="o=glue")
    assert set(entry.attributes) == {
        "objectClass",
        "GLUE2ActivityID",
        "GLUE2ComputingActivityState",
    }
    for name in set(ACTIVITY.attributes) - set(entry.attributes):
        assert not find(served, "anonymous", f"({name}=*)", base="o=glue")


@pytest.mark.parametrize("way", ["anonymous", "stranger", "password", "certificate"])
def test_only_the_publisher_writes(served, way):
    for record in (
        f"dn: {LONG}\nchangetype: modify\nreplace: farmFreeCPUs\nfarmFreeCPUs: 99\n",
        "dn: farmSiteName=new,o=grid\nchangetype: add\nobjectClass: farmSite\n",
        f"dn: {ACTIVITY.dn}\nchangetype: delete\n",
    ):
        ldap_tool(
            "ldapmodify", *served.ways[way], input=record, expect=8 if way == "anonymous" else 50
        )
    account = "dn: cn=broker,o=gisfarm\nchangetype: add\nobjectClass: device\n"
    assert ldap_tool("ldapmodify", *served.ways[way], input=account, expect=None).returncode


def test_a_wrong_password_or_an_unknown_authority_is_refused(served, tmp_path):
    ldap_tool("ldapwhoami", *served.ways["password"][:-1], "wrong", expect=49)
    forged = served.authority.bind_as(BROKER, served.server.url, Authority(tmp_path))
    assert ldap_tool("ldapwhoami", *forged, expect=None).returncode


def test_subjects_with_slashes_become_dns():
    assert subject_dn("/O=A, B/CN=host/ce") == "CN=host/ce,O=A\\2C B"
    assert subject_dn("CN=ce,O=Grid") == "CN=ce,O=Grid"


def test_state_files_are_private_and_hold_no_readers_password(directories, tmp_path):
    (tmp_path / "password").write_text("broker's secret\n")
    old_umask = os.umask(0)
    try:
        directory = directories("a", "directory: {readers: {name: b, password_file: password}}")
    finally:
        os.umask(old_umask)
    files = [file for file in directory.state_dir.rglob("*") if not file.is_socket()]
    assert {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in files} == {0}
    assert "secret" not in (directory.state_dir / "directory/slapd.conf").read_text()
    options = ("-x", "-H", directory.url, "-s", "base")
    (top,) = directory.search("(objectClass=*)", "namingContexts", base="", by=options)
    assert top.attributes == {"namingContexts": ["o=grid", "o=glue"]}
