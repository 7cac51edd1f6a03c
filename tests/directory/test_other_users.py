"""Under the site's settings, each user has a state folder, and all share the directory's port."""

import pytest

from gisfarm.cli import main
from gisfarm.directory.installation import find_slapd
from tests.support.directory import PrivateDirectory, SiteServer


@pytest.fixture
def complaints(tmp_path, monkeypatch, capsys):
    """What a command says on standard error, with the port of `server` in the site's settings."""
    file = tmp_path / "system.yaml"
    file.touch()
    monkeypatch.setenv("GISFARM_CONFIG", str(file))
    monkeypatch.setattr("gisfarm.directory.choice.SYSTEM_FILE", file)

    def run(server, *arguments, settings=""):
        file.write_text(f"directory: {{port: {server.url.split(':')[2]}}}\n{settings}", "utf-8")
        main(list(arguments))
        return capsys.readouterr().err

    return run


def test_a_server_such_as_bdii_is_not_taken_for_another_users_directory(tmp_path, complaints):
    core_alone = f'include "{find_slapd().core_schema}"\n'
    with SiteServer(tmp_path, edit=lambda _: core_alone) as server:
        assert "another user" not in complaints(server, "history", "summary")
        assert "is not running" in complaints(server, "queues")
        assert complaints(server, "directory", "stop") == ""


def test_nor_is_the_sites_own_server(tmp_path, complaints):
    with SiteServer(tmp_path) as server:
        said = complaints(server, "history", "summary", settings=server.ldap_settings())
    assert "another user" not in said


def test_a_user_who_has_stopped_a_directory_finds_the_sites(tmp_path, directory, complaints):
    directory.stop()
    with PrivateDirectory(tmp_path / "service") as sites:
        assert "is not running" not in complaints(sites, "queues")
        assert "another user runs" in complaints(sites, "history", "summary")
