"""The reader against real slapd, through ldapsearch and through ldap3."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.directory import tools
from gisfarm.directory.client import _whole_records, escape_filter_value
from gisfarm.directory.reader import JobFilter, Reader, WithheldError
from gisfarm.directory.records import parse_time
from gisfarm.directory.target import Target
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Entry, format_entry, parse_ldif
from tests.directory.farms import ALICE, ASA, farm, job_entry, queue_entry, site_entries
from tests.support.command import free_port
from tests.support.directory import PrivateDirectory


@pytest.fixture(params=["ldapsearch", "ldap3"])
def client(request, monkeypatch):
    if request.param == "ldap3":
        monkeypatch.setattr(tools, "find_tool", lambda name: None)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with PrivateDirectory(tmp_path_factory.mktemp("reader") / "state", "") as directory:
        directory.add([*farm("north"), *farm("Süd, Ost", age=7200)])
        yield directory


@pytest.fixture
def admin(filled, client, monkeypatch):
    monkeypatch.setenv("GISFARM_STATE_DIR", str(filled.state_dir))
    return Reader.of(load_settings())


@pytest.fixture
def anonymous(filled, client):
    return Reader([Target(filled.url)])


def test_queues_come_with_their_site_and_jobmanager(admin):
    listing = admin.listing("north")
    long, short = listing.queues
    assert listing.jobmanagers == [short.jobmanager] == admin.jobmanagers("north")
    assert (short.site, short.jobmanager.id, short.name) == (
        "north",
        "ce/jobmanager-slurm",
        "short",
    )
    assert (short.status, short.jobmanager.health, short.free_cpus) == ("production", "ok", 4)
    assert (short.max_wall_seconds, long.max_wall_seconds) == (3600, None)
    assert (short.is_restricted, long.is_restricted, long.authorized_vos) == (
        False,
        True,
        ("kelp",),
    )


def test_expired_data_is_unknown_although_its_publisher_never_said_so(admin):
    queue = admin.listing("Süd, Ost").queues[0]
    assert (queue.site, queue.status, queue.jobmanager.health) == ("Süd, Ost", "unknown", "stale")
    assert queue.attributes["farmQueueStatus"] == ["production"]


def test_subject_lists_are_fetched_only_on_request(admin):
    assert "farmAuthorizedUser" not in admin.listing("north").queues[0].attributes
    long = admin.listing("north", attributes=["farmAuthorizedUser"]).queues[0]
    assert set(long.attributes["farmAuthorizedUser"]) == {ALICE, ASA}


@pytest.mark.parametrize(("subject", "listed"), [(ASA, True), (ALICE[:-1], False), ("*", False)])
def test_anyone_can_test_a_subject(anonymous, subject, listed):
    long, short = anonymous.listing("north", subject=subject).queues
    assert (long.lists_subject, short.lists_subject) == (listed, None)


def test_a_job_has_all_its_fields(admin):
    (job,) = admin.jobs(JobFilter("north", ids=["9"]), with_descriptions=True)
    assert job == (
        *("north", "ce/jobmanager-slurm", "9", "running", ("short",), "alice", "fit", 12, None),
        *(1_000_000_000, None, None, ("n1", "n2"), "gsiftp://ce/1", ALICE, "[\nx = 1;\n]"),
        *[None] * (len(job) - 16),
    )
    assert admin.jobs(JobFilter("north", ids=["9"]))[0].description is None
    assert admin.jobs(JobFilter("north", ids=["10"]))[0].queues == ("short", "long")


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"queues": ["long"]}, {"10", "11"}),
        ({"states": ["idle", "held"], "users": ["alice"]}, {"10", "11"}),
        ({"users": [ALICE, "bob"]}, {"9", "7_[1,3]"}),
        ({"ids": ["7_[1,3]", "gsiftp://ce/1"]}, {"9", "7_[1,3]"}),
        ({"name_contains": "fit"}, {"9", "11"}),
        ({"name_contains": "(2)*"}, {"11"}),
        ({"users": ["*"]}, set()),
        ({"queues": ["x)(objectClass=*"]}, set()),
    ],
)
def test_jobs_are_filtered_by_the_server(admin, where, ids):
    wanted = JobFilter("north", **where)
    assert {job.local_id for job in admin.jobs(wanted)} == ids
    assert admin.count_jobs(wanted) == len(ids)


def test_pages_make_up_the_whole(admin):
    pages = [admin.jobs(limit=3, offset=offset) for offset in (0, 3, 6, 9)]
    assert list(map(len, pages)) == [3, 3, 2, 0]
    assert [job for page in pages for job in page] == admin.jobs()


def test_a_filter_on_withheld_owners_is_an_error_and_not_an_empty_answer(anonymous):
    assert {job.user for job in anonymous.jobs()} == {None}
    with pytest.raises(WithheldError):
        anonymous.jobs(JobFilter(users=["alice"]))


def test_an_unknown_site_is_empty(admin):
    assert admin.listing("nowhere") == ([], [])


def test_the_next_server_is_tried_when_one_fails(filled, client):
    closed = [Target(f"ldap://127.0.0.1:{free_port()}") for _ in range(2)]
    reader = Reader([*closed, Target(filled.url)])
    assert len(reader.listing().queues) == 4
    assert len(reader.jobs()) == 8
    assert (reader.target.url, len(reader.failures)) == (filled.url, 2)
    with pytest.raises(DirectoryError, match=f"(?s){closed[0].url}.*refused.*{closed[1].url}"):
        Reader(closed).listing()


def test_an_answer_cut_by_a_size_limit_is_a_failure(site_server, client):
    server = site_server(edit=lambda text: text.replace("sizelimit unlimited\n", ""))
    top, jobmanager = site_entries("north")
    queue = queue_entry(jobmanager, "short")
    server.add([Entry("o=grid", {"objectClass": ["organization"]}), top, jobmanager, queue])
    server.add(job_entry(queue, str(number)) for number in range(600))
    for limit in (None, 550):
        with pytest.raises(DirectoryError, match="size limit"):
            Reader([Target(server.url)]).jobs(limit=limit)
    assert len(Reader([Target(server.url, server.BIND_DN, server.password_file)]).jobs()) == 600


def test_a_referral_is_not_passed_over(directory, client):
    directory.add(farm("north"))
    south = "farmSiteName=south,o=grid"
    elsewhere = f"ldap://127.0.0.1:{directory.port}/ou=elsewhere"
    directory.add(
        [Entry(south, {"objectClass": ["referral", "extensibleObject"], "ref": [elsewhere]})]
    )
    reader = Reader([Target(directory.url)])
    for read in (reader.listing, reader.jobs):
        with pytest.raises(DirectoryError, match=f"refers to {elsewhere}.* incomplete"):
            read()
    with pytest.raises(DirectoryError, match=r"refers to another server.*elsewhere"):
        reader.jobmanagers("south")
    assert len(reader.jobmanagers("north")) == 1


def test_a_refused_certificate_is_named_by_both_clients(site_server, client):
    server = site_server(certificate={"expired": True})
    for url in (server.ldaps_url, server.url):
        target = Target(url, start_tls=url == server.url, ca_file=server.ca_file)
        with pytest.raises(DirectoryError, match="certificate has expired"):
            Reader([target]).listing()


@pytest.mark.parametrize(
    "text", ["20010909014640Z", "20010909014640.5Z", "20010909071640+0530", "20010909011640-0030"]
)
def test_every_form_of_a_time_is_read(text):
    assert parse_time(text) == 1_000_000_000


@given(st.text())
def test_a_filter_value_stands_for_itself(text):
    escaped = escape_filter_value(text)
    first, *rest = escaped.split("\\")
    assert not set(escaped) & set("()*\0 ")
    assert first.encode() + b"".join(bytes.fromhex(p[:2]) + p[2:].encode() for p in rest) == (
        text.encode()
    )


@given(st.lists(st.text(min_size=1), max_size=5), st.integers(1, 40))
def test_entries_do_not_depend_on_how_the_output_arrives(values, size):
    entries = [Entry("o=grid", {"description": [value]}) for value in values]
    output = "".join(map(format_entry, entries)).encode()
    texts = _whole_records(output[at : at + size] for at in range(0, len(output), size))
    assert [entry for text in texts for entry in parse_ldif(text)] == entries
