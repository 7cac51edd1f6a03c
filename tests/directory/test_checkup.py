"""What `gisfarm doctor` finds in a directory."""

import re

from gisfarm.config import load_settings
from gisfarm.demo import RECORDING
from gisfarm.ldif import Entry
from gisfarm.slapd.checkup import check_directory
from tests.directory.farms import farm
from tests.support.command import free_port, gisfarm

TOP = Entry("o=grid", {"objectClass": ["organization"]})


def troubles():
    found = [one for one in check_directory(load_settings()) if one.level != "ok"]
    assert all(one.remedy for one in found)
    return "\n".join(f"{one.level}: {one.message}" for one in found)


def test_a_sound_directory_passes_and_is_not_changed(directory, configure):
    configure("{site: north, schemas: [farm, glue2, glue1]}")
    assert troubles() == "warning: nothing is published for north yet"
    directory.add(farm())
    before = directory.search("(objectClass=*)", "entryCSN")
    assert troubles() == ""
    assert directory.search("(objectClass=*)", "entryCSN") == before


def test_a_stopped_directory_is_critical():
    assert re.fullmatch("critical: the private directory .* is not running", troubles())


def test_a_damaged_record_of_the_start_is_a_warning(directory, configure):
    configure("site: north")
    directory.add(farm())
    record = directory.state_dir / "directory/launch.json"
    sound = record.read_bytes()
    record.write_text("{")
    try:
        assert re.fullmatch("warning: the record .* is missing or damaged", troubles())
    finally:
        record.write_bytes(sound)


def test_a_time_out_too_long_for_a_socket_is_refused(configure):
    configure("ldap: {timeout: 999999999999}")
    assert "timeout" in gisfarm("queues", expect=2).stderr


def test_expired_data_is_critical(directory, configure):
    configure("site: north")
    directory.add(farm(age=7200))
    assert troubles().startswith("critical: ce/jobmanager-slurm is stale")


def test_a_sites_server_is_checked_for_rights_and_schemas(site_server, configure):
    server = site_server()
    server.add([TOP, *farm()])
    configure("site: north\n" + server.ldap_settings("ldaps"))
    assert troubles() == ""
    configure(f"site: north\nldap: {{url: '{server.url}'}}")
    assert troubles().startswith("critical: we may not write below farmSiteName=north")
    configure("schemas: [glue2]\n" + server.ldap_settings())
    assert troubles() == (
        "critical: its schema lacks GLUE2ComputingShare\ncritical: it has no database for o=glue"
    )
    server.password_file.write_text("wrong")
    assert "refuses the credentials" in troubles()


def test_an_older_schema_is_found_out(site_server, configure):
    server = site_server(edit=lambda text: text.replace("farmWorstWait", "farmOther"))
    server.add([TOP, *farm()])
    configure("site: north\n" + server.ldap_settings())
    assert re.fullmatch("warning: .* so farmWorstWait cannot be published", troubles())


def test_missing_access_rules_are_found_out(site_server, configure):
    server = site_server(edit=lambda text: re.sub("access to attrs=.*\n", "", text))
    server.add([TOP, *farm()])
    configure("site: north\n" + server.ldap_settings())
    assert re.fullmatch("critical: anonymous .*farmLocalUser.*farmAuthorizedUser", troubles())


def test_missing_access_rules_for_glue_are_found_out(site_server, configure):
    common = "site: north\nschemas: [glue2]\n"
    server = site_server(config=common, edit=lambda text: re.sub("access to attrs=G.*\n", "", text))
    configure(common + server.ldap_settings())
    server.modify(
        "dn: o=glue\nobjectClass: organization\n\n"
        "dn: GLUE2ActivityID=1,o=glue\nobjectClass: GLUE2ComputingActivity\n"
        "GLUE2ComputingActivityState: running\nGLUE2ComputingActivityOwner: /CN=Alice\n"
    )
    assert "anonymous readers can find out GLUE2ComputingActivityOwner" in troubles()


def test_nodes_that_anyone_can_list_are_found(site_server, configure):
    server = site_server(edit=lambda text: re.sub(r"access to filter=.*farmNode.*\n", "", text))
    configure("site: north\n" + server.ldap_settings())
    gisfarm("publish", "--replay", RECORDING)
    assert "anonymous readers can find out farmNodeName" in troubles()


def test_a_site_that_an_index_cannot_reach_is_a_warning(directory):
    gisfarm("directory", "start", "--replicate", f"south=ldap://127.0.0.1:{free_port()}")
    assert "warning: the site south is unreachable" in troubles()
