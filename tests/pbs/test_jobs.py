"""Single jobs, with the inputs that other tools are known to have misread."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.errors import CollectionError
from gisfarm.providers.pbs import values
from tests.pbs.servers import job_record, listing_of, record


def job_of(state="Q", **attributes):
    (job,) = listing_of(job_record("1.hub", state, **attributes)).jobs.values()
    return job


def test_a_wrapped_value_is_read_whole():
    job = job_of("R", exec_host="wn01/0-7+wn02/0-7+w\n\tn03/0-3")
    assert (job.hosts, job.cpus) == (("wn01", "wn02", "wn03"), 20)


def test_a_shell_function_in_the_environment():
    variables = "A=1,BASH_FUNC_hi%%=() {  echo hi\n return 0\n}"
    text = record("Job Id: 5.hub", job_state="Q", Variable_List=variables, queue="fast")
    assert listing_of(text).jobs["5.hub"].queues == ("fast",)


def test_odd_numbers_and_backslashes_in_the_environment():
    job = job_of(Job_Name="042", Variable_List=r"RUN=042,DT=.25,N=7.,WHO=o\'neil,L=x\,y")
    assert (job.name, job.state) == ("042", "idle")


def test_tasks_are_jobs_and_their_array_is_not():
    states = {"70[].hub": "B", "70[1].hub": "R", "70[2].hub": "Q", "70[3].hub": "X"}
    listing = listing_of("".join(job_record(*pair) for pair in states.items()))
    assert [job[:2] for job in listing.jobs.values()] == [
        ("70[1].hub", "running"),
        ("70[2].hub", "idle"),
    ]
    assert listing.finished == []


def test_the_tasks_of_a_held_array_are_held():
    assert listing_of(job_record("7[1].hub", Hold_Types="u")).jobs["7[1].hub"].state == "held"


def test_a_long_id_is_kept_whole():
    job_id = "880123.batchhead-01.example.org"
    assert list(listing_of(job_record(job_id)).jobs) == [job_id]


@pytest.mark.parametrize("text", ["", "\n", "<Data/>\n", "<Data></Data>"])
def test_no_jobs(text):
    assert listing_of(text, torque=True).jobs == {}


@pytest.mark.parametrize(
    ("letter", "state"),
    [("E", "running"), ("T", "idle"), ("S", "suspended"), ("U", "suspended"), ("Z", "unknown")],
)
def test_states(letter, state):
    assert job_of(letter).state == state


def test_a_requeued_job_has_not_started():
    job = job_of(
        stime="1700000000", exec_host="a/0", resources_used__walltime="5", comment="Job run"
    )
    assert (job.start_time, job.hosts, job.wall_seconds, job.pending_reason) == (
        None,
        (),
        None,
        None,
    )


def test_the_account_is_the_account_name_else_the_project():
    assert job_of(Account_Name="a1", project="p1").account == "a1"
    assert job_of(project="p1").account == "p1"


@pytest.mark.parametrize(
    ("comment", "reason"),
    [
        ("Server job limit reached for user bob", "Server job limit reached for the user"),
        ("Queue a job limit reached for group job", "Queue a job limit reached for the group"),
        (
            "would exceed project big bang's limit on resource mem in complex",
            "would exceed the project's limit on resource mem in complex",
        ),
        ("Queue a per-user limit reached on resource mem", None),
        ("User has reached server running job limit.", None),
        ("Node has reached user run limit", None),
        ("Account: cms17 is overdrawn", "Account is overdrawn"),
        ("no allocation left for alice", "no allocation left for ..."),
        (
            "Insufficient amount of resource: owner (bob != eve)",
            "Insufficient amount of resource: owner",
        ),
    ],
)
def test_a_reason_names_nobody(comment, reason):
    job = job_of(comment=f"Not Running: {comment}")
    assert job.pending_reason == f"Not Running: {reason or comment}"
    assert (job.pending_detail or job.pending_reason) == f"Not Running: {comment}"


def test_free_text_is_no_reason():
    assert job_of(comment="ask bob").pending_reason is None
    assert job_of("H", comment="Job held by bob on Wed", Hold_Types="o").pending_reason == (
        "Held by an operator"
    )


@pytest.mark.parametrize(
    ("torque", "attributes", "outcome"),
    [
        (False, {"Exit_status": -29, "substate": 91}, "timeout"),
        (False, {"Exit_status": -27}, "out_of_memory"),
        (False, {"Exit_status": 271}, "cancelled"),
        (False, {"Exit_status": 143, "substate": 91}, "cancelled"),
        (False, {"Exit_status": 271, "resources_used__walltime": "00:10:07"}, "timeout"),
        (False, {"Exit_status": -11}, "failed"),
        (False, {"stime": 1700000000}, "unknown"),
        (True, {"exit_status": -11}, "timeout"),
        (True, {"exit_status": -10}, "out_of_memory"),
        (True, {}, "cancelled"),
    ],
)
def test_outcomes(torque, attributes, outcome):
    text = job_record("1.hub", "C" if torque else "F", Resource_List__walltime=600, **attributes)
    assert [job.outcome for job in listing_of(text, torque).finished] == [outcome]


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (values.parse_duration, "131:05:09", 471909),
        (values.parse_duration, "95", 95),
        (values.parse_duration, "02:10", 130),
        (values.parse_duration, "soon", None),
        (values.parse_megabytes, "64mw", 512),
        (values.parse_megabytes, "2GB", 2048),
        (values.parse_megabytes, "2097152", 2),
        (values.parse_megabytes, "-1kb", None),
        (values.parse_instant, "Thu Jan  1 00:01:00 1970", 60),
        (values.parse_instant, "9" * 18, None),
        (values.parse_exec_host, "a/0*2+b/1+a/1*3", {"a": 5, "b": 1}),
        (values.parse_exec_host, "a/0-3,7+b/0+b/1", {"a": 5, "b": 2}),
        (values.count_in_node_spec, "2:ppn=3:fast+wn07+wn08:ppn=2#excl", 9),
        (values.count_in_node_spec, "2:ppn=many", None),
    ],
)
def test_values(parse, text, value):
    assert parse(text) == value


def test_a_word_is_four_bytes_in_torque():
    text = job_record("1.hub", "C", Resource_List__mem="512mw", Resource_List__nodes="2:gpus=2")
    (job,) = listing_of(text, torque=True).finished
    assert (job.requested_memory_mb, job.gpus) == (2048, 4)


@given(
    st.sampled_from("RQHFC"),
    st.sampled_from(
        ["ctime", "exec_host", "comment", "Exit_status", "Hold_Types", "resources_used__walltime"]
        + [f"Resource_List__{name}" for name in ("nodes", "ncpus", "mem", "walltime")]
    ),
    st.text("0123456789:-+/*,.=ppnkbw² \n") | st.just("9" * 5000),
)
def test_no_value_costs_another_job(state, name, value):
    text = job_record("1.hub", state, **{name: value}) + job_record("2.hub")
    assert "2.hub" in listing_of(text).jobs


def test_a_table_is_refused():
    with pytest.raises(CollectionError, match="unknown shape"):
        listing_of("880123.batchhead*  sim  longaccountnam*  0 Q fast\n")
