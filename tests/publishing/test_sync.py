"""What reaches the directory, through OpenLDAP's tools and through ldap3 alone."""

import time

import pytest

from gisfarm.config import Settings, load_settings
from gisfarm.directory import client, readback, tools
from gisfarm.directory.choice import writing_target
from gisfarm.directory.ledger import Ledgers, Origin
from gisfarm.directory.sync import JobSet, RefusedError, Synchronizer
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Change, Entry
from gisfarm.model import GridIdentity, Queue
from gisfarm.model.changes import compare_jobs
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of
from tests.support.directory import SiteServer
from tests.support.published import by_name, comparable, stamps
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

ORIGIN = Origin("server", "farm", None)
AWKWARD = [
    "fit\nfarmJobState: running",
    " go",
    ":go",
    "Åsa",
    "caf\ufffd",
    "my dn: test",
    "a\\2Cb",
    " ",
]


@pytest.fixture(params=["tools", "ldap3"], autouse=True)
def way(request, monkeypatch):
    if request.param == "ldap3":
        monkeypatch.setattr(tools, "find_tool", lambda name: None)


class Publisher:
    """Publishes farms one after another, as runs of `publish` would."""

    def __init__(self, server):
        self.server, self.jobs, self.serial = server, (), 0

    def __call__(self, now=NOON, verify_every=3600, meanwhile=None, **farm):
        settings = load_settings()
        snapshot = sample_snapshot(sample_farm(**farm))
        self.tree = tree_of(snapshot, "farm", Settings(), Renderer())
        self.jobs, changes = compare_jobs(self.jobs, snapshot.farm.jobs)
        self.serial += 1
        jobs = JobSet(self.jobs, str(self.serial), str(self.serial - 1), changes)
        ledgers, pen = Ledgers(settings.state_path), client.Writer(writing_target(settings))
        sync = Synchronizer(pen, ledgers, now, verify_every, lambda *_: None)
        for ledger in ledgers.others(ORIGIN.server, ()):
            sync.read_ahead(ledger)
        if meanwhile:
            for reading in sync._read_ahead.values():
                reading.result()
            meanwhile()
        sync.apply(sync.plan(self.tree, jobs, ORIGIN))

    def is_exact(self):
        expected = [
            *self.tree.entries,
            *self.tree.node_entries(),
            *self.tree.job_entries(self.jobs),
        ]
        return comparable(self.server.search(base=self.tree.root.dn)) == comparable(expected)

    def dn(self, filter):
        return self.server.search(filter)[0].dn


@pytest.fixture
def publish(directory):
    return Publisher(directory)


@pytest.mark.parametrize("verify_every", [3600, 0])
def test_only_what_differs_is_written(publish, directory, verify_every):
    jobs = [sample_job(name) for name in ("7_[1,3]", "8+0", "#9 ", "10")]
    publish(jobs=jobs)
    before = stamps(directory)
    publish(jobs=jobs, verify_every=verify_every)
    assert stamps(directory) == before
    publish(jobs=[*jobs[:3], sample_job("10", name="other")], verify_every=verify_every)
    written = {dn for dn, stamp in stamps(directory).items() if stamp != before[dn]}
    assert written == {publish.dn("(farmLocalJobID=10)"), publish.tree.root.dn}
    assert publish.is_exact()


def test_awkward_values_survive_adding_and_updating(publish, directory):
    for names in (AWKWARD, AWKWARD[::-1]):
        grid = GridIdentity(description="[\r\n a = 1;\0\n]\n")
        publish(jobs=[sample_job(str(n), name=name, grid=grid) for n, name in enumerate(names)])
        jobs = by_name(directory.search(), "farmLocalJobID")
        assert [jobs[str(n)]["farmJobName"] for n in range(len(names))] == [[one] for one in names]
        assert publish.is_exact()


def test_an_empty_name_costs_only_its_attribute(publish, directory):
    publish(jobs=[sample_job(name="")])
    assert "farmJobName" not in directory.one("(farmLocalJobID=1)")


def test_queues_that_differ_in_case_stay_apart(publish, directory):
    publish(queues=(Queue("GPU", priority=1), Queue("gpu", authorized_vos=("k", "K"))), jobs=())
    assert directory.one("(farmQueueName=GPU)")["farmPriority"] == ["1"]
    assert sorted(directory.one("(farmQueueName=gpu)")["farmAuthorizedVO"]) == ["K", "k"]


def test_subjects_that_differ_in_blanks_stay_apart(publish, directory):
    subjects = ("/CN=Ann  Lee", "/CN=Ann Lee")
    publish(queues=(Queue("q", authorized_subjects=subjects),), jobs=())
    assert tuple(sorted(directory.one("(farmQueueName=q)")["farmAuthorizedUser"])) == subjects


@pytest.mark.parametrize("verify_every", [3600, 0])
def test_a_queue_goes_with_its_jobs_and_a_job_can_move(publish, verify_every):
    publish(jobs=[sample_job("1"), sample_job("2")])
    publish(queues=(Queue("new"),), jobs=[sample_job("2", queue="new")], verify_every=verify_every)
    assert publish.is_exact()


def test_nothing_outside_the_own_subtree_is_touched(publish, directory):
    publish()
    site = publish.tree.parents[-1].dn
    directory.add([Entry(f"farmJobManagerID=other,{site}", {"objectClass": ["farmJobManager"]})])
    directory.modify(f"dn: {site}\nchangetype: modify\nadd: description\ndescription: ours\n")
    foreign = {dn: s for dn, s in stamps(directory).items() if publish.tree.root.dn not in dn}
    publish(queues=(), jobs=(), verify_every=0)
    assert len(foreign) == 3
    assert foreign.items() < stamps(directory).items()


def test_a_wiped_directory_is_whole_after_the_next_run(publish, directory):
    publish()
    directory.delete_tree("o=grid")
    publish()
    assert publish.is_exact()


@pytest.mark.parametrize("later", [{"verify_every": 0}, {"now": NOON + 3600}, {"now": NOON - 5}])
def test_edits_by_hand_are_repaired_on_request_hourly_and_after_a_clock_jump(publish, later):
    publish()
    publish.server.delete_tree(publish.dn("(farmLocalJobID=2)"))
    queue = publish.dn("(farmQueueName=short)")
    publish.server.modify(
        f"dn: {publish.dn('(farmLocalJobID=1)')}\nchangetype: modify\nreplace: farmCPUs\n"
        "farmCPUs: 99\n-\nadd: description\ndescription: x\n\n"
        f"dn: {queue}\nchangetype: modify\ndelete: farmTotalCPUs\n-\nadd: farmPriority\n"
        f"farmPriority: 1\n\ndn: farmLocalJobID=666,{queue}\nobjectClass: farmJob\n"
    )
    publish(now=NOON + 3599)
    assert not publish.is_exact()
    publish(**later)
    assert publish.is_exact()


def test_what_was_read_ahead_is_dropped_once_another_publisher_has_written(publish, directory):
    publish()
    job, root = publish.dn("(farmLocalJobID=1)"), publish.tree.root.dn
    theirs = (
        f"dn: {job}\nchangetype: delete\n\n"
        f"dn: {root}\nchangetype: modify\nreplace: farmHealth\nfarmHealth: ok\n"
    )
    publish(verify_every=0, meanwhile=lambda: directory.modify(theirs))
    assert publish.is_exact()


def test_a_name_cannot_pose_as_the_lines_of_an_entry_that_is_read_back(publish):
    publish(jobs=[sample_job("1", name="fit", gpus=1)])
    publish(jobs=[sample_job("1", name="fit\nfarmGPUs: 1")], verify_every=0)
    assert publish.is_exact()


@pytest.mark.parametrize("second", ["child", "same", "replacement", "unrelated"])
def test_a_batch_overtakes_only_one_that_it_does_not_depend_on(
    publish, directory, monkeypatch, second
):
    publish()
    queue = f"farmQueueName=new,{publish.tree.root.dn}"
    job, other = (f"farmLocalJobID={n},{publish.dn('(farmQueueName=short)')}" for n in (1, 7))
    new_job = {"objectClass": ["farmJob"]}
    changes = {
        "child": [
            Change("add", queue, {"objectClass": ["farmQueue"]}),
            Change("add", f"farmLocalJobID=7,{queue}", new_job),
        ],
        "same": [Change("add", other, new_job), Change("modify", other, {"farmCPUs": ["2"]})],
        "replacement": [Change("delete", job, {}), Change("add", other, new_job)],
        "unrelated": [Change("add", other, new_job), Change("modify", job, {"farmCPUs": ["2"]})],
    }[second]
    writer, begun = client.Writer(writing_target(load_settings())), []
    write = writer.client.write

    def held_back(batch):
        time.sleep(0.3 * (batch[0] is changes[0]))
        begun.extend(batch)
        return write(batch)

    monkeypatch.setattr(writer.client, "write", held_back)
    monkeypatch.setattr(client, "BATCH_CHANGES", 8)
    assert list(writer.apply(changes)) == [(1, []), (1, [])]
    assert begun == (changes[::-1] if second == "unrelated" else changes)


def test_a_read_back_finds_the_odd_ones_among_many(publish, directory, monkeypatch):
    monkeypatch.setattr(readback, "_BLOCK_RECORDS", 4)
    jobs = [sample_job(str(n)) for n in range(20)]
    publish(jobs=jobs)
    before = stamps(directory)
    publish(jobs=[*jobs[:6], *jobs[7:19], sample_job("19", name="other")], verify_every=0)
    written = {dn for dn, stamp in stamps(directory).items() if stamp != before[dn]}
    assert publish.dn("(farmLocalJobID=19)") in written
    assert sum(dn.startswith("farmLocalJobID") for dn in written) == 1
    assert publish.is_exact()


def test_a_refusal_after_an_edit_by_hand_is_mended_in_the_same_run(publish, directory):
    publish()
    directory.delete_tree(publish.dn("(farmQueueName=long)"))
    publish(jobs=[sample_job("2", "held", "long")])
    assert publish.is_exact()


def test_one_refused_entry_spares_the_others_and_is_reported_each_time(publish, directory):
    for _ in range(2):
        with pytest.raises(RefusedError, match=r"1 change.*farmLocalJobID=é.*farmCPUs.*error 21"):
            publish(jobs=[sample_job("1"), sample_job("é", cpus="060"), sample_job("3")])
    assert sorted(by_name(directory.search(), "farmLocalJobID")) == ["1", "3"]


@pytest.mark.parametrize("connection", SiteServer.WAYS)
def test_a_sites_own_server(connection, site_server, configure):
    server = site_server()
    configure(server.ldap_settings(connection))
    publish = Publisher(server)
    publish()
    publish(jobs=[sample_job("3")], verify_every=0)
    assert publish.is_exact()


def test_a_partial_read_deletes_nothing(site_server, configure):
    server = site_server()
    configure(server.ldap_settings())
    publish = Publisher(server)
    publish(jobs=[sample_job(str(n)) for n in range(20)])
    server.stop()
    server.printed = server.printed.replace("unlimited", "10")
    # A rootdn knows no limits, so read as an ordinary user.
    configure(f"ldap: {{url: '{server.start().url}'}}")
    before = stamps(server)
    with pytest.raises(DirectoryError, match="size limit"):
        publish(jobs=[], verify_every=0)
    assert stamps(server) == before


def test_a_full_database_is_named_holds_the_queues_and_mends_once_the_farm_fits(
    site_server, configure
):
    server = site_server(max_size="3MB")
    configure(server.ldap_settings())
    publish = Publisher(server)
    with pytest.raises(DirectoryError, match="probably full"):
        publish(jobs=[sample_job(str(n), name="x" * 20_000) for n in range(200)])
    assert server.one("(farmQueueName=short)")["farmTotalJobs"] == ["200"]
    publish(jobs=[sample_job(f"new{n}", name="x" * 20_000) for n in range(20)])
    assert publish.is_exact()
