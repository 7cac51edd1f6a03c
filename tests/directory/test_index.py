"""An index that follows real sites."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from gisfarm.ldif import Entry
from tests.directory.farms import ALICE, change_queues, farm, queue_entry, site_entries
from tests.support.certificates import Authority
from tests.support.command import free_port, wait_for
from tests.support.directory import PrivateDirectory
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


def log_of(index):
    return (index.state_dir / "directory/slapd.log").read_text()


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


def test_memory_is_flat_over_many_changes(site, directories):
    north = site("north")
    index = directories("index", "", *following(north=north))
    wait_for(lambda: len(queues(index, "north")) == 2)
    # Python's allocator takes a few thousand changes to reach its working size.
    change_queues(north, index, [SHORT.format("north")], range(10, 5000))
    used = []
    for first in range(5000, 13000, 500):
        change_queues(north, index, [SHORT.format("north")], range(first, first + 500))
        used.append(index.own_bytes())
    # The middle step, since a new thread or buffer takes much at once. syncrepl's was 140 kB.
    steps = sorted(after - before for before, after in zip(used, used[1:]))
    assert steps[len(steps) // 2] < 10_000


# A year ahead while the file FLAG exists. slapd does not start under libfaketime.
WRONG_CLOCK = """
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && !access(FLAG, F_OK)) now->tv_sec += 366 * 86400;
    return result;
}
int gettimeofday(struct timeval *now, void *zone) {
    int result = syscall(SYS_gettimeofday, now, zone);
    if (!access(FLAG, F_OK)) now->tv_sec += 366 * 86400;
    return result;
}
"""


def test_a_site_whose_clock_was_a_year_ahead_is_followed_again(site, directories):
    north = site("north")
    index = directories("index", "", *following(north=north))
    wait_for(lambda: len(queues(index, "north")) == 2)
    library, is_ahead = north.state_dir / "clock.so", north.state_dir / "ahead"
    compiler = ["gcc", "-shared", "-fPIC", f'-DFLAG="{is_ahead}"', "-xc", "-", "-o", library]
    subprocess.run(compiler, input=WRONG_CLOCK, text=True, check=True)
    north.stop()
    north.start(env={"LD_PRELOAD": str(library)})
    is_ahead.touch()
    set_free_cpus(north, "north", 9)
    ahead = north.one("(farmFreeCPUs=9)", "entryCSN")["entryCSN"][0]
    wait_for(lambda: queues(index, "north")["short"] == 9)

    is_ahead.unlink()
    set_free_cpus(north, "north", 1)
    assert int(north.one("(farmFreeCPUs=1)", "entryCSN")["entryCSN"][0][:4]) < int(ahead[:4])
    wait_for(lambda: queues(index, "north")["short"] == 1)

    north.stop()
    set_free_cpus(north.start(), "north", 2)
    wait_for(lambda: queues(index, "north")["short"] == 2)
    north.delete_tree(SHORT.format("north"))
    wait_for(lambda: queues(index, "north") == {"long": 4})
    assert status(index)["north"]["state"] == "in sync"


@pytest.mark.parametrize("changed", ["a queue", "a job"])
def test_a_copy_that_differs_is_behind_and_a_killed_follower_comes_back(site, directories, changed):
    north = site("north")
    config = f"directory: {{replicate: [{{site: north, url: '{north.url}', jobs: true}}]}}"
    index = directories("index", config)
    wait_for(lambda: len(index.search("(objectClass=farmJob)")) == 4)
    index.follower.suspend()
    try:
        if changed == "a queue":
            set_free_cpus(north, "north", 9)
            # The copy is now the newer one, by any clock.
            set_free_cpus(index, "north", 8)
        else:
            north.delete_tree(north.search("(objectClass=farmJob)")[0].dn)
        assert status(index)["north"]["state"] == "behind"
    finally:
        index.follower.kill()
    wait_for(lambda: status(index)["north"]["state"] == "in sync")


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_the_follower_ends_with_slapd(site, directories, how):
    index = directories("index", "", *following(north=site("north")))
    wait_for(lambda: queues(index, "north"))
    processes = [index.follower, index.follower.parent()]
    if how == "stopped":
        index.gisfarm("directory", "stop")
    else:
        os.kill(index.pid, signal.SIGKILL)
    wait_for(lambda: not any(Path(f"/proc/{one.pid}/cwd").exists() for one in processes))


def test_a_renamed_queue_takes_its_jobs_along(site, directories):
    north = site("north")
    config = f"directory: {{replicate: [{{site: north, url: '{north.url}', jobs: true}}]}}"
    index = directories("index", config)
    wait_for(lambda: len(index.search("(objectClass=farmJob)")) == 4)
    change = "changetype: modrdn\nnewrdn: farmQueueName=brief\ndeleteoldrdn: 1\n"
    north.modify(f"dn: {SHORT.format('north')}\n{change}")
    wait_for(lambda: {one.dn for one in index.search()} == {one.dn for one in north.search()})


def test_an_index_can_be_followed_in_turn(site, directories):
    north = site("north")
    region = directories("region", "", *following(north=north))
    world = directories("world", "", *following(north=region))
    set_free_cpus(north, "north", 9)
    wait_for(lambda: queues(world, "north") == {"short": 9, "long": 4})


@pytest.mark.parametrize("pushes", [True, False])
def test_a_later_releases_site_gives_what_the_index_knows(site_server, directories, pushes):
    def later(text):
        text = text.replace("farmWorstWait", "farmSecret").replace("'farmJob'", "'farmRack'")
        return text if pushes else text.partition("overlay syncprov")[0]

    server = site_server(edit=later)
    top, jobmanager = site_entries("north")
    rack = Entry(f"farmLocalJobID=1,{jobmanager.dn}", {"objectClass": ["farmRack"]})
    queue = queue_entry(jobmanager, "short", farmSecret=1, farmFreeCPUs=4)
    server.add([Entry("o=grid", {"objectClass": ["organization"]}), top, jobmanager, rack, queue])
    replica = {"site": "north", "url": server.url, "jobs": True}
    index = directories("index", json.dumps({"directory": {"replicate": [replica]}}))
    wait_for(lambda: queues(index, "north") == {"short": 4})
    set_free_cpus(server, "north", 9)
    wait_for(lambda: queues(index, "north") == {"short": 9})
    assert status(index)["north"]["state"] == "in sync"


def test_a_sites_referral_is_reported_and_spoils_no_search_of_the_index(site, directories):
    north = site("north")
    referral = {"objectClass": ["referral", "extensibleObject"], "ref": [f"{north.url}/ou=a"]}
    north.add([Entry("farmJobManagerID=b,farmSiteName=north,o=grid", referral)])
    index = directories("index", "", *following(north=north, south=site("south")))
    wait_for(lambda: queues(index, "south") and "refers to" in log_of(index))
    assert "refers to" in status(index)["north"]["problem"]
    assert "south" in index.gisfarm("queues").stdout


@pytest.mark.parametrize(
    "answer",
    [b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9, b"\x30\x84\x7f\xff\xff\xff", b"\x30\x03\x02\x01\x01"],
    ids=["another protocol", "a vast message", "half a message"],
)
def test_a_site_that_sends_nonsense_costs_only_its_own_copy(site, directories, answer):
    north = site("north")
    with socket.create_server(("127.0.0.1", 0)) as odd:
        option = f"--replicate=odd=ldap://127.0.0.1:{odd.getsockname()[1]}"
        index = directories("index", "", option, *following(north=north))
        odd.settimeout(60)
        with odd.accept()[0] as connection:
            connection.sendall(answer)
            wait_for(lambda: "sent what is not LDAP" in log_of(index))
    set_free_cpus(north, "north", 9)
    wait_for(lambda: queues(index, "north").get("short") == 9)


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


def test_many_sites(directories):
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
                for ends in ((client, real, bytes), (real, client, lambda d: d.replace(old, new))):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"ldap://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


STRAY = SHORT.format("north").replace("short", "stray")


@pytest.mark.parametrize("by_renaming", [False, True], ids=["add", "rename"])
@pytest.mark.parametrize(
    "claimed",
    [
        STRAY.replace("north", "south"),
        STRAY.replace("north", "nobod"),
        SHORT.format("local"),
        "farmSiteName=new".ljust(len(STRAY) - len(",o=grid"), "w") + ",o=grid",
    ],
    ids=["in another site", "below no entry", "another site's entry", "a new site"],
)
def test_a_site_can_write_only_its_own_subtree(site, claimed, by_renaming):
    north, index = site("north"), site("local")
    index.add(farm("south"))

    def others():
        return dict(one for one in index.search("(objectClass=*)") if "=north," not in one.dn)

    before = others()
    with mislabelling(north.port, STRAY.encode(), claimed.encode()) as url:
        index.start(f"--replicate=north={url}")
        wait_for(lambda: len(queues(index, "north")) == 2)
        if by_renaming:
            change = "changetype: modrdn\nnewrdn: farmQueueName=stray\ndeleteoldrdn: 1\n"
            north.modify(f"dn: {SHORT.format('north')}\n{change}")
        else:
            north.add([queue_entry(site_entries("north")[1], "stray", farmFreeCPUs=666)])
        wait_for(lambda: "outside this branch" in log_of(index))
        north.add([queue_entry(site_entries("north")[1], "later", farmFreeCPUs=1)])
        wait_for(lambda: "later" in queues(index, "north"))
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


def test_a_site_with_a_bad_certificate_is_not_followed(site, directories, tmp_path):
    authority = Authority(tmp_path / "ca")
    tls = {**authority.issue(expired=True)._asdict(), "port": free_port()}
    site("north", json.dumps({"directory": {"tls": tls}}, default=str))
    url = f"ldaps://127.0.0.1:{tls['port']}"
    replica = {"site": "north", "url": url, "ca_file": str(authority.ca_file)}
    index = directories("index", json.dumps({"directory": {"replicate": [replica]}}))
    wait_for(lambda: "certificate has expired" in log_of(index))
    assert not queues(index, "north")
    assert "certificate has expired" in status(index)["north"]["problem"]


def test_glue_trees_are_followed_on_request(directories):
    north = directories("north", "{site: North Pole, schemas: [farm, glue2, glue1]}")
    north.gisfarm("publish", "--replay", RECORDINGS / "openpbs")
    replica = {"site": "North Pole", "url": north.url, "glue": ["glue2", "glue1"]}
    index = directories("index", json.dumps({"directory": {"replicate": [replica]}}))
    wait_for(lambda: status(index)["North Pole"]["state"] == "in sync")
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
