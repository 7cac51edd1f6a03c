import grp
import os
import pwd
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.errors import ConfigError
from gisfarm.grid import add_grid_information, authorization, users
from gisfarm.model import AccessList, JobCounts, Problem, Queue
from gisfarm.model.queues import either
from tests.grid.conftest import GROUPS, USERS
from tests.support.samples import sample_farm, sample_job, sample_snapshot

MAPFILE = '"/CN=Ann" ann\n"/CN=Pooled" .atlas\n"/CN=Both" nobody-here,cms01\n'
CONFIG = "grid: {mapfile: map, vos: {atlas: , cms: {users: .cms, accounts: cmsprod}}}"


def only(kind, *names):
    return AccessList(kind, tuple((True, name) for name in names))


def all_but(kind, *names):
    return AccessList(kind, (*((False, name) for name in names), (True, "*")))


@pytest.fixture(autouse=True)
def mapfile(tmp_path):
    (tmp_path / "map").write_text(MAPFILE)
    return tmp_path / "map"


@pytest.mark.parametrize(
    ("access", "subjects", "vos"),
    [
        ((), "Ann Both Pooled", "atlas cms"),
        ((only("user", "ann"),), "Ann", ""),
        ((only("user", "atlas*"),), "Pooled", "atlas"),
        ((only("user", "atlasprd"),), "", "atlas"),
        ((only("user", "cms01"),), "Both", "cms"),
        ((all_but("user", "atlas001", "ann"),), "Both Pooled", "atlas cms"),
        ((all_but("user", "atlas*"),), "Ann Both", "cms"),
        ((only("group", "atlas"),), "Pooled", "atlas"),
        ((only("group", "gpu", "cms"),), "Ann Both", "cms"),
        ((all_but("group", "atlas"),), "Ann Both", "cms"),
        ((only("group", "staff"),), "", ""),
        ((only("account", "cmsprod"),), "Both", "cms"),
        ((all_but("account", "atlas"),), "Ann Both", "cms"),
        ((only("group", "atlas", "gpu"), all_but("user", "atlas*")), "Ann", ""),
        (either([(only("user", "ann"),), (only("group", "cms"),)]), "Ann Both", "cms"),
    ],
)
def test_access_lists_decide(completed, name_service, access, subjects, vos):
    (queue,) = completed(CONFIG, queues=(Queue("q", access=access),)).queues
    assert queue.authorized_subjects == tuple(f"/CN={name}" for name in subjects.split())
    assert (queue.authorized_vos, queue.restricted) == (tuple(vos.split()), True)


def test_the_batch_systems_accounts_outrank_the_configuration(completed, name_service):
    accounts = (("theory", ("ann",)), ("cmsprod", ("someone",)))
    queues = tuple(Queue(name, access=(only("account", name),)) for name, _ in accounts)
    theory, cms = completed(CONFIG, queues=queues, account_users=accounts).queues
    assert (theory.authorized_subjects, theory.authorized_vos) == (("/CN=Ann",), ())
    assert (cms.authorized_subjects, cms.authorized_vos) == ((), ("cms",))


def test_name_service_that_lists_nothing_is_asked_once(completed, name_service):
    name_service.lists = False
    queues = (Queue("q", access=(only("group", "atlas", "gpu"),)),)
    (queue,) = completed(CONFIG, queues=queues).queues
    assert queue.authorized_subjects == ("/CN=Ann", "/CN=Pooled")
    assert queue.authorized_vos == ("atlas",)
    asked = name_service.questions
    assert completed(CONFIG, queues=queues).queues == (queue,)
    assert name_service.questions == asked > 0


def test_vo_pattern_covers_mapped_users_unknown_here(completed, name_service, mapfile):
    mapfile.write_text("/CN=A lhcb-a\n/CN=B other\n")
    queues = (Queue("q", access=(only("account", "lhcb"),)),)
    config = "grid: {mapfile: map, vos: {lhcb: {users: 'lhcb*', accounts: lhcb}}}"
    assert completed(config, queues=queues).queues[0].authorized_subjects == ("/CN=A",)


def test_real_users_and_groups(completed, mapfile):
    me = pwd.getpwuid(os.getuid())
    mapfile.write_text(f'"/CN=Me" {me.pw_name}\n"/CN=Stranger" nobody-here\n')
    queue = Queue("q", access=(only("group", grp.getgrgid(me.pw_gid).gr_name),))
    assert completed(CONFIG, queues=(queue,)).queues[0].authorized_subjects == ("/CN=Me",)


PATTERNS = st.sampled_from([*USERS, *GROUPS, "*", "atlas*", "*1", "g*", "other"])
RULES = st.lists(st.tuples(st.booleans(), PATTERNS), max_size=4).map(tuple)


LISTS = st.one_of(
    st.builds(AccessList, st.just("user"), RULES, st.just("any"), st.just(0)),
    st.builds(
        AccessList,
        st.just("group"),
        RULES,
        st.sampled_from(["any", "first", "primary"]),
        st.just(0),
    ),
)


@given(st.lists(st.lists(LISTS, max_size=3).map(tuple), min_size=1, max_size=3))
def test_sets_give_the_same_verdicts_as_the_model(completed, name_service, mapfile, ways):
    def passes(user, one):
        primary = [name for name, (gid, _) in GROUPS.items() if gid == USERS.get(user)]
        others = [name for name, (_, members) in GROUPS.items() if user in members]
        groups = primary if one.groups == "primary" else primary + others
        return one.admits([user] if one.kind == "user" else groups)

    names, access = ["ghost", *USERS], either(ways)
    mapfile.write_text("".join(f"/CN={user} {user}\n" for user in names))
    admitted = [user for user in names if any(all(passes(user, one) for one in w) for w in ways)]
    (queue,) = completed("grid: {mapfile: map}", queues=(Queue("q", access=tuple(access)),)).queues
    assert queue.authorized_subjects == tuple(f"/CN={user}" for user in sorted(admitted))


def test_equal_lists_are_one_object(completed):
    queues = (Queue("a"), Queue("b", access=(all_but("user", "mallory"),)))
    first, second = completed(CONFIG, queues=queues).queues
    assert first.authorized_subjects is second.authorized_subjects


def test_unreadable_mapfile_does_not_open_the_queues(completed):
    farm = completed("grid: {mapfile: missing}")
    assert {(queue.restricted, queue.authorized_subjects) for queue in farm.queues} == {(True, ())}
    assert farm.problems[0].public == "the grid-mapfile cannot be read"


def test_vos_of_the_mapfile_join_the_configured_ones(completed, mapfile):
    mapfile.write_text('"/ATLAS/Role=production" atlasprd\n"/lhcb" .lhcb\n')
    assert completed(CONFIG).queues[0].authorized_vos == ("atlas", "cms", "lhcb")


def test_jobs_are_counted_by_vo(completed, name_service):
    jobs = (
        sample_job("1", "running", user="x", group="atlas"),
        sample_job("2", "held", user="x", account="cmsprod")._replace(queues=("short", "long")),
        sample_job("3", "idle", user="cms01"),
        sample_job("4", "idle", user="atlasprd"),
        sample_job("5", "running"),
    )
    short, long = completed(CONFIG, jobs=jobs).queues
    assert dict(short.vo_job_counts) == {"atlas": JobCounts(1, 1), "cms": JobCounts(0, 1, 1)}
    assert dict(long.vo_job_counts) == {"atlas": JobCounts(), "cms": JobCounts(held=1)}
    assert completed(CONFIG, jobs=jobs, sees_all_jobs=False).queues[0].vo_job_counts == ()


def test_stale_snapshot_keeps_its_counts(completed):
    farm = completed(CONFIG, jobs=(sample_job(group="atlas"),))
    stale = sample_snapshot(replace(farm, jobs=()), failure=Problem("down"))
    assert add_grid_information(load_settings(), stale).farm.queues == farm.queues


@pytest.mark.parametrize("vos", ["{'a b': }", "{atlas: , ATLAS: }"])
def test_bad_vo_names_are_refused(completed, vos):
    with pytest.raises(ConfigError, match=r"gisfarm\.yaml:1: grid: vos: '"):
        completed(f"grid: {{vos: {vos}}}")


def test_nothing_configured_costs_nothing(state_dir):
    snapshot = sample_snapshot(sample_farm())
    assert add_grid_information(load_settings(), snapshot) is snapshot
    assert not state_dir.exists()
    code = "import sys, gisfarm.grid; print([m for m in sys.modules if 'gisfarm.grid.' in m])"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True)
        == "['gisfarm.grid.cache']\n"
    )


def test_unlisted_pool_is_found_however_it_is_numbered(completed, name_service, mapfile):
    name_service.lists = False
    mapfile.write_text("/CN=Pooled .cms\n")
    queues = (Queue("q", access=(only("group", "cms"),)),)
    assert completed(CONFIG, queues=queues).queues[0].authorized_subjects == ("/CN=Pooled",)


def test_verdicts_are_kept_until_their_grounds_change(
    completed, name_service, mapfile, monkeypatch
):
    def admitted(*access, config=CONFIG, **fields):
        (queue,) = completed(config, queues=(Queue("q", access=access),), **fields).queues
        return " ".join([*queue.authorized_subjects, *queue.authorized_vos]).replace("/CN=", "")

    gpu, theory = only("group", "gpu"), only("account", "theory")
    assert admitted(gpu) == "Ann"
    with monkeypatch.context() as patch:
        patch.delattr(authorization, "Judge")
        assert admitted(gpu) == "Ann"
    name_service.groups["gpu"] = grp.struct_group(("gpu", "x", 9003, ["cms01"]))
    assert admitted(gpu) == "Both cms"
    mapfile.write_text(MAPFILE.replace(" ann", " cms01"))
    assert admitted(gpu) == "Ann Both cms"
    assert admitted(gpu, config="grid: {mapfile: map}") == "Ann Both"
    assert admitted(theory) == ""
    assert admitted(theory, account_users=(("theory", ("atlas001",)),)) == "Pooled"


def test_unlisted_group_is_asked_about_again(completed, name_service, monkeypatch):
    name_service.lists = False
    queues = (Queue("q", access=(only("group", "gpu"),)),)
    assert completed(CONFIG, queues=queues).queues[0].authorized_subjects == ("/CN=Ann",)
    name_service.groups["gpu"] = grp.struct_group(("gpu", "x", 9003, []))
    later = users.time.time() + users.LOOKUP_SECONDS + 1
    monkeypatch.setattr(users.time, "time", lambda: later)
    assert completed(CONFIG, queues=queues).queues[0].authorized_subjects == ()


def test_a_vo_none_of_whose_members_has_an_account_is_refused_where_one_is_needed(
    completed, name_service
):
    queues = (Queue("q", access=(only("account", "?*"),)),)
    for user, vos in (("ann", ()), ("atlas001", ("atlas",))):
        farm = completed(CONFIG, queues=queues, account_users=(("theory", (user,)),))
        assert farm.queues[0].authorized_vos == vos
