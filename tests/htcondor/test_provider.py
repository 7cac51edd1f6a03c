"""Ads that the lab cannot make, and the parsers on any input."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm import load_settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.errors import CollectionError
from gisfarm.grid import add_grid_information
from gisfarm.model import GPUModel, GridIdentity
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.providers.base import Aliases
from gisfarm.providers.htcondor.ads import Listing
from gisfarm.providers.htcondor.jobs import END_ATTRIBUTES, JOB_ATTRIBUTES
from gisfarm.providers.htcondor.provider import HtcondorProvider
from gisfarm.waits import WaitMemory, add_wait_estimates
from tests.htcondor.pool import DAEMONS, NOW, SLOT, Answer, Pool, ended, job, printed
from tests.support.samples import sample_snapshot

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(max_size=12)
    | st.sampled_from(["\n}\n,\n{\n", "/Expr(x)/", 2, 4, 11]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)
ADS = st.lists(st.dictionaries(st.text(max_size=5), VALUES, min_size=1, max_size=3), max_size=4)
OWNERS_OWN = sorted({*JOB_ATTRIBUTES, *END_ATTRIBUTES} - {"ClusterId", "ProcId", "JobStatus"})
TELLING = ["JobStatus", "QDate", "Cmd", "RemoteHost", "JobCurrentStartDate", "RequestCpus"]
TOKEN = {
    "AuthTokenIssuer": "https://iam.example/",
    "AuthTokenSubject": "abc",
    "AuthTokenGroups": "/cms,/cms/pilot",
}
PARTITIONABLE = {**SLOT, "PartitionableSlot": True, "TotalSlotCpus": 8, "TotalSlotMemory": 9000}


def listed(text, size=1 << 20):
    runner = Pool()
    runner.start = lambda argv: Answer(argv, text, size)
    return list(Listing(runner, ["condor_q"]))


@given(ADS, st.integers(1, 50))
def test_ads_are_read_whole_however_they_arrive(ads, size):
    assert listed(printed(ads), size) == ads


@given(ADS.filter(bool), st.data())
def test_a_listing_that_is_cut_anywhere_is_a_failure(ads, data):
    text = printed(ads).rstrip()
    with pytest.raises(CollectionError, match="cut off"):
        listed(text[: data.draw(st.integers(1, len(text) - 1))])


@given(st.dictionaries(st.sampled_from(OWNERS_OWN), VALUES), st.sampled_from([1, 2, 5, 7]))
def test_no_value_of_an_owners_costs_a_job(values, status):
    history = [ended(3, NOW, **values), ended(4, NOW, JobStatus=3, **values), ended(5, NOW)]
    farm = Pool([job(1, JobStatus=status, **values), job(2)], history=history).collect(0)
    assert [one.local_id for one in farm.jobs] == ["1.0", "2.0"]
    assert "5.0" in [one.job.local_id for one in farm.finished_jobs]
    for one in (*farm.jobs, *(end.job for end in farm.finished_jobs)):
        numbers = (one.cpus, one.gpus, one.submit_time, one.start_time, one.wall_seconds)
        assert all(n is None or (type(n) is int and 0 <= n < 2**38) for n in numbers)
        assert {type(one.user), type(one.name), type(one.account)} <= {str, type(None)}


@given(st.dictionaries(st.sampled_from(OWNERS_OWN), st.sampled_from(["a@secret", ["secret"]])))
def test_anonymous_ads_keep_no_text(values):
    output = printed([job(Environment="secret", **values)])
    provider = HtcondorProvider(Pool(), JobManagerSettings())
    anonymous = provider.anonymize(("condor_q", "-json"), output, Aliases())
    assert "secret" not in anonymous and listed(anonymous)[0]["ClusterId"] == 1


def test_an_ad_that_is_no_json_costs_only_itself():
    text = printed([job(1), job(2, Cmd=7), job(3)]).replace('"Cmd": 7', '"Cmd": real("INF")')
    farm = Pool(text).collect()
    assert [one.local_id for one in farm.jobs] == ["1.0", "3.0"]
    assert farm.problems[0].public.endswith("unreadable jobs: 1")


def test_attributes_may_have_any_letter_case():
    ad = {name.lower(): value for name, value in job(x509UserProxySubject="/CN=A").items()}
    assert Pool([ad]).collect().jobs[0].grid.subject == "/CN=A"


@pytest.mark.parametrize(
    ("slot", "expected"),
    [
        (PARTITIONABLE, ("busy", True, 8, 4, 4)),
        ({**PARTITIONABLE, "Memory": 0}, ("busy", True, 8, 0, 4)),
        ({**PARTITIONABLE, "Disk": 0}, ("busy", True, 8, 0, 4)),
        ({**PARTITIONABLE, "State": "Drained", "Cpus": 8}, ("offline", False, 8, 0, 0)),
        ({**SLOT, "State": "Matched"}, ("idle", True, 4, 0, 0)),
        ({**SLOT, "State": "Owner"}, ("offline", False, 4, 0, 0)),
        ({**SLOT, "Offline": True, "IsWakeAble": True}, ("asleep", True, 4, 4, 0)),
        ({**SLOT, "Offline": True}, ("offline", False, 4, 0, 0)),
    ],
)
def test_a_slots_state(slot, expected):
    (node,) = Pool(slots=[slot]).collect().nodes
    assert (node.state, node.usable, node.cpus, node.free_cpus, node.used_cpus) == expected


def test_an_absent_machine_is_down():
    absent = {**SLOT, "Name": "slot1@n2", "Machine": "n2", "Absent": True, "LastHeardFrom": 5}
    farm = Pool(absent=[absent]).collect()
    assert (farm.nodes[1].state, farm.nodes[1].since, farm.capacity()[:2]) == ("down", 5, (4, 4))


def test_gpus_of_one_model():
    slot = {**PARTITIONABLE, "TotalSlotGPUs": 4, "GPUs": 1, "GPUs_DeviceName": "H100"}
    assert Pool(slots=[slot]).collect().nodes[0].gpu_models == (GPUModel("H100", 4, 1),)


def test_a_collector_that_has_forgotten_machines_gives_no_healthy_farm():
    running = job(JobStatus=2, RemoteHost="slot1_1@n9", JobCurrentStartDate=10)
    farm = Pool([running]).collect()
    assert "collector lacks: 1" in farm.problems[0].public and farm.nodes[1].state == "unknown"
    assert not Pool([{**running, "RemotePool": "elsewhere"}]).collect().problems
    with pytest.raises(CollectionError, match="lists no slot"):
        Pool([running], slots=[]).collect()


@pytest.mark.parametrize("pool", [Pool(slots=[]), Pool(daemons=DAEMONS[:1])])
def test_without_slots_or_a_negotiator_nothing_starts(pool):
    assert [queue.status for queue in pool.collect().queues] == ["queueing"]


def test_owners_can_name_only_a_few_plain_queues():
    names = ["<b>", "a b", "x" * 65, 7, *(f"q{n}" for n in range(50)), "q49"]
    farm = Pool([job(n, NordugridQueue=name) for n, name in enumerate(names)]).collect()
    published = {queue.name for queue in farm.queues}
    assert len(published) == 20 and {"default", "q49"} <= published <= {"default", *names[4:]}
    assert farm.job_counts().total == len(names)


def test_queues_that_the_site_offers_are_there_without_jobs_and_owners_can_add_none(configure):
    offers = "{'*': {offer: false}, grid: {offer: true}, long: {offer: true}}"
    (settings,) = load_settings(configure(f"jobmanagers: [{{queues: {offers}}}]")).jobmanagers
    pool = Pool([job(1, NordugridQueue="grid"), job(2, NordugridQueue="mine")])
    farm = HtcondorProvider(pool, settings).collect()
    assert [(one.name, one.status) for one in farm.queues] == [
        (name, "production") for name in ("default", "grid", "long")
    ]
    assert [one.queues for one in farm.jobs] == [("grid",), ("default",)]


@given(st.lists(st.dictionaries(st.sampled_from(TELLING), st.sampled_from([2, 5, "a@b", []]))))
def test_a_job_is_read_the_same_alone_as_among_others(differences):
    ads = [job(n, **more) for n, more in enumerate(differences)]
    alone = [one for ad in ads for one in Pool([ad]).collect().jobs]
    assert list(Pool(ads).collect().jobs) == alone


def test_a_new_queue_waits_as_long_as_the_others_on_its_machines():
    farm = Pool([job(1, QDate=NOW - 7200), job(2, JobStatus=5, NordugridQueue="new")]).collect()
    settings, snapshot = load_settings(None), sample_snapshot(farm, collected_at=NOW)
    memory = WaitMemory(settings.state_path, snapshot)
    default, new = add_wait_estimates(settings, snapshot, Lifecycle(), memory).farm.queues
    assert new.estimated_wait_seconds == default.estimated_wait_seconds >= 7200


def test_a_parallel_job_has_all_its_slots():
    ad = job(JobStatus=2, JobUniverse=11, MaxHosts=3, RequestCpus=2, AllRemoteHosts="a@x,b@x,a@y")
    (one,) = Pool([ad]).collect().jobs
    assert (one.cpus, one.hosts) == (6, ("x", "y"))


@pytest.mark.parametrize(
    ("values", "account"),
    [
        ({"AccountingGroup": "group_a.b.ann"}, "group_a.b"),
        ({"AccountingGroup": "group_a"}, "group_a"),
        ({"AccountingGroup": "group_a.bo.smith", "AcctGroup": "group_a"}, "group_a"),
        ({"AccountingGroup": "group_a.bo", "AcctGroup": "claimed"}, "group_a"),
    ],
)
def test_the_account_is_the_group_that_is_charged(values, account):
    assert Pool([job(**values)]).collect().jobs[0].account == account


def test_a_token_names_a_grid_user_unless_it_is_the_pools_own():
    grid, local = (
        Pool([job(1, **TOKEN), job(2, **{**TOKEN, "AuthTokenIssuer": "x"})]).collect().jobs
    )
    assert grid.grid == GridIdentity(
        subject="abc", issuer="https://iam.example/", token_groups="/cms /cms/pilot"
    )
    assert local.grid is None


def test_the_vo_comes_from_voms_a_token_or_the_accounting_group(configure):
    vos = "{cms: {issuers: 'https://iam.example/'}, lhcb: {accounts: group_lhcb}}"
    settings = load_settings(configure(f"grid: {{vos: {vos}}}"))
    voms = {"x509UserProxySubject": "/CN=A", "x509UserProxyFirstFQAN": "/atlas/Role=pilot"}
    jobs = [job(1, **voms), job(2, **TOKEN), job(3, AcctGroup="group_lhcb"), job(4)]
    snapshot = add_grid_information(settings, sample_snapshot(Pool(jobs).collect()))
    assert [one.vo for one in snapshot.farm.jobs] == ["atlas", "cms", "lhcb", None]


def test_a_routed_job_has_its_ce_jobs_identity_if_each_points_to_the_other():
    ce = [job(70, RoutedToJobId="1.0", GlobalJobId="ce#70.0#9", **TOKEN)]
    ce += [job(71, RoutedToJobId="3.0", Owner="bo", **TOKEN)]
    jobs = [job(n, RoutedFromJobId=f"{source}.0") for n, source in ((1, 70), (2, 70), (3, 71))]
    routed, *others = Pool(jobs, ce=ce).collect().jobs
    assert routed.grid[:2] == ("ce#70.0#9", "abc") and [one.grid for one in others] == [None, None]
    assert "HTCondor-CE does not answer" in Pool(jobs, ce=None).collect().problems[0].public


def test_the_history_is_read_only_as_far_back_as_needed():
    history = [ended(n, NOW - n) for n in range(1, 3000)]
    # This one stayed listed, and left the queue long after its end.
    history.insert(3, ended(9999, 5))
    for seconds, pages in ((60, [250]), (600, [250, 2000])):
        pool = Pool(history=history)
        farm = pool.collect(NOW - seconds)
        assert (len(farm.finished_jobs), pool.pages) == (seconds, pages)
        assert farm.finished_jobs_kept_seconds > seconds
    assert Pool(history=history).collect(NOW - 5000).finished_jobs_kept_seconds == 2999


def test_a_history_that_fails_costs_only_finished_jobs():
    farm = Pool([job()], history=None).collect(0)
    assert len(farm.jobs) == 1 and not farm.problems
    assert "`condor_history" in farm.finished_jobs_failure


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"LastJobStatus": 5, "LastHoldReasonCode": 34}, ("out_of_memory", 130, 30)),
        ({"LastJobStatus": 5, "HoldReasonCode": 47}, ("timeout", 130, 30)),
        ({"LastJobStatus": 2, "LastHoldReasonCode": 34}, ("cancelled", 900, 800)),
        ({"LastJobStatus": 2, "CompletionDate": 130}, ("cancelled", 900, 800)),
        ({"LastJobStatus": 2, "JobTimeLimit": 790}, ("timeout", 900, 800)),
        ({"LastJobStatus": 2, "JobTimeLimit": 810}, ("cancelled", 900, 800)),
        ({"LastJobStatus": 4, "CompletionDate": 130}, ("completed", 130, 30)),
    ],
)
def test_a_removed_job_ends_with_its_last_run(values, expected):
    ad = ended(1, 900, JobStatus=3, JobCurrentStartDate=100, LastRemoteWallClockTime=30.0, **values)
    (one,) = Pool(history=[ad]).collect(0).finished_jobs
    assert (one.outcome, one.end_time, one.job.wall_seconds) == expected


@pytest.mark.parametrize("totals", ["", None, "Total for query: 10 jobs; 0 completed\n"])
def test_a_silent_condor_q_is_no_empty_queue(totals):
    pool = Pool()
    assert pool.collect().jobs == ()
    pool.totals = totals
    with pytest.raises(CollectionError, match="-totals"):
        pool.collect()


def test_a_job_that_comes_after_an_empty_listing_is_no_failure():
    pool = Pool()
    pool.totals, start = "1 job; 0 completed\n", pool.start

    def submitting(argv, env=None):
        pool.jobs = [job()] if "-totals" in argv else pool.jobs
        return start(argv, env)

    pool.start = submitting
    assert len(pool.collect().jobs) == 1
