import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.model import Job
from gisfarm.providers.slurm.jobs import public_reason
from tests.slurm.support import (
    UNRECORDED,
    collect_text,
    further,
    job,
    node,
    partition,
    text_provider,
)


def jobs_of(*records):
    return collect_text(squeue="".join(records)).jobs


def test_a_running_job():
    assert jobs_of(job("7", NodeList="n[1-2]", Account="physics")) == (
        Job(
            *("7", "running", ("short",), "ann", "users", "physics", "fit", 2),
            *(1700000000, 1700000100, 900, 3600, None, ("n1", "n2")),
        ),
    )


def test_a_pending_job_has_no_start_although_slurm_estimates_one():
    (found,) = jobs_of(job(State="PENDING", Reason="Priority", NodeList="", Partition="a,b"))
    assert (found.start_time, found.wall_seconds, found.hosts) == (None, None, ())
    assert (found.queues, found.pending_reason) == (("a", "b"), "Priority")


@pytest.mark.parametrize("name", ["a|b", "my first run", "x\n71|RUNNING|forged\n", "\n", "|"])
def test_free_text_stays_in_its_field(name):
    (found,) = jobs_of(job("70", Name=name, Account=name, UserName=name))
    assert (found.local_id, found.name, found.account, found.user) == ("70", name, name, name)


@given(st.lists(st.text(min_size=1), max_size=5))
def test_any_names_come_back(names):
    found = jobs_of(*(job(str(n), Name=name, Account=name) for n, name in enumerate(names)))
    assert [one.name for one in found] == names


def test_a_pending_array_counts_each_task():
    found = jobs_of(job("80_[3-6,9%2]", State="PENDING"))
    assert [one.local_id for one in found] == ["80_3", "80_4", "80_5", "80_6", "80_9"]


def test_parts_of_a_heterogeneous_job():
    found = jobs_of(job("90+0", NumCPUs="2"), job("90+1", NumCPUs="8"))
    assert [(one.local_id, one.cpus) for one in found] == [("90+0", 2), ("90+1", 8)]


@pytest.mark.parametrize(
    ("state", "reason", "expected"),
    [
        ("PENDING", "Resources", "idle"),
        ("PENDING", "None", "idle"),
        ("PENDING", "JobArrayTaskLimit", "idle"),
        ("PENDING", "JobHeldAdmin", "held"),
        ("PENDING", "JobHoldMaxRequeue", "held"),
        ("PENDING", "DependencyNeverSatisfied", "held"),
        ("PENDING", "BeginTime", "held"),
        ("PENDING", "launch failed requeued held", "held"),
        ("PENDING", "launch_failed_requeued_held", "held"),
        ("SPECIAL_EXIT", "None", "held"),
        ("EXPEDITING", "None", "idle"),
        ("COMPLETING", "JobHeldUser", "running"),
        ("CONFIGURING", "None", "running"),
        ("STOPPED", "None", "suspended"),
        ("OF_A_LATER_RELEASE", "None", "unknown"),
    ],
)
def test_states(state, reason, expected):
    assert jobs_of(job(State=state, Reason=reason))[0].state == expected


@pytest.mark.parametrize("state", ["COMPLETED", "CANCELLED", "OUT_OF_MEMORY", "REVOKED"])
def test_a_job_that_is_gone_is_not_listed(state):
    assert jobs_of(job(State=state)) == ()


@pytest.mark.parametrize(
    ("reason", "public"),
    [
        ("QOSMaxJobsPerUserLimit", "QOSMaxJobsPerUserLimit"),
        ("ReqNodeNotAvail, UnavailableNodes:n3", "ReqNodeNotAvail"),
        (
            "Job's account not permitted to use this partition (gpu allows atlas not cms)",
            "account not permitted to use this partition",
        ),
        (
            "uid 1001 not in group permitted to use this partition (gpu). groups allowed: staff",
            "not in group permitted to use this partition",
        ),
        ("Reservation ann_3 was deleted", "ReservationDeleted"),
        ("burst_buffer/lua: no room for ann", "Other"),
        ("ann", "Other"),
    ],
)
def test_a_reason_names_nobody(reason, public):
    assert jobs_of(job(State="PENDING", Reason=reason))[0].pending_reason == public
    assert public_reason(public) == public
    whole = jobs_of(job(State="PENDING", Reason=reason))[0].pending_detail
    assert whole == (None if reason == public else reason)


def test_values_that_cannot_be_read_are_unknown():
    odd = dict.fromkeys(("SubmitTime", "StartTime", "TimeUsed", "NumCPUs"), "INVALID")
    (found,) = jobs_of(job(**odd, TimeLimit="UNLIMITED", NodeList="n[9-1]", Name=""))
    assert found == Job("1", "running", ("short",), "ann", "users")


@pytest.mark.parametrize("odd", [job("2_[1-9999999999]"), job("2_[1,3..."), job(Partition="")])
def test_one_odd_job_spares_the_others(odd):
    farm = collect_text(squeue=job("5") + odd + job("6"))
    assert [one.local_id for one in farm.jobs] == ["5", "6"]
    assert [problem.public for problem in farm.problems] == ["1 of squeue's jobs cannot be read"]


def test_a_group_without_a_name_keeps_its_number():
    assert [one.group for one in jobs_of(job("1"), job("2", GroupID="4711"))] == ["users", "4711"]


def test_equal_values_are_shared():
    first, second = jobs_of(job("1", NumCPUs="1"), job("2"))
    for field in ("queues", "user", "name", "submit_time", "hosts"):
        assert getattr(first, field) is getattr(second, field)


def test_the_calls_do_not_grow_with_the_farm():
    provider = text_provider(squeue="".join(job(str(n), GroupID=str(n)) for n in range(300)))
    assert len(provider.collect(0).jobs) == 300
    assert provider.runner.calls == [
        "squeue",
        "ping",
        "config",
        "partitions",
        "nodes",
        "reservations",
        "getent",
    ]


@pytest.mark.parametrize("before", range(3))
def test_the_last_task_of_a_stepped_array_is_asked_for(before):
    others = "".join(job(f"7_{n}", State="PENDING") for n in range(before))
    tasks = "".join(job(f"8_{n}", State="PENDING") for n in range(1, 11, 2))
    farm = collect_text(squeue=others + tasks, ranges=job("8_[1-11:2]", State="PENDING"))
    assert [one.local_id for one in farm.jobs[before:]] == [f"8_{n}" for n in range(1, 12, 2)]
    assert len(collect_text(squeue=tasks, ranges=UNRECORDED).jobs) == 5


def test_an_array_without_a_step_costs_no_second_listing():
    provider = text_provider(squeue="".join(job(f"8_{n}", State="PENDING") for n in range(30)))
    assert len(provider.collect().jobs) == 30
    assert "ranges" not in provider.runner.calls


def test_gpus_among_a_jobs_resources():
    assert jobs_of(job(**{"tres-alloc": "cpu=1,gres/gpu=2,gres/gpu:a100=2"}))[0].gpus == 2


@pytest.mark.parametrize(
    ("request_", "gpus"),
    [
        (("N/A", "gres:gpu:a100:2", "N/A"), 4),
        (("N/A", "gres/gpu", "N/A"), 2),
        (("gres/gpu:3", "gres/gpu:1", "N/A"), 3),
        (("N/A", "N/A", "cpu=2,gres/gpu=1"), 6),
        (("N/A", "gres:shard:2", "N/A"), None),
    ],
)
def test_gpus_that_accounting_does_not_track(request_, gpus):
    farm = collect_text(
        0,
        nodes=node(Gres="gpu:4", CfgTRES="cpu=8"),
        squeue=job("1") + job("2", State="COMPLETED"),
        gpu_jobs=further(1, 2, 6, *request_) + further(2, 2, 6, *request_),
    )
    assert (farm.jobs[0].gpus, farm.finished_jobs[0].gpus, farm.problems) == (gpus, gpus, ())


@pytest.mark.parametrize(
    ("fields", "is_asked"),
    [
        ({"Partition": "short"}, False),
        ({"Partition": "short,gpu"}, True),
        ({"Partition": "gpu", "State": "COMPLETED"}, True),
    ],
)
def test_gpus_are_asked_for_only_when_a_job_may_have_some(fields, is_asked):
    provider = text_provider(
        nodes=node() + node("g1", Gres="gpu:4", CfgTRES="cpu=8"),
        partitions=partition() + partition("gpu", Nodes="g1"),
        squeue=job("1", **fields),
        gpu_jobs="",
    )
    assert provider.collect(0).problems == ()
    assert ("gpu_jobs" in provider.runner.calls) == is_asked
