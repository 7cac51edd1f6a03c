import pytest

from gisfarm.errors import CollectionError
from gisfarm.providers.lsf.values import hosts_and_slots
from gisfarm.runner import Result
from tests.lsf.cluster import LONG, LONG_ALL, SYSTEMS, Cluster, truth_of

REASON = " The queue has not enough job slots for the parallel job: 1 host;"


def test_counts_are_of_jobs_not_slots():
    cluster = Cluster()
    assert cluster.jobs()["14"].cpus == 16
    assert cluster.collect().job_counts(cluster.queue("normal")).idle == 4


def test_a_running_job():
    cluster = Cluster().replace("Project <genome>", "Project <genome>, User Group <bio>")
    job = cluster.jobs()["3"]
    assert (job.group, job.account, job.time_limit_seconds) == ("bio", "genome", 604800)
    assert (job.start_time, job.wall_seconds) == (1798188882, 609)


def test_a_run_limit_that_shares_its_line():
    shared = " CPULIMIT   RUNLIMIT\n 30.0 min of wn1   120.0 min of wn1"
    cluster = Cluster().replace(" RUNLIMIT                \n 120.0 min", shared)
    assert cluster.jobs()["1"].time_limit_seconds == 7200


@pytest.mark.parametrize("text", ["wn1:wn1:wn1:wn2", "3*wn1:wn2", "<3*wn1> <wn2>"])
def test_hosts_are_listed_once_for_each_slot(text):
    assert hosts_and_slots(text) == (("wn1", "wn2"), 4)


@pytest.mark.parametrize(
    ("status", "state"),
    [("SSUSP", "suspended"), ("UNKWN", "unknown"), ("ZOMBI", "unknown"), ("NEW", "unknown")],
)
def test_states(status, state):
    assert Cluster().replace("<USUSP>", f"<{status}>").jobs()["4"].state == state


@pytest.mark.parametrize(
    ("printed", "state", "public"),
    [
        (
            "Job dependency condition not satisfied;",
            "held",
            "Job dependency condition not satisfied",
        ),
        ("Dependency condition invalid: done(secret);", "held", "Dependency condition invalid"),
        ("Slot limit reached (User: dan, Limit Name: x);", "idle", "Slot limit reached"),
        ("User group <bio> is at its limit: 2 hosts;", "idle", "User group is at its limit"),
        ("Limit of alice reached in /bio/x;", "idle", "Limit of reached in"),
        ("Limit (bio) reached (User: dan; Group: bio);", "idle", "Limit"),
        ("Not enough of resource (mem);", "idle", "Not enough of resource (mem)"),
    ],
)
def test_pending_reasons_name_nobody(printed, state, public):
    job = Cluster().replace(REASON, f" {printed}").jobs()["8"]
    assert (job.state, job.pending_reason) == (state, public)


def test_the_whole_reason_has_its_names_but_no_counts_of_hosts():
    printed = " Closed by LSF administrator: n3;\n Job slot limit reached: 12 hosts;"
    job = Cluster().replace(REASON, printed).jobs()["8"]
    assert job.pending_detail == "Closed by LSF administrator: n3; Job slot limit reached"


def test_a_very_long_name():
    cluster = Cluster().replace("two words", "x" * 100_000)
    assert cluster.jobs().keys() == Cluster().jobs().keys()
    assert len(cluster.jobs()["2"].name) == 100_000


@pytest.mark.parametrize("system", SYSTEMS)
def test_without_uf_the_wrapped_listing_gives_the_same_jobs(system):
    cluster = Cluster(system)
    del cluster.answers[LONG], cluster.answers[LONG_ALL]
    # Volclava shows a run limit that comes from the queue only with -UF.
    wrapped, unwrapped = (
        [job._replace(time_limit_seconds=None) for job in source.collect().jobs]
        for source in (cluster, Cluster(system))
    )
    assert wrapped == unwrapped


@pytest.mark.parametrize("exit_code", [0, 254, 255])
def test_no_unfinished_job_found_is_zero_jobs(exit_code):
    cluster = Cluster()
    cluster.answers[LONG] = Result("", "No unfinished job found\n", exit_code)
    farm = cluster.collect()
    assert (farm.job_counts().total, farm.problems) == (0, ())


@pytest.mark.parametrize(
    "answer", ["", "\n", "Cannot connect to LSF. Please wait ...\n", "<html>\n"]
)
def test_silence_is_not_zero_jobs(answer):
    cluster = Cluster()
    cluster.answers[LONG] = answer
    with pytest.raises(CollectionError, match=f"`{LONG}` printed"):
        cluster.collect()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Status <USUSP>", "Stat?s"),
        ("Job <4>", "J?b"),
        ("<USUSP>, Queue <a_very", "<USUSP>, Queue <no_very"),
        (
            "Fri Dec 25 08:54:42: Started 2 Task(s) on Host(s) <big",
            "Fri Dec 45 08:54:42: Started on <big",
        ),
    ],
)
def test_one_unreadable_record_costs_at_most_its_job(old, new):
    farm = Cluster().replace(old, new, LONG).collect()
    # The short listing has the job, unless the record has no id or names an unknown queue.
    lost = {"4"} if "J?b" in new or "no_very" in new else set()
    assert {job.local_id for job in farm.jobs} == Cluster().jobs().keys() - lost
    assert [p.public for p in farm.problems] == [
        "`bjobs` printed job records that are unreadable: 1"
    ]


def test_records_that_are_all_unreadable_are_a_failure():
    with pytest.raises(CollectionError, match="unknown shape"):
        Cluster().replace("Status <", "Zustand <", LONG).collect()


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("volclava", {"6": ("completed", 0), "7": ("failed", 3), "15": ("cancelled", None)}),
        (
            "openlava",
            {"108": ("completed", 0), "109": ("cancelled", 130), "106[40]": ("cancelled", None)},
        ),
    ],
)
def test_finished_jobs_come_from_the_same_listing(system, expected):
    cluster = Cluster(system)
    farm = cluster.collect(finished_since=0)
    assert {f.job.local_id: (f.outcome, f.exit_code) for f in farm.finished_jobs} == expected
    assert farm.jobs == Cluster(system).collect().jobs
    assert LONG not in cluster.calls
    assert cluster.collect(truth_of(system)["captured_epoch"]).finished_jobs == ()


@pytest.mark.parametrize(
    ("ending", "outcome", "exit_code"),
    [
        ("Exited by signal 9.", "failed", 137),
        ("Exited with exit code 140.", "failed", 140),
        (
            "Exited with exit code 140.\nFri Dec 25 08:54:42: Completed <exit>; TERM_RUNLIMIT: x",
            "timeout",
            140,
        ),
        (
            "Exited with exit code 130.\nFri Dec 25 08:54:42: Completed <exit>; TERM_MEMLIMIT: x",
            "out_of_memory",
            130,
        ),
    ],
)
def test_outcomes(ending, outcome, exit_code):
    farm = Cluster().replace("Exited with exit code 3.", ending).collect(0)
    assert (farm.finished_jobs[0].outcome, farm.finished_jobs[0].exit_code) == (outcome, exit_code)


def test_failing_to_list_finished_jobs_is_no_failure():
    cluster = Cluster()
    cluster.answers[LONG_ALL] = Result("", "Permission denied", 255)
    assert cluster.collect(finished_since=0).jobs == Cluster().collect().jobs
