"""Servers that release 1.0 set up. release-1.0/ has what its `directory config` printed."""

import json
import os
import re
import tarfile
from pathlib import Path

import pytest

from gisfarm.config import load_settings
from gisfarm.directory.installation import find_slapd
from gisfarm.directory.instance import Instance
from gisfarm.slapd import server as private_server
from gisfarm.slapd.access import local_user_dn
from gisfarm.slapd.checkup import check_directory
from tests.support.command import gisfarm, wait_for
from tests.support.directory import AS_LOCAL_USER, PrivateDirectory, ldap_tool
from tests.support.standins import RECORDINGS

pytestmark = pytest.mark.filterwarnings("ignore:subprocess .* is still running")

HERE = Path(__file__).parent
PUBLISH = ("publish", "--replay", RECORDINGS / "openpbs")
NEW_ATTRIBUTE = "(&(objectClass=farmQueue)(farmUsedCPUs=*))"


def assert_guards_its_nodes(server):
    assert len(server.search("(objectClass=farmNode)")) == 6
    assert "na4" not in str(server.search(anonymous=True))


def warnings():
    return " ".join(one.message for one in check_directory(load_settings()) if one.level != "ok")


@pytest.fixture
def left_running(state_dir, monkeypatch):
    """The private directory of tests/release, running with the slapd.conf that 1.0 wrote."""
    monkeypatch.delenv("INVOCATION_ID", raising=False)
    directory, instance = PrivateDirectory(state_dir), Instance(state_dir)
    with tarfile.open(HERE.parent / "release/stored.tar.xz") as stored:
        for member in stored:
            if member.isfile() and member.name.startswith("state/directory/"):
                file = state_dir / member.name.removeprefix("state/")
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                file.write_bytes(stored.extractfile(member).read())
    conf, record = instance.folder / "slapd.conf", instance.folder / "launch.json"
    me = local_user_dn(os.geteuid(), os.getegid())
    text = re.sub(r"gidNumber=\d+\+uidNumber=\d+,[^\"]*", me, conf.read_text())
    conf.write_text(re.sub(r"uidNumber=\(\d+", f"uidNumber=({os.geteuid()}", text))
    moved = {"urls": [directory.url], "port_option": directory.port}
    record.write_text(json.dumps({**json.loads(record.read_text()), **moved}))
    private_server._spawn(instance, find_slapd(), conf, instance.last_launch())
    yield directory
    directory.stop()


def test_publish_gives_a_running_private_directory_the_new_schema(left_running, configure):
    configure("site: north")
    before = left_running.search()
    assert any("farmLocalJobID" in entry.attributes for entry in before)
    gisfarm(*PUBLISH)
    pid = left_running.pid
    assert len(left_running.search(NEW_ATTRIBUTE)) == 10
    assert_guards_its_nodes(left_running)
    assert all(map(left_running.search().__contains__, before))
    gisfarm(*PUBLISH)
    assert left_running.pid == pid


@pytest.mark.parametrize("why", ["systemd", "other settings"])
def test_where_a_restart_is_not_safe_it_gets_what_it_can_take(left_running, configure, why):
    others = "\ndirectory: {listen: [127.0.0.2]}" if why == "other settings" else ""
    configure(f"site: north{others}")
    pid = left_running.pid
    gisfarm(*PUBLISH, env={"INVOCATION_ID": "1"} if why == "systemd" else {})
    published = left_running.search("(objectClass=farmQueue)", base="farmSiteName=north,o=grid")
    assert (left_running.pid, len(published)) == (pid, 10)
    assert "earlier release" in warnings()
    gisfarm("directory", "start")
    gisfarm(*PUBLISH)
    assert len(left_running.search(NEW_ATTRIBUTE)) == 10


def test_entries_are_found_by_an_attribute_that_became_searchable(left_running, monkeypatch):
    wanted = left_running.search("(farmHealth=ok)")
    monkeypatch.setattr(
        "gisfarm.slapd.config._SEARCHABLE", {"o=grid": ["farmHealth"], "o=glue": []}
    )
    assert not private_server.start(load_settings()).was_emptied
    assert left_running.search("(farmHealth=ok)") == wanted != []


def old_server(site_server, form):
    old = (
        HERE / "release-1.0" / ("slapd.conf" if form == "slapd.conf" else "config.ldif")
    ).read_text()

    def as_released(printed):
        folder = re.search(r'(?:directory "|olcDbDirectory: )(.*)/grid', printed)[1]
        text = old.replace("/etc/ldap/schema/core.schema", str(find_slapd().core_schema))
        return text.replace("/DATA", folder)

    return site_server(form=form, edit=as_released)


@pytest.mark.parametrize("form", ["slapd.conf", "cn=config"])
def test_a_sites_old_server_takes_what_it_can_is_followed_and_is_upgraded(
    site_server, directories, configure, form
):
    server = old_server(site_server, form)
    configure("site: north\n" + server.ldap_settings())
    gisfarm(*PUBLISH)
    assert "farmUsedCPUs" not in gisfarm(*PUBLISH, "--dry-run").stdout
    assert server.one("(objectClass=farmJobManager)")["farmHealth"] == ["ok"]
    assert "earlier release" in warnings()
    index = directories("index", "", f"--replicate=north={server.url}")
    wait_for(lambda: len(index.search("(objectClass=farmQueue)")) == 10)

    if form == "slapd.conf":
        server.stop()
        server.printed = gisfarm("directory", "config", "--data-dir", server.folder).stdout
        server.start()
    else:
        as_root = (*AS_LOCAL_USER, "-H", server.ldapi_url)

        def upgrade():
            current = ldap_tool("ldapsearch", *as_root, "-LLL", "-b", "cn=config").stdout
            return gisfarm("directory", "config", "--upgrade", input=current).stdout

        ldap_tool("ldapmodify", *as_root, input=upgrade())
        assert upgrade() == ""
        assert not server.search("(olcDbNoSync=TRUE)", base="cn=config", by=as_root)
    gisfarm(*PUBLISH)
    wait_for(lambda: len(index.search(NEW_ATTRIBUTE)) == 10)
    assert_guards_its_nodes(server)
    assert not re.search("earlier release|anonymous", warnings())
    server.stop()
    assert len(server.start().search(NEW_ATTRIBUTE)) == 10


@pytest.mark.parametrize("given", ["", "not LDIF", "dn: cn=config\ncn: config\n"])
def test_an_upgrade_needs_the_servers_configuration(given):
    assert (
        "slapcat -n0" in gisfarm("directory", "config", "--upgrade", input=given, expect=2).stderr
    )
