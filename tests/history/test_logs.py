"""The values that come out of each batch system's log."""

from datetime import timezone

import pytest

from gisfarm.model.windows import time_zone
from tests.history.helpers import RECORDINGS, SAMPLES, has, read, read_clean
from tests.support.command import public

MARCH_FIRST = 1772323200
PBS_END = "12/25/2026 10:20:27;E;{};user=ann jobname={} queue=q ctime=5 start=6 end=9 {}"
SONAR_HEADER = (
    "JobID|JobIDRaw|User|Account|State|Start|End|AveCPU|AveDiskRead|AveDiskWrite|AveRSS|AveVMSize|"
    "ElapsedRaw|ExitCode|Layout|MaxRSS|MaxVMSize|MinCPU|ReqCPUS|ReqMem|ReqNodes|Reservation|Submit|"
    "Suspended|SystemCPU|TimelimitRaw|UserCPU|NodeList|Partition|AllocTRES|Priority|JobName\n"
)


@pytest.fixture
def log(tmp_path):
    def write(*lines):
        file = tmp_path / "log"
        file.write_text("\n".join(lines), encoding="utf-8")
        return file

    return write


def test_openpbs():
    failed, deleted, done = read_clean(RECORDINGS / "openpbs/accounting.log")
    has(deleted, local_id="2.pbsa", outcome="cancelled", user="carol", start_time=None)
    has(deleted, submit_time=1798189310, end_time=1798189311)
    has(failed, cluster="pbsa", local_id="1.pbsa", outcome="failed", exit_code=3, project=None)
    has(done, submit_time=1798189309, start_time=1798189309, end_time=1798189312, wall_seconds=2)
    has(done, outcome="completed", user="alice", group="physics", queue="short", name="done_ok")
    has(done, cpus=1, hosts=("na1",), used_memory_mb=6, time_limit_seconds=3600)


def test_torque():
    (job,) = read_clean(RECORDINGS / "torque/accounting.log")
    has(job, cluster="tq", local_id="0.tq.example.org", outcome="failed", wait_seconds=2, cpus=1)


def test_pbs_tasks_are_jobs_and_their_parent_is_not(log):
    lines = (PBS_END.format(job_id, "n", "") for job_id in ("4[].srv", "4[1].srv"))
    assert [job.local_id for job in read_clean(log(*lines))] == ["4[1].srv"]


def test_a_pbs_job_name_overrides_nothing(log):
    (job,) = read_clean(log(PBS_END.format("4.srv", "x user=root end=7", 'account="a b"')))
    has(job, user="ann", end_time=9, project="a b")


def test_pbs_durations_in_both_forms(log):
    used = "resources_used.cput=95 resources_used.walltime=00:02:10"
    has(*read_clean(log(PBS_END.format("4.srv", "n", used))), cpu_seconds=95, wall_seconds=130)


def test_pbs_logs_of_other_sites():
    jobs = {job.local_id: job for job in read_clean(public("pbs/mixed-xdmod/accounting.log"))}
    assert [job.cpus for job in jobs.values()] == [32, 32, 4, 65, 12, 28, 28, 28, 48]
    has(jobs["6464684.anonhost"], project="anonaccount", cpu_seconds=36996, hosts=("n404",))
    has(jobs["3073070.[hostname_1]"], outcome="timeout", gpus=4, requested_memory_mb=185547)

    jobs, complaints = read(public("pbs/torque-apel/accounting.log"))
    assert [job.wall_seconds for job in jobs] == [0, 69784, 0, 12767, 12767, 12144, 56]
    assert [complaint.split(":")[1] for complaint in complaints] == ["1", "9"]


def test_openlava():
    done, killed, task = read_clean(SAMPLES / "openlava.lsb.acct")
    has(done, local_id="108", outcome="completed", name='quick "3" slots', cpus=3, hosts=("wn1",))
    has(done, submit_time=1798758023, start_time=1798758025, end_time=1798758027, used_memory_mb=5)
    has(killed, outcome="cancelled", exit_code=130, user="cms001", queue="grid")
    has(task, local_id="106[40]", outcome="cancelled", start_time=None, cpu_seconds=None, cpus=2)


def test_volclava():
    jobs = read_clean(SAMPLES / "volclava.lsb.acct")
    assert [(job.local_id, job.outcome, job.exit_code) for job in jobs] == [
        ("7", "failed", 3),
        ("6", "completed", 0),
        ("15", "cancelled", None),
    ]


def test_ibm_lsf(log):
    wide, narrow = read_clean(public("lsf/xdmod-9.1/lsb.acct"))
    has(wide, local_id="404717", cpus=128, node_count=8, run_seconds=40368, project="anonproject")
    has(wide, cpu_seconds=5794523, used_memory_mb=10474)
    has(narrow, cpus=8, node_count=4)
    line = public("lsf/xdmod-9.1/lsb.acct-utf8").read_text(encoding="utf-8", errors="replace")
    line = line.replace(" 64 60.0 ", " 32 60.0 ").replace('0 "" 0 "" -1 "/', '0 "" 5 "" -1 "/')
    has(*read_clean(log(line)), outcome="timeout")


def test_sacct():
    done, failed, *cancelled = read_clean(SAMPLES / "sacct.txt", chosen_zone=timezone.utc)
    has(done, cluster="lab", local_id="7", submit_time=MARCH_FIRST + 8 * 3600, wait_seconds=600)
    has(done, wall_seconds=90000, time_limit_seconds=172800, cpu_seconds=259200, cpus=4)
    has(done, requested_memory_mb=8192, used_memory_mb=1536, hosts=("n01", "n02"), exit_code=0)
    has(failed, local_id="8_1", outcome="failed", exit_code=3, cpu_seconds=None)
    assert [job.local_id for job in cancelled] == ["8_2", "8_3"]
    has(cancelled[0], outcome="cancelled", start_time=None, hosts=(), exit_code=None)


def test_sacct_of_another_site(log):
    jobs = read_clean(log(SONAR_HEADER + public("slurm/unknown2025-sonar/sacct-P.txt").read_text()))
    outcomes = [job.outcome for job in jobs]
    counts = [outcomes.count(one) for one in ("completed", "failed", "cancelled", "timeout")]
    assert (counts, len(jobs)) == ([49, 2, 5, 3], 59)
    assert all(job.wall_seconds == job.end_time - job.start_time for job in jobs if job.start_time)


def test_sacct_times_are_in_the_configured_zone(configure):
    configure("jobmanagers: [{provider: slurm, timezone: Asia/Tokyo}]")
    assert read_clean(SAMPLES / "sacct.txt")[0].submit_time == MARCH_FIRST - 3600


def test_sacct_across_the_end_of_summer_time(log):
    file = log(
        "JobID|State|Submit|Start|End|Elapsed",
        "1|COMPLETED|2026-10-25T02:40:00|2026-10-25T02:50:00|2026-10-25T02:10:00|00:20:00",
    )
    (job,) = read_clean(file, chosen_zone=time_zone("Europe/Rome"))
    assert (job.wait_seconds, job.end_time - job.start_time) == (600, 1200)


def test_sacct_names_may_hold_bars_and_words_of_the_header(log):
    file = log("JobID|JobName|State|End|", "1|a|b|FAILED|99|", "2|JobID|REQUEUED|99|")
    assert [(job.name, job.outcome) for job in read_clean(file)] == [
        ("a|b", "failed"),
        ("JobID", "preempted"),
    ]


@pytest.mark.parametrize("separator", "|,;\t")
def test_sacct_saved_by_a_spreadsheet(log, separator):
    rows = (["JobID", "JobName", "End"], ["1", "a|,;b", "1970-01-01 02:00:00+01:00"])
    file = log(*(separator.join(f'"{cell}"' for cell in row) for row in rows))
    has(*read_clean(file), name="a|,;b", end_time=3600)


def test_sacct_without_times_is_refused_once(log):
    jobs, (complaint,) = read(log("JobID|JobName|State|ExitCode", *["1|a|FAILED|1:0"] * 2))
    assert (jobs, "has no End" in complaint) == ([], True)


def test_swf():
    ran, cancelled, failed = read_clean(SAMPLES / "trace.swf")
    has(ran, cluster="trace", submit_time=10**9, start_time=10**9 + 10, end_time=10**9 + 110)
    has(ran, queue="short", user="7", cpus=4, cpu_seconds=360, used_memory_mb=8)
    has(cancelled, outcome="cancelled", start_time=None, end_time=10**9 + 90, cpus=8, queue="2")
    has(failed, outcome="failed", cpu_seconds=None)


def test_a_public_trace():
    jobs = read_clean(public("traces/SDSC-Par-1996-3.1-cln.swf.gz"))
    assert (len(jobs), sum(job.outcome == "failed" for job in jobs)) == (32135, 814)
    has(jobs[0], submit_time=820090437, wait_seconds=392395, core_seconds=64 * 19025, queue="qf64l")


@pytest.mark.parametrize(
    ("config", "published", "sample", "cluster"),
    [
        ("", {}, "volclava.lsb.acct", "asked"),
        ("", {"a": "lsf", "b": "pbs"}, "volclava.lsb.acct", "a"),
        ("jobmanagers: [{cluster: mine}]", {}, "volclava.lsb.acct", "mine"),
        ("jobmanagers: [{cluster: mine}]", {"lab": "slurm"}, "sacct.txt", "mine"),
        ("jobmanagers: [{provider: pbs, cluster: mine}]", {"a": "slurm"}, "sacct.txt", "lab"),
        ("history: {ccjl: {resource_id: {redfin: sharcnet.redfin}}}", {}, "four.ccjl", "redfin"),
    ],
)
def test_the_default_cluster(configure, config, published, sample, cluster):
    configure(config)
    assert {job.cluster for job in read_clean(SAMPLES / sample, published)} == {cluster}


def test_several_possible_clusters_need_a_choice():
    file, published = SAMPLES / "volclava.lsb.acct", {"a": "lsf", "b": "lsf"}
    assert read(file, published) == (
        [],
        [f"{file}: its jobs could be of a or b; say which with --cluster"],
    )
    assert read_clean(file, published, chosen_cluster="b")[0].cluster == "b"
