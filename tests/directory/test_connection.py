"""Both clients connect in the same way, and refuse the same things."""

import socket
from pathlib import Path

import pytest

from gisfarm.config import load_settings
from gisfarm.config.ldap import parse_url
from gisfarm.directory.choice import reading_targets, writing_target
from gisfarm.directory.connection import connect
from gisfarm.directory.target import Target
from gisfarm.directory.tools import ToolError, find_tool, tool_invocation, tool_output
from gisfarm.errors import ConfigError, DirectoryError, UsageError
from tests.support.certificates import Authority
from tests.support.command import free_port
from tests.support.directory import SiteServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with SiteServer(tmp_path_factory.mktemp("server")) as running:
        yield running


def who_by_ldap3(target):
    with connect(target) as connection:
        return connection.extend.standard.who_am_i()


def who_by_tool(target):
    return b"".join(tool_output(target, find_tool("ldapwhoami"), [])).decode().strip()


@pytest.mark.parametrize("way", SiteServer.WAYS)
def test_each_way_in_binds_as_the_publisher(server, configure, way):
    configure(server.ldap_settings(way))
    target = writing_target(load_settings())
    assert who_by_ldap3(target) == who_by_tool(target) == f"dn:{server.BIND_DN}"


@pytest.mark.parametrize("saved", ["{}", "{}\r\n", "\ufeff{}\n\n"])
def test_a_password_file_reads_the_same_however_it_was_saved(server, tmp_path, saved):
    (tmp_path / "password").write_bytes(saved.format(server.PASSWORD).encode())
    target = Target(server.url, server.BIND_DN, tmp_path / "password")
    assert who_by_ldap3(target) == who_by_tool(target) == f"dn:{server.BIND_DN}"


def test_the_password_is_in_no_argument_and_no_variable(server):
    with tool_invocation(Target(server.url, server.BIND_DN, server.password_file)) as invocation:
        assert "sécret" not in repr(invocation)
        copy = Path(invocation.arguments[-1])
        assert copy.read_text(encoding="utf-8") == server.PASSWORD


def test_a_wrong_password_is_named_as_such(server, tmp_path):
    (tmp_path / "password").write_text("wrong")
    with pytest.raises(DirectoryError, match="refuses the credentials") as error:
        who_by_ldap3(Target(server.url, server.BIND_DN, tmp_path / "password"))
    assert "password_file" in error.value.remedy


@pytest.mark.parametrize("way", ["ldaps", "start_tls"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("expired", "expired"), ("other name", "mismatch"), ("other authority", "certificate")],
)
def test_a_bad_server_certificate_is_refused_whatever_ldaprc_says(
    site_server, tmp_path, monkeypatch, way, fault, cause
):
    faults = {"expired": {"expired": True}, "other name": {"names": "DNS:other.invalid"}}
    server = site_server(certificate=faults.get(fault))
    ca_file = Authority(tmp_path / "other").ca_file if fault not in faults else server.ca_file
    (tmp_path / ".ldaprc").write_text(f"TLS_REQCERT never\nTLS_CACERT {server.ca_file}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LDAPTLS_REQCERT", "never")
    url = server.ldaps_url if way == "ldaps" else server.url
    target = Target(url, start_tls=way == "start_tls", ca_file=ca_file)
    with pytest.raises(DirectoryError, match=f"its certificate is refused: .*{cause}"):
        who_by_ldap3(target)
    with pytest.raises(ToolError):
        who_by_tool(target)


def test_a_private_authority_is_not_trusted_by_default(server):
    with pytest.raises(DirectoryError, match="its certificate is refused"):
        who_by_ldap3(Target(server.ldaps_url))
    with pytest.raises(ToolError):
        who_by_tool(Target(server.ldaps_url))


def test_start_tls_never_falls_back_to_clear_text(directory):
    target = Target(directory.url, start_tls=True)
    with pytest.raises(DirectoryError, match="does not offer StartTLS"):
        who_by_ldap3(target)
    with pytest.raises(ToolError):
        who_by_tool(target)


@pytest.mark.parametrize("who", [who_by_ldap3, who_by_tool])
def test_a_silent_server_times_out(who):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        target = Target(f"ldap://127.0.0.1:{silent.getsockname()[1]}", timeout_seconds=1)
        with pytest.raises(DirectoryError, match="no answer within 1 s"):
            who(target)


def test_a_closed_port_gives_the_cause():
    with pytest.raises(DirectoryError, match=r"cannot be reached: Connection refused$"):
        who_by_ldap3(Target(f"ldap://127.0.0.1:{free_port()}"))


def test_a_password_is_never_sent_in_clear_beyond_loopback(configure):
    # Only a target is made here: nothing connects.
    configure("ldap: {url: 'ldap://ldap.invalid', bind_dn: cn=a, password_file: p}")
    with pytest.raises(ConfigError, match="in clear"):
        writing_target(load_settings())


def test_credentials_go_only_to_the_server_that_they_are_for(configure):
    configure("ldap: {url: 'LDAP://127.0.0.1/', bind_dn: cn=a, password_file: p}")
    same, other = reading_targets(load_settings(), ["ldap://127.0.0.1:389", "ldap://127.0.0.1:1"])
    assert (same.bind_dn, other.bind_dn, other.password_file) == ("cn=a", None, None)
    configure("ldap: {bind_dn: cn=a, password_file: p}")
    assert writing_target(load_settings(), "ldap://127.0.0.1:1").bind_dn == "cn=a"


def test_the_private_directory_is_written_as_its_admin_and_read_as_named(directory):
    settings = load_settings()
    for url in (None, directory.url, f"ldap://localhost:{directory.port}/"):
        assert "cn=peercred" in who_by_ldap3(writing_target(settings, url))
    assert "cn=peercred" in who_by_tool(reading_targets(settings)[0])
    assert reading_targets(settings, [directory.url])[0].is_anonymous


def test_with_no_directory_the_remedy_is_to_start_one():
    with pytest.raises(DirectoryError, match="not running") as error:
        writing_target(load_settings())
    assert "directory start" in error.value.remedy


@pytest.mark.parametrize(
    "url", ["host:2170", "http://host", "ldap://", "ldap://a b", "ldap://a:0", "ldap://u:secret@a"]
)
def test_what_is_no_ldap_url_is_refused(url):
    with pytest.raises(UsageError, match="not an LDAP URL") as error:
        reading_targets(load_settings(), [url])
    assert "secret" not in str(error.value)


def test_urls_have_one_spelling():
    assert parse_url(" LDAPS://Host.Example/ ") == "ldaps://host.example:636"
    assert parse_url("ldap://[::1]:2170") == "ldap://[::1]:2170"
    assert parse_url("ldapi://%2frun%2fldapi/") == "ldapi://%2Frun%2Fldapi"
