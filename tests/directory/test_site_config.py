"""`directory config`. test_access.py checks its rules in running servers."""

import os

import pytest

from tests.support.command import gisfarm, wait_for
from tests.support.standins import RECORDINGS


@pytest.mark.parametrize("form", ["slapd.conf", "cn=config"])
def test_a_sites_server_takes_every_tree_and_can_be_followed(
    site_server, directories, configure, form
):
    common = "site: north\nschemas: [farm, glue2, glue1]\n"
    server = site_server(form=form, config=common)
    assert "sécret" not in server.printed
    assert "nosync" not in server.printed.lower()
    configure(common + server.ldap_settings("start_tls"))
    gisfarm("publish", "--replay", RECORDINGS / "openpbs")
    server.stop()
    server.start()
    for base, kind in (("o=grid", "farmQueue"), ("o=grid", "GlueCE"), ("o=glue", "GLUE2Share")):
        assert len(server.search(f"(objectClass={kind})", base=base, anonymous=True)) == 10
    index = directories("index", "", f"--replicate=north={server.url}")
    wait_for(lambda: len(index.search("(objectClass=farmQueue)")) == 10)


@pytest.mark.parametrize(
    ("form", "modules"),
    [
        ("cn=config", ["back_mdb"]),
        ("cn=config", ["back_mdb.la", "syncprov.la"]),
        ("slapd.conf", ["back_mdb.la"]),
    ],
)
def test_a_server_may_have_the_modules_already(site_server, configure, form, modules):
    server = site_server(form=form, modules=modules)
    configure(server.ldap_settings())
    gisfarm("publish", "--replay", RECORDINGS / "openpbs")
    assert len(server.search("(objectClass=farmQueue)")) == 10


def test_with_no_credentials_the_publisher_is_this_user():
    assert f'rootdn "gidNumber={os.getegid()}+uidNumber={os.geteuid()},' in (
        gisfarm("directory", "config").stdout
    )


def test_a_publisher_with_a_certificate_must_be_named(configure):
    configure("ldap: {url: 'ldaps://127.0.0.1', cert_file: client.pem}")
    assert "--publisher" in gisfarm("directory", "config", expect=2).stderr
    printed = gisfarm("directory", "config", "--publisher", "/O=Grid/CN=ce").stdout
    assert 'rootdn "CN=ce,O=Grid"' in printed
