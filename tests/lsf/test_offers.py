"""What a queue takes and from whom, what the hosts have free, and what LSF keeps from us."""

import shlex

import pytest

from gisfarm.providers.base import Aliases
from gisfarm.runner import Result
from tests.lsf.cluster import BASIC_JSON, LONG, LONG_ALL, RULE, Cluster, json_listing
from tests.lsf.test_ibm import JOBS, RECORDS, version_10

EVERYONE = ("alice", "bob", "carol", "dan")
IDLE_ROW = "  1    0  Open:Active       -    -    -    - "


def with_lines(lines, cluster=None):
    """These lines are added to the queue `idle`, which is open to all and has all hosts."""
    last = "USERS:  all\nHOSTS:  all"
    return (cluster or Cluster()).replace(last, f"{lines}\n{last}", "bqueues -l")


def admitted(queue):
    return " ".join(u for u in EVERYONE if all(one.admits([u]) for one in queue.access))


@pytest.mark.parametrize(
    ("shares", "users"),
    [
        ("[alice, 10] ", "alice"),
        ("[alice, 10] [default, 1] ", "alice bob carol dan"),
        ("[alice,10] [others,1]", "alice bob carol dan"),
        ("[dan, 10]\n    [physics, 5]", "alice bob dan"),
        ("[physics/, 5]", "alice bob"),
        ("[physics@, 5]", "alice bob"),
    ],
)
def test_only_those_with_a_share_may_submit(shares, users):
    farm = with_lines(f"SCHEDULING POLICIES:  FAIRSAHRE\nUSER_SHARES:  {shares}").collect()
    assert (admitted(farm.queues[-1]), farm.problems) == (users, ())


def test_a_share_does_not_replace_the_list_of_users():
    cluster = Cluster().replace("USERS: physics/", "USER_SHARES: [bob,1] [dan,1]\nUSERS: physics/")
    assert admitted(cluster.queue("short")) == "bob"


@pytest.mark.parametrize(
    ("said", "problems"), [("No user group defined in the system", 0), ("LSF is down", 1)]
)
def test_shares_where_no_groups_are_listed(said, problems):
    cluster = with_lines("USER_SHARES: [alice, 1]")
    for users in ("physics/", "longusername_01 bio/", "science/"):
        cluster.replace(f"USERS: {users}", "USERS: all")
    cluster.answers["bugroup -w -r"] = Result("", f"{said}\n", 255)
    farm = cluster.collect()
    assert (admitted(farm.queues[-1]), len(farm.problems)) == ("alice", problems)


def test_why_a_queue_is_not_in_production():
    cluster = with_lines("SCHEDULING POLICIES:  BACKFILL  ONLY_INTERACTIVE")
    assert {
        q.name: (q.status, q.status_info) for q in cluster.collect().queues if q.status_info
    } == {
        "night": ("queueing", "its run window is shut"),
        "retired": ("draining", "it is closed"),
        "paused": ("queueing", "it is inactive"),
        "idle": ("draining", "it takes only interactive jobs"),
    }
    assert with_lines("SCHEDULING POLICIES:  NO_INTERACTIVE").queue("idle").status == "production"


def test_a_master_without_slots_keeps_no_queue_in_production():
    cluster = Cluster().replace("HOSTS:  all", "HOSTS: lsfmaster node03")
    assert cluster.queue("idle").status_info == "none of its nodes can take work"


@pytest.mark.parametrize(
    ("limits", "least", "most"),
    [
        ("", None, 14),
        (" TASKLIMIT\n 6", None, 6),
        (" TASKLIMIT\n 600", None, 14),
        (" PROCLIMIT\n 2 8", 2, 8),
        (" RUNLIMIT TASKLIMIT\n 60.0 min of 4 1 2 9", None, 9),
        (" MEMLIMIT PROCESSLIMIT TASKLIMIT THREADLIMIT\n 4 G 100 2 4 8 50", 2, 8),
        (" PROCESSLIMIT\n 3", None, 14),
    ],
)
def test_slots_for_one_job(limits, least, most):
    farm = with_lines(limits).collect()
    queue = farm.queues[-1]
    assert (queue.min_job_cpus, farm.capacity(queue).max_job_cpus) == (least, most)


@pytest.mark.parametrize(("cells", "most"), [("5 - - -", 5), ("9 3 - -", 3), ("- - - 2", 6)])
def test_a_job_must_fit_the_slots_of_the_queue_the_user_and_each_host(cells, most):
    farm = Cluster().replace(IDLE_ROW, f"1 0 Open:Active {cells} ").collect()
    assert farm.capacity(farm.queues[-1]).max_job_cpus == most


def test_the_recorded_slot_limits():
    queue = Cluster("openlava").queue("mcore")
    assert (queue.min_job_cpus, queue.max_job_cpus) == (2, 16)


@pytest.mark.parametrize(
    ("row", "total_free_used"),
    [
        ("ok - 8 5 2 1 0 2", (8, 3, 3)),
        ("closed_Adm - 8 1 1 0 0 0", (0, 0, 1)),
        ("closed_Excl - 8 1 1 0 0 0", (8, 0, 1)),
        ("ok_Powered - 8 0 0 0 0 0", (8, 8, 0)),
        ("closed_Power - 8 0 0 0 0 0", (0, 0, 0)),
    ],
)
def test_slots_of_a_host(row, total_free_used):
    cluster = Cluster().replace("HOSTS:  all", "HOSTS: node04")
    cluster.answers["bhosts -w"] = cluster.answers["bhosts -w"].partition("unavail")[0] + f"{row}\n"
    farm = cluster.collect()
    capacity = farm.capacity(farm.queues[-1])
    assert (capacity.total_cpus, capacity.free_cpus, capacity.used_cpus) == total_free_used


def reserved(window, slots="0/2"):
    """It is Friday 25 December 2026, after 09:00, and 3 slots are empty: 2 of them on node02."""
    cluster = Cluster().as_ibm()
    cluster.answers["brsvs -w"] = (
        "RSVID   TYPE  USER   NCPUS  RSV_HOSTS    TIME_WINDOW\n"
        f"alice#0 user  alice  0 / 6  node01:4 / 4 {window}\n"
        f"                            node02:{slots}\n"
    )
    return cluster


@pytest.mark.parametrize(
    ("window", "slots", "free"),
    [
        ("12/25/6/0-12/25/18/0", "0/2", 1),
        ("12/25/6/0-12/25/18/0", "1 / 2", 2),
        ("12/25/6/0-12/25/18/0", "-/4", 1),
        ("12/24/6/0-1/2/8/0", "0/2", 1),
        ("12/26/6/0-1/2/8/0", "0/2", 3),
        ("2026/1/1/0/0-2028/1/1/0/0", "0/2", 1),
        ("2027/1/1/0/0-2027/12/31/0/0", "0/2", 3),
        ("8:0-14:0 *", "0/2", 1),
        ("5:8:0-5:20:0 *", "0/2", 1),
        ("3:8:0-3:20:0 *", "0/2", 3),
    ],
)
def test_slots_in_an_active_reservation_are_not_free(window, slots, free):
    farm = reserved(window, slots).collect()
    assert (farm.capacity().free_cpus, farm.problems) == (free, ())


@pytest.mark.parametrize(
    ("answer", "problems"),
    [
        ("No reservation found\n", 0),
        (Result("", "No reservation found\n", 255), 0),
        (Result("", "not in the recording", 127), 0),
        (Result("", "LSF is down", 255), 1),
        ("RSVID\nr1 user alice node02:0/2 soon\n", 1),
    ],
)
def test_reservations_that_cannot_be_read_are_said(answer, problems):
    cluster = Cluster().as_ibm()
    cluster.answers["brsvs -w"] = answer
    assert len(cluster.collect().problems) == problems


@pytest.mark.parametrize(
    ("written", "zone"),
    [
        ("America/Port-au-Prince", "America/Port-au-Prince"),
        ("EDT", "UTC-04:00"),
        ("cet", "CET"),
        ("UTC", "UTC"),
        ("CST", "Asia/Shanghai"),
    ],
)
def test_a_zone_after_windows(written, zone):
    cluster = Cluster().replace("20:00-6:00", f"20:00-6:00 12-13 {written}")
    cluster.zone = "Asia/Shanghai"
    windows = list(map(str, cluster.queue("night").run_windows))
    assert windows == [f"20:00-06:00 {zone}", f"12:00-13:00 {zone}"]


def test_a_window_in_an_unknown_zone_is_not_guessed():
    farm = Cluster().replace("20:00-6:00", "20:00-6:00 XYZ").collect()
    assert (farm.queues[1].run_windows, farm.problems[0].detail) == ((), "XYZ")


def at_level(level, cluster):
    cluster.answers["bparams -a"] = f"\tMBD_SLEEP_TIME = 10\n\tSECURE_JOB_INFO_LEVEL = {level}\n"
    return cluster


@pytest.mark.parametrize(
    ("level", "listed", "hidden"),
    [(2, 15, True), (3, 3, True), (4, 0, True), (3, 16, False), (1, 15, False), (0, 3, False)],
)
def test_jobs_that_the_security_level_hides(level, listed, hidden):
    farm = at_level(level, version_10(json_listing(*RECORDS[:listed]))).collect()
    assert (farm.job_counts() is None, bool(farm.problems)) == (hidden, hidden)


def test_without_the_level_a_few_jobs_of_several_users_are_not_the_farm():
    assert version_10(json_listing(*RECORDS[:3])).collect().job_counts() is None


def test_level_1_hides_long_records():
    cluster = at_level(1, Cluster().as_ibm())
    cluster.answers[LONG] = RULE.join(cluster.answers[LONG].split(RULE)[:12]) + "\n"
    assert cluster.collect().job_counts() is None


def test_a_job_that_waits_for_a_range_of_slots_hides_nothing():
    wide = {"MIN_REQ_PROC": "4", "MAX_REQ_PROC": "16"}
    records = [one | wide if one["JOBID"] == "14" else one for one in RECORDS]
    in_text = Cluster().as_ibm().replace("16 Task(s)", "4-16 Task(s)")
    for cluster in (version_10(json_listing(*records)), in_text):
        assert at_level(3, cluster).collect().problems == ()
        assert cluster.jobs()["14"].cpus == 4


def test_gpus_of_a_job():
    records = [RECORDS[0] | {"GPU_ALLOC": "node01:0,1 node01:1 node02:0"}, *RECORDS[1:]]
    assert [job.gpus for job in version_10(json_listing(*records)).collect().jobs[:2]] == [3, None]


@pytest.mark.parametrize("exit_code", [99, 127])
def test_an_older_fix_pack_or_recording_has_the_basic_fields(exit_code):
    cluster = version_10(Result("", "<GPU_ALLOC> is not a valid field name", exit_code))
    cluster.answers[BASIC_JSON] = json_listing(*RECORDS)
    assert cluster.collect().jobs == JOBS
    assert LONG not in cluster.calls


def test_finished_jobs_that_cannot_be_listed_are_asked_for_again():
    cluster = Cluster()
    assert cluster.collect(finished_since=1).finished_jobs_failure is None
    cluster.answers[LONG_ALL] = Result("", "Failed in an LSF library call", 255)
    assert "library call" in cluster.collect(finished_since=1).finished_jobs_failure


def test_an_anonymized_cluster_offers_the_same():
    lines = "SCHEDULING POLICIES: ONLY_INTERACTIVE\nUSER_SHARES: [physics, 1]\n TASKLIMIT\n 2 4 8"
    cluster = at_level(3, with_lines(lines, reserved("8:0-14:0 *")))

    def offers():
        farm = cluster.collect()
        rules = [[len(one.rules) for one in queue.access] for queue in farm.queues]
        return rules, [(q.status_info, q.min_job_cpus, farm.capacity(q)) for q in farm.queues]

    before, provider, aliases = offers(), cluster.provider, Aliases()
    for line in {*cluster.calls, "bparams -a"}:
        argv = tuple(shlex.split(line))
        cluster.answers[line] = provider.anonymize(argv, cluster.answers[line], aliases)
        assert not any(name in cluster.answers[line] for name in ("alice", "physics", "node02"))
    assert offers() == before
