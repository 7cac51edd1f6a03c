"""An index that follows real sites by syncrepl."""

import contextlib
import json
import os
import signal
import socket
import threading

import pytest

from gisfarm.config.settings import Settings
from gisfarm.slapd.checkup import check_directory
from gisfarm.slapd.server import start
from tests.directory.farms import ALICE, farm, queue_entry, site_entries
from tests.support.certificates import Authority
from tests.support.command import free_port, wait_for
from tests.support.directory import PrivateDirectory, ldap_tool
from tests.support.standins import RECORDINGS

SHORT = "farmQueueName=short,farmJobManagerID=ce/jobmanager-slurm,farmSiteName={},o=grid"


@pytest.fixture
def site(directories):
    def start(name, config=""):
        started = directories(name, config)
        started.add(farm(name))
        return started

    return start


def following(**sites):
    return [f"--replicate={name}={site.url}" for name, site in sites.items()]


def queues(directory, site):
    """Each queue's free CPUs."""
    found = directory.search("(objectClass=farmQueue)", base=f"farmSiteName={site},o=grid")
    return {e.attributes["farmQueueName"][0]: int(e.attributes["farmFreeCPUs"][0]) for e in found}


def set_free_cpus(directory, site, count):
    change = f"changetype: modify\nreplace: farmFreeCPUs\nfarmFreeCPUs: {count}\n"
    directory.modify(f"dn: {SHORT.format(site)}\n{change}")


def status(index):
    sites = json.loads(index.gisfarm("directory", "status", "--json").stdout)["sites"]
    return {site["site"]: site for site in sites}


def test_changes_reach_the_index_and_only_what_is_public_does(site, directories):
    north, south = site("north"), site("south")
    index = directories("index", "", *following(north=north, south=south))
    wait_for(lambda: queues(index, "north") == queues(index, "south") == {"short": 4, "long": 4})
    assert not index.search("(|(objectClass=farmJob)(farmAuthorizedUser=*))")

    set_free_cpus(north, "north", 9)
    south.delete_tree(SHORT.format("south"))
    wait_for(lambda: (queues(index, "north")["short"], queues(index, "south")) == (9, {"long": 4}))

    listed = json.loads(index.gisfarm("queues", "--json", "--ldap", index.url).stdout)
    assert [(row["site"], row["queue"], row["restricted"]) for row in listed] == [
        ("north", "long", True),
        ("north", "short", False),
        ("south", "long", True),
    ]
    assert {(one["state"], one["lag_seconds"]) for one in status(index).values()} == {
        ("in sync", 0)
    }


def test_an_index_that_has_taken_too_much_memory_is_restarted(site, directories, monkeypatch):
    north = site("north")
    index = directories("index", "", *following(north=north))
    wait_for(lambda: len(queues(index, "north")) == 2)
    monkeypatch.delenv("GISFARM_STATE_DIR")
    settings, before = Settings(state_dir=index.state_dir), index.pid

    def is_warned():
        return any("memory" in one.message for one in check_directory(settings))

    assert (is_warned(), start(settings).action) == (False, "already running")
    monkeypatch.setattr("gisfarm.directory.instance.MAX_INDEX_MEGABYTES", 1)
    assert start(Settings(state_dir=north.state_dir)).action == "already running"
    assert (is_warned(), start(settings).action) == (True, "renewed")
    assert (index.pid != before, len(queues(index, "north"))) == (True, 2)
    set_free_cpus(north, "north", 9)
    wait_for(lambda: queues(index, "north")["short"] == 9)


def test_a_site_that_is_down_or_silent_delays_nobody_and_catches_up(site, directories):
    north, south = site("north"), site("south")
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent:
        address = f"ldap://127.0.0.1:{silent.getsockname()[1]}"
        mute = [f"--replicate=mute{number}={address}" for number in range(20)]
        index = directories("index", "", *mute, *following(north=north, south=south))
        wait_for(lambda: queues(index, "north") and queues(index, "south"))
        south.stop()
        set_free_cpus(north, "north", 9)
        wait_for(lambda: queues(index, "north")["short"] == 9)
        sites = status(index)
    assert (sites["south"]["state"], sites["south"]["queues"]) == ("unreachable", 2)
    assert (sites["mute0"]["state"], sites["north"]["state"]) == ("unreachable", "in sync")
    set_free_cpus(south.start(), "south", 1)
    wait_for(lambda: queues(index, "south")["short"] == 1)


@pytest.mark.parametrize("index_was_running", [True, False])
def test_a_rebuilt_site_replaces_its_old_copy(site, directories, index_was_running):
    north = site("north")
    config = f"directory: {{replicate: [{{site: north, url: '{north.url}', jobs: true}}]}}"
    index = directories("index", config)
    wait_for(lambda: len(index.search("(objectClass=farmJob)")) == 4)
    if not index_was_running:
        index.stop()
    north.wipe()
    top, jobmanager = site_entries("north")
    rebuilt = [queue_entry(jobmanager, name, farmFreeCPUs=7) for name in ("short", "new")]
    north.start().add([top, jobmanager, *rebuilt])
    index.start()
    wait_for(lambda: queues(index, "north") == {"short": 7, "new": 7})
    wait_for(lambda: not index.search("(objectClass=farmJob)"))
    set_free_cpus(north, "north", 2)
    wait_for(lambda: queues(index, "north") == {"short": 2, "new": 7})


def test_what_changed_while_the_index_was_stopped_arrives(site, directories):
    north = site("north")
    index = directories("index", "", *following(north=north))
    wait_for(lambda: len(queues(index, "north")) == 2)
    os.kill(index.pid, signal.SIGKILL)
    north.delete_tree(SHORT.format("north"))
    index.start(*following(north=north))
    wait_for(lambda: queues(index, "north") == {"long": 4})


def test_sites_are_added_and_removed(site, directories):
    north, south = site("north"), site("south")
    index = directories("index", "", *following(south=south))
    wait_for(lambda: queues(index, "south"))
    index.start(*following(north=north, south=south))
    set_free_cpus(south, "south", 9)
    wait_for(lambda: queues(index, "north") and queues(index, "south")["short"] == 9)
    assert "already running" in index.gisfarm("directory", "start").stdout
    index.start(*following(north=north))
    assert (list(status(index)), queues(index, "south")) == (["north"], {})
    index.configure(f"directory: {{replicate: [{{site: north, url: '{north.url}', jobs: true}}]}}")
    index.start(*following(north=north))
    wait_for(lambda: len(index.search("(objectClass=farmJob)")) == 4)


def test_a_site_under_another_name_is_reported_and_not_copied(site, directories):
    index = directories("index", "", *following(nord=site("north")))
    assert status(index)["nord"]["state"] == "empty"
    assert "publishes no site of this name" in index.gisfarm("directory", "status").stdout
    assert not index.search("(objectClass=farmQueue)")


def test_an_index_publishes_a_farm_of_its_own_under_another_name_only(site, directories):
    index = directories("index", "site: north", *following(north=site("north")))
    publish = ("publish", "--replay", RECORDINGS / "openpbs")
    assert "copies the site north" in index.gisfarm(*publish, expect=2).stderr
    index.configure("site: middle")
    index.gisfarm(*publish)
    wait_for(lambda: queues(index, "north"))
    assert {name: one["queues"] for name, one in status(index).items()} == {
        "middle": 10,
        "north": 2,
    }


def test_more_sites_than_a_thread_can_open_databases(directories):
    names = [f"site, {number}" for number in range(40)]
    source = directories("source")
    source.add(entry for name in names for entry in farm(name))
    index = directories("index", "", *following(**dict.fromkeys(names, source)))
    wait_for(lambda: len(index.search("(objectClass=farmQueue)", anonymous=True)) == 80)


def test_each_site_keeps_its_own_place_in_its_changes(site, directories):
    north, south = site("north"), site("south")
    index = directories("index", "", *following(north=north, south=south))
    wait_for(lambda: queues(index, "north") and queues(index, "south"))
    # South's change is the older one, and arrives after north's.
    south.stop()
    elsewhere = PrivateDirectory(south.state_dir, "")
    with elsewhere:
        set_free_cpus(elsewhere, "south", 1)
    set_free_cpus(north, "north", 9)
    wait_for(lambda: queues(index, "north")["short"] == 9)
    south.start()
    wait_for(lambda: queues(index, "south")["short"] == 1)


@contextlib.contextmanager
def mislabelling(port, old, new):
    """A stand-in for a faulty site: it relays a real one, with other names in its answers."""

    def relay(source, sink, edit):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 20):
                sink.sendall(edit(data))
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                real = socket.create_connection(("127.0.0.1", port))
                connections.append(client)
                for ends in ((client, real, bytes), (real, client, lambda d: d.replace(old, new))):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    connections = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"ldap://127.0.0.1:{listener.getsockname()[1]}", connections
        listener.shutdown(socket.SHUT_RDWR)


STRAY = SHORT.format("north").replace("short", "stray")


@pytest.mark.parametrize("by_renaming", [False, True], ids=["add", "rename"])
@pytest.mark.parametrize(
    "claimed",
    [
        STRAY.replace("north", "south"),
        SHORT.format("local"),
        "farmSiteName=new".ljust(len(STRAY) - len(",o=grid"), "w") + ",o=grid",
    ],
    ids=["in another site", "another site's entry", "a new site"],
)
def test_a_site_can_write_only_its_own_subtree(site, claimed, by_renaming):
    north, index = site("north"), site("local")
    index.add(farm("south"))

    def others():
        return [one for one in index.search("(objectClass=*)") if "=north," not in one.dn]

    before = others()
    with mislabelling(north.port, STRAY.encode(), claimed.encode()) as (url, connections):
        index.start(f"--replicate=north={url}")
        wait_for(lambda: len(queues(index, "north")) == 2)
        if by_renaming:
            change = "changetype: modrdn\nnewrdn: farmQueueName=stray\ndeleteoldrdn: 1\n"
            north.modify(f"dn: {SHORT.format('north')}\n{change}")
        else:
            north.add([queue_entry(site_entries("north")[1], "stray", farmFreeCPUs=666)])
        # The index refuses the change, and connects again.
        wait_for(lambda: len(connections) > 1)
    assert others() == before


@pytest.mark.parametrize("way", ["password", "certificate"])
def test_a_readers_index_holds_more_under_the_same_rules(site, directories, tmp_path, way):
    authority = Authority(tmp_path / "ca")
    (tmp_path / "password").write_text('a "quoted" \\ sécret\n', encoding="utf-8")
    tls = {**authority.issue()._asdict(), "ca_file": authority.ca_file, "port": free_port()}
    reader = {"name": "index", "password_file": "password", "subject": "/O=Grid/CN=index"}
    north = site("north", json.dumps({"directory": {"tls": tls, "readers": [reader]}}, default=str))
    replica = {"site": "north", "jobs": True, "ca_file": authority.ca_file}
    if way == "password":
        replica.update(url=north.url, start_tls=True)
        replica.update(bind_dn="cn=index,o=gisfarm", password_file="password")
    else:
        replica.update(authority.issue("/O=Grid/CN=index")._asdict())
        replica.update(url=f"ldaps://127.0.0.1:{tls['port']}")
    index = directories("index", json.dumps({"directory": {"replicate": [replica]}}, default=str))
    wait_for(lambda: len(index.search("(farmLocalUser=*)")) == 4)
    assert not index.search("(farmLocalUser=*)", anonymous=True)
    long = index.one(f"(farmAuthorizedUser={ALICE})", anonymous=True)
    assert "farmAuthorizedUser" not in long
    assert status(index)["north"]["state"] == "in sync"


def test_no_client_is_taken_for_a_follower(site, directories, tmp_path):
    authority = Authority(tmp_path / "ca")
    tls = {**authority.issue()._asdict(), "ca_file": authority.ca_file}
    config = json.dumps({"directory": {"tls": tls}}, default=str)
    index = directories("index", config, *following(north=site("north")))
    wait_for(lambda: len(queues(index, "north")) == 2)
    for subject, record in (
        ("/O=grid/CN=user", "dn: cn=user,o=grid\nchangetype: add\nobjectClass: device\n"),
        ("/O=grid", f"dn: {SHORT.format('north')}\nchangetype: delete\n"),
    ):
        ldap_tool("ldapmodify", *authority.bind_as(subject, index.url), input=record, expect=50)


def test_a_site_with_a_bad_certificate_is_not_followed(site, directories, tmp_path):
    authority = Authority(tmp_path / "ca")
    tls = {**authority.issue(expired=True)._asdict(), "port": free_port()}
    site("north", json.dumps({"directory": {"tls": tls}}, default=str))
    url = f"ldaps://127.0.0.1:{tls['port']}"
    replica = {"site": "north", "url": url, "ca_file": str(authority.ca_file)}
    index = directories("index", json.dumps({"directory": {"replicate": [replica]}}))
    wait_for(lambda: "retrying" in (index.state_dir / "directory/slapd.log").read_text())
    assert not queues(index, "north")
    assert "certificate has expired" in status(index)["north"]["problem"]


def test_glue_trees_are_followed_on_request(directories):
    north = directories("north", "{site: North Pole, schemas: [farm, glue2, glue1]}")
    north.gisfarm("publish", "--replay", RECORDINGS / "openpbs")
    replica = {"site": "North Pole", "url": north.url, "glue": ["glue2", "glue1"]}
    index = directories("index", json.dumps({"directory": {"replicate": [replica]}}))
    for base, kind in (("o=glue", "GLUE2ComputingShare"), ("o=grid", "GlueCE")):

        def dns(directory, base=base, kind=kind):
            found = directory.search(f"(objectClass={kind})", "1.1", base=base, anonymous=True)
            return {entry.dn for entry in found}

        assert len(dns(north)) == 10
        wait_for(lambda dns=dns: dns(index) == dns(north))


@pytest.mark.parametrize("option", ["north", "north=http://a", "=ldap://127.0.0.1"])
def test_a_wrong_option_is_refused(directory, option):
    assert (
        "--replicate"
        in directory.gisfarm("directory", "start", "--replicate", option, expect=2).stderr
    )
