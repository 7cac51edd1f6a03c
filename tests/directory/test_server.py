"""directory start, stop and status, with real slapd."""

import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ldap3
import psutil
import pytest
from ldap3.operation.search import search_operation

from gisfarm.cli import main
from gisfarm.directory import installation
from gisfarm.slapd import config, server
from tests.directory.farms import farm, queue_entry, site_entries
from tests.support.certificates import Authority
from tests.support.command import GISFARM, free_port, gisfarm, wait_for
from tests.support.directory import PrivateDirectory
from tests.support.standins import RECORDINGS

# A slapd that `main` starts in this process is meant to outlive its Popen.
pytestmark = pytest.mark.filterwarnings("ignore:subprocess .* is still running")


@pytest.fixture
def unstarted(state_dir):
    directory = PrivateDirectory(state_dir)
    yield directory
    directory.stop()


def start_here(directory):
    return main(["directory", "start", "--port", str(directory.port)])


def queue_count(directory):
    return len(directory.search("(objectClass=farmQueue)", anonymous=True))


def kill(directory):
    pid = directory.pid
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: server._has_ended(pid))


def edit_launch(directory, **changes):
    file = directory.state_dir / "directory/launch.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def test_it_listens_on_loopback_alone_and_keeps_its_entries_when_stopped(directory):
    sockets = psutil.Process(directory.pid).net_connections("tcp")
    listening = [tuple(one.laddr) for one in sockets if one.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", directory.port)]
    directory.add(farm())
    assert directory.url in gisfarm("directory", "status").stdout
    assert "stopped" in gisfarm("directory", "stop").stdout
    assert "not running" in gisfarm("directory", "stop").stdout
    assert "not running" in gisfarm("directory", "status", expect=1).stdout
    assert queue_count(directory.start()) == 2


def test_starting_again_changes_nothing_until_the_settings_change(directory, configure):
    directory.add(farm())
    pid = directory.pid
    assert "already running" in gisfarm("directory", "start").stdout
    assert directory.pid == pid
    configure("directory: {listen: [127.0.0.1, 127.0.0.2]}")
    assert "restarted" in gisfarm("directory", "start").stdout
    other = ("-x", "-H", f"ldap://127.0.0.2:{directory.port}")
    assert len(directory.search("(objectClass=farmQueue)", by=other)) == 2


def test_starts_at_the_same_moment_give_one_server(unstarted):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(gisfarm, "directory", "start", "--port", unstarted.port) for _ in "abc"]
    assert sorted("already" in run.result().stdout for run in runs) == [False, True, True]


def test_a_taken_port_is_named_and_spares_the_running_server(directory):
    pid = directory.pid
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = gisfarm("directory", "start", "--port", port, expect=1)
    assert f"port {port} on 127.0.0.1 is in use" in done.stderr
    assert directory.pid == pid


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("tls: {cert_file: missing.pem, key_file: ca/1.key}", "missing.pem: cannot be read"),
        ("tls: {cert_file: ca/1.pem, key_file: ca/ca.key}", "not a certificate and its key"),
        ("tls: {cert_file: empty.yaml, key_file: ca/1.key}", "not a PEM file"),
        ("readers: [{name: a, subject: /CN=a}]", "nothing can verify"),
        ("readers: [{name: a, password_file: empty.yaml}]", "holds no password"),
        ("readers: [{name: a}]", "needs a 'password_file' or a 'subject'"),
        ("listen: '127.0.0.1:2170'", "an address with no port"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(
    unstarted, configure, tmp_path, section, cause
):
    Authority(tmp_path / "ca").issue()
    configure(f"directory:\n  {section}")
    done = gisfarm("directory", "start", "--port", unstarted.port, expect=2)
    assert cause in done.stderr
    assert not unstarted.pid


def test_a_renewed_certificate_is_taken_up(unstarted, configure, tmp_path):
    authority = Authority(tmp_path / "ca")
    old, port = authority.issue(expired=True), free_port()
    configure(f"directory: {{tls: {{cert_file: ca/1.pem, key_file: ca/1.key, port: {port}}}}}")
    unstarted.start()
    for new_file, old_file in zip(authority.issue(), old):
        new_file.replace(old_file)
    unstarted.start()
    by = ("-x", "-H", f"ldaps://127.0.0.1:{port}", "-o", f"tls_cacert={authority.ca_file}")
    assert unstarted.search("(o=grid)", by=by)


def test_a_killed_server_starts_again_with_its_entries(directory):
    directory.add(farm())
    kill(directory)
    assert queue_count(directory.start()) == 2


def test_after_a_crash_of_the_machine_the_databases_are_not_trusted(directory):
    directory.add(farm())
    kill(directory)
    edit_launch(directory, boot_id="an earlier boot")
    (directory.state_dir / "directory/grid/data.mdb").write_bytes(b"torn" * 5000)
    assert "the next publish restores" in gisfarm("directory", "start").stdout
    assert queue_count(directory) == 0


def test_a_stale_pid_file_never_gets_another_process_killed(directory):
    kill(directory)
    folder = directory.state_dir / "directory"
    with subprocess.Popen(["sleep", "600"], cwd=folder) as bystander:
        try:
            (folder / "slapd.pid").write_text(f"{bystander.pid}\n")
            assert "not running" in gisfarm("directory", "stop").stdout
            assert directory.start().pid != bystander.pid
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_a_damaged_record_of_the_last_start_is_made_anew(directory):
    (directory.state_dir / "directory/launch.json").write_text("{")
    assert "restarted" in gisfarm("directory", "start", "--port", directory.port).stdout


def test_the_files_of_a_newer_release_are_left_alone(directory):
    directory.stop()
    edit_launch(directory, version=99)
    assert "newer gisfarm" in gisfarm("directory", "start", expect=1).stderr
    assert '"version": 99' in (directory.state_dir / "directory/launch.json").read_text()


def test_any_path_will_do_for_the_state_folder(tmp_path):
    folder = tmp_path / ('a "long" name, with ø and % ' * 5).strip()
    folder.mkdir()
    with PrivateDirectory(folder / "state") as directory:
        directory.add(farm())
        assert len(json.loads(directory.gisfarm("queues", "--json").stdout)) == 2


def test_a_queue_with_50000_subjects_can_be_changed_and_tested(directory):
    top, jobmanager = site_entries("north")
    subjects = [f"/DC=org/DC=example/OU=Users/CN=user {number}" for number in range(50_000)]
    queue = queue_entry(jobmanager, "big", farmAuthorizedUser=subjects)
    directory.add([top, jobmanager, queue])
    directory.modify(
        f"dn: {queue.dn}\nchangetype: modify\nreplace: farmFreeCPUs\nfarmFreeCPUs: 1\n-\n"
        f"delete: farmAuthorizedUser\nfarmAuthorizedUser: {subjects[7]}\n"
    )
    for subject, count in ((subjects[7], 0), (subjects[10], 1), (subjects[-1], 1)):
        assert len(directory.search(f"(farmAuthorizedUser={subject})", anonymous=True)) == count
    stored = directory.one("(farmFreeCPUs=1)", "farmAuthorizedUser", "entryCSN")
    assert (len(stored["farmAuthorizedUser"]), len(stored["entryCSN"])) == (49_999, 1)


@contextlib.contextmanager
def stalled_clients(server, count):
    """Anonymous clients that ask for everything, more than a socket holds, and read none of it."""
    top, jobmanager = site_entries("big")
    server.add([top, jobmanager])
    server.add(queue_entry(jobmanager, f"q{n}", description="x" * 200_000) for n in range(40))
    request = search_operation("o=grid", "(objectClass=*)", "SUBTREE", "NEVER", ["*"], *[0] * 5)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            client = ldap3.Connection(ldap3.Server(server.url, get_info=ldap3.NONE))
            client.open()
            stack.enter_context(client.socket).settimeout(10)
            client.send("searchRequest", request)
            assert client.socket.recv(1)
        yield


def test_clients_that_stop_reading_hold_up_nobody(directory, configure):
    configure("ldap: {timeout: 10}")
    with stalled_clients(directory, 150):
        gisfarm("publish", "--replay", RECORDINGS / "openpbs")
        assert len(json.loads(gisfarm("queues", "--json", "--ldap", directory.url).stdout)) == 50


@pytest.mark.parametrize("form", ["slapd.conf", "cn=config"])
def test_clients_that_stop_reading_do_not_block_a_sites_server(site_server, configure, form):
    own = site_server(form=form)
    own.modify("dn: o=grid\nobjectClass: organization\n")
    configure(own.ldap_settings().replace("{", "{timeout: 10, ", 1))
    with stalled_clients(own, 20):
        gisfarm("publish", "--replay", RECORDINGS / "openpbs")


def start_with_address_limit(directory, kilobytes, *options):
    return subprocess.run(
        [*GISFARM, "directory", "start", "--port", str(directory.port), *options],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (kilobytes * 1024,) * 2),
        capture_output=True,
        text=True,
    )


def test_it_fits_itself_to_a_limit_on_address_space(directory, directories):
    directory.add(farm())
    directory.stop()
    south = directories("south")
    south.add(farm("south"))
    done = start_with_address_limit(directory, 2_000_000, f"--replicate=south={south.url}")
    assert (done.returncode, "ulimit -v 2000000" in done.stderr) == (0, True), done.stderr
    wait_for(lambda: queue_count(directory) == 4)
    with stalled_clients(directory, 20):
        gisfarm("publish", "--replay", RECORDINGS / "openpbs")


def test_a_limit_on_address_space_that_is_too_low_is_named(unstarted):
    done = start_with_address_limit(unstarted, 200_000)
    assert (done.returncode, "ulimit -v 200000" in done.stderr) == (1, True), done.stderr


def test_without_the_glue_schemas_it_says_so_and_serves_the_farm(unstarted, monkeypatch, capsys):
    monkeypatch.setattr(config, "find_glue_schemas", list)
    assert start_here(unstarted) == 0
    assert "install the glue-schema package" in capsys.readouterr().err
    unstarted.add(farm())
    assert (queue_count(unstarted), unstarted.search(base="o=glue")) == (2, [])


def test_without_slapd_the_packages_are_named(unstarted, monkeypatch, capsys):
    monkeypatch.setattr(installation, "find_program", lambda name: None)
    assert start_here(unstarted) == 1
    assert "openldap-servers" in capsys.readouterr().err


def test_a_copy_runs_where_apparmor_confines_slapd(unstarted, monkeypatch, tmp_path):
    program = installation.find_slapd().program.resolve()
    (tmp_path / ".".join(program.parts[1:])).touch()
    monkeypatch.setattr(server, "APPARMOR_PROFILES", tmp_path)
    assert start_here(unstarted) == 0
    assert Path(psutil.Process(unstarted.pid).exe()).parent == unstarted.state_dir / "directory"


@pytest.mark.parametrize(
    ("schemas", "modules"),
    [("etc/ldap/schema", "usr/lib/ldap"), ("etc/openldap/schema", "usr/lib64/openldap")],
    ids=["Debian", "RHEL"],
)
def test_unpacked_packages_bring_their_own_files(
    unstarted, monkeypatch, tmp_path, schemas, modules
):
    real, root = installation.find_slapd(), tmp_path / "openldap"
    libraries = installation.environment_for(real.program).get("LD_LIBRARY_PATH", "")
    for folder in (schemas, modules, "usr/sbin"):
        (root / folder).mkdir(parents=True)
    for folder in filter(None, libraries.split(":")[:1]):
        shutil.copytree(folder, root / "usr/lib" / Path(folder).name)
    shutil.copy(real.program, root / "usr/sbin")
    shutil.copy(real.core_schema, root / schemas)
    for name in ("back_mdb", "syncprov"):
        shutil.copy(real.module(name), root / modules)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "prefix", str(tmp_path))
        patch.setenv("PATH", str(root / "usr/sbin"))
        assert start_here(unstarted) == 0
    loaded = Path(f"/proc/{unstarted.pid}/maps").read_text()
    assert str(root / modules / "syncprov.so") in loaded
    assert str(root / schemas) in (unstarted.state_dir / "directory/slapd.conf").read_text()
