"""Output that is cut off, damaged or filtered never passes for a smaller farm."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.errors import CollectionError
from gisfarm.providers.pbs.output import read_nodes
from gisfarm.runner import Result
from tests.core.test_runner import Chunked
from tests.pbs.servers import WIDE, XML, Server, job_record, recorded, site, split_jobs

JOBS = split_jobs(recorded("openpbs/qstat_ft_w.txt"))
STATUS = recorded("openpbs/qstat_Bf.txt")
OUTPUTS = [
    ("openpbs", "qstat -Bf", "qstat_Bf.txt"),
    ("openpbs", "qstat -Qf", "qstat_Qf.txt"),
    ("openpbs", "pbsnodes -av", "pbsnodes_av.txt"),
    ("openpbs", WIDE, "qstat_ft_w.txt"),
    ("openpbs", WIDE, "qstat_ft.txt"),
    ("torque", "qstat -Qf", "qstat_Qf.txt"),
    ("torque", "pbsnodes -x", "pbsnodes_x.xml"),
    ("torque", XML, "qstat_ftx.xml"),
    ("torque", XML, "qstat_ft.txt"),
]


def fails(recording, command, answer):
    with pytest.raises(CollectionError, match=re.escape(f"`{command}`")) as raised:
        Server(recording, {command: answer}).collect()
    return raised.value.public_message


@given(st.sampled_from(OUTPUTS), st.floats(0.001, 0.995))
def test_a_cut_inside_a_record_is_a_failure(output, fraction):
    recording, command, file = output
    text = recorded(f"{recording}/{file}")
    cut = text[: max(1, int(len(text) * fraction))]
    assert "cut off" in fails(recording, command, cut[:-1] if cut.endswith("\n\n") else cut)


@pytest.mark.parametrize("kept", range(1, len(JOBS)))
def test_a_cut_between_jobs_is_a_failure(kept):
    assert "fewer jobs than the server counts" in fails("openpbs", WIDE, "".join(JOBS[:kept]))


def test_a_cut_among_the_tasks_of_the_last_array_is_a_failure():
    parent = job_record("7[].hub", array_state_count="Queued:1 Running:1 Exiting:0 Expired:1")
    cut = parent + job_record("7[1].hub", "X") + job_record("7[2].hub", "R")
    assert len(site({"fast": {}}, jobs=cut + job_record("7[3].hub")).collect().jobs) == 2
    with pytest.raises(CollectionError, match="cut off"):
        site({"fast": {}}, jobs=cut).collect()


@pytest.mark.parametrize(
    ("recording", "command", "file", "before"),
    [
        ("openpbs", "qstat -Qf", "qstat_Qf.txt", "Queue: ded_maint"),
        ("openpbs", "qstat -Qf", "qstat_Qf.txt", "Queue: short"),
        ("torque", "qstat -Qf", "qstat_Qf.txt", "Queue: halted"),
        ("openpbs", "pbsnodes -av", "pbsnodes_av.txt", "na6\n"),
        ("torque", "pbsnodes -x", "pbsnodes_x.xml", "<Node><name>t5"),
        ("torque", XML, "qstat_ftx.xml", "<Job><Job_Id>15."),
    ],
)
def test_a_cut_between_other_records_is_a_failure(recording, command, file, before):
    cut = recorded(f"{recording}/{file}").partition(before)[0]
    assert "cut off" in fails(recording, command, cut)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    "text", ['{"Jobs": {}}\n', "alice's secret\n\n", "<html></html>", "Job id  Name\n---\n\n"]
)
def test_an_unknown_shape_is_a_failure_that_quotes_nothing_in_public(output, text):
    assert "alice" not in fails(*output[:2], text)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_bad_exit_code_is_a_failure_whatever_was_printed(output):
    recording, command, file = output
    answer = Result(recorded(f"{recording}/{file}"), "End of File", 255)
    assert "exited with 255" in fails(recording, command, answer)


@pytest.mark.parametrize("command", ["qstat -Bf", "pbsnodes -av"])
def test_silence_is_a_failure(command):
    assert "printed no" in fails("openpbs", command, "")


def test_jobs_that_end_while_we_read_raise_no_alarm():
    later = STATUS.replace("Queued:7 Held:6", "Queued:7 Held:2")
    server = Server("openpbs", {WIDE: "".join(JOBS[:-4]), "qstat -Bf": [STATUS, later]})
    assert len(server.collect().jobs) == 22
    assert server.calls.count(WIDE) == 1


def test_jobs_that_leave_before_the_list_and_are_replaced_after_it_raise_no_alarm():
    later = STATUS.replace("Queued:7 Held:6", "Queued:9 Held:4")
    server = Server("openpbs", {WIDE: "".join(JOBS[:-2]), "qstat -Bf": [STATUS, later]})
    assert len(server.collect().jobs) == 24


def test_a_large_loss_is_noticed_on_a_busy_farm():
    busy = [STATUS.replace("Queued:7", f"Queued:{7 + more}") for more in range(4)]
    with pytest.raises(CollectionError, match="cut off"):
        Server("openpbs", {WIDE: "".join(JOBS[:16]), "qstat -Bf": busy}).collect()


def test_a_short_list_is_read_again():
    assert len(Server("openpbs", {WIDE: ["".join(JOBS[:6]), "".join(JOBS)]}).collect().jobs) == 26


@pytest.mark.parametrize("counters", ["Queued:-2 Held:6", "Queued:7000 Held:6"])
def test_a_counter_that_has_drifted_changes_nothing(counters):
    server = Server("openpbs", {"qstat -Bf": STATUS.replace("Queued:7 Held:6", counters)})
    assert server.collect().job_counts() == (9, 10, 7, 0, 0)


def drifted(file):
    return re.sub(r"(Queued:|total_jobs = )", r"\g<1>90", recorded(f"openpbs/{file}"))


@pytest.mark.parametrize("file", ["qstat_ft_w.txt", "qstat_ft.txt"])
@pytest.mark.parametrize("owner", ["alice", r"\1"])
def test_counters_that_have_all_drifted_change_nothing(file, owner):
    jobs = re.sub(r"Job_Owner = (\w+)", f"Job_Owner = {owner}", recorded(f"openpbs/{file}"))
    answers = {"qstat -Bf": drifted("qstat_Bf.txt"), "qstat -Qf": drifted("qstat_Qf.txt")}
    farm = Server("openpbs", {**answers, WIDE: jobs}).collect()
    assert (farm.job_counts(), farm.problems) == ((9, 10, 7, 0, 0), ())


def test_an_idle_farm_with_drifted_counters_has_no_jobs():
    server = site({"fast": {}}, server={"query_other_jobs": True, "total_jobs": 9})
    server.answers["qstat"] = ""
    farm = server.collect()
    assert (farm.job_counts().total, farm.problems) == (0, ())


@pytest.mark.parametrize("gone", [0, 2])
def test_a_job_that_is_gone_from_the_middle_is_no_cut(gone):
    farm = Server("openpbs", {WIDE: "".join(JOBS[:gone] + JOBS[gone + 1 :])}).collect()
    assert (len(farm.jobs), farm.problems) == (25, ())


@pytest.mark.parametrize(
    "roll", ["", Result("", "", 255), JOBS[0], recorded("openpbs/qstat.txt").partition("8.pbsa")[0]]
)
def test_a_roll_that_is_no_good_excuses_no_cut(roll):
    with pytest.raises(CollectionError, match="cut off"):
        Server("openpbs", {WIDE: "".join(JOBS[:8]), "qstat": roll}).collect()


def test_the_roll_excuses_no_cut_among_torques_tasks():
    text, roll = recorded("torque/qstat_ft.txt"), recorded("torque/qstat.txt")
    answers = {XML: text.partition("Job Id: 4[3]")[0], "qstat": roll.partition("5.tq")[0]}
    with pytest.raises(CollectionError, match="cut off"):
        Server("torque", answers).collect()


def test_a_healthy_farm_is_listed_once():
    server = Server("openpbs")
    server.collect()
    assert (server.calls.count(WIDE), server.calls.count("qstat")) == (1, 0)


def test_carriage_returns_change_nothing():
    server = Server("openpbs")
    for line, answer in server.answers.items():
        server.answers[line] = answer._replace(stdout=answer.stdout.replace("\n", "\r\n"))
    assert server.collect() == Server("openpbs").collect()


@pytest.mark.parametrize("at", [0, 2, len(JOBS) - 1])
def test_a_record_of_garbage_spares_the_rest_wherever_it_is(at):
    farm = Server("openpbs", {WIDE: "".join([*JOBS[:at], "@@ ?\n\n", *JOBS[at + 1 :]])}).collect()
    assert (len(farm.jobs), len(farm.problems)) == (25, 1)


@pytest.mark.parametrize("own_jobs", [0, 2])
def test_a_user_who_sees_only_its_own_jobs_is_told(own_jobs):
    hiding = STATUS.replace("query_other_jobs = True", "query_other_jobs = False")
    farm = Server("openpbs", {"qstat -Bf": hiding, WIDE: "".join(JOBS[:own_jobs])}).collect()
    assert (farm.sees_all_jobs, len(farm.jobs)) == (False, own_jobs)
    assert "set server query_other_jobs = True" in farm.problems[0].public


def test_a_manager_sees_all_jobs_on_a_server_that_hides_them():
    hiding = STATUS.replace("query_other_jobs = True", "query_other_jobs = False")
    farm = Server("openpbs", {"qstat -Bf": hiding}).collect()
    assert (farm.sees_all_jobs, farm.problems) == (True, ())


def test_torque_hides_jobs_too():
    status = recorded("torque/qstat_Bf.txt").replace("    query_other_jobs = True\n", "")
    answers = {"qstat -Bf": status, XML: recorded("torque/empty/qstat_fx.xml")}
    assert not Server("torque", answers).collect().sees_all_jobs


@pytest.mark.parametrize("file", ["qstat_ft_w.txt", "qstat_ft.txt"])
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("    job_state = Q\n", ""),
        ("    job_state = Q\n", "    job_state = ???\n"),
        ("    queue = short\n", ""),
        ("    queue = short\n", "    queue = nosuch\n"),
        ("Job Id: 5.pbsa", "Job Id: \x00?"),
        ("Job Id: 5.pbsa", "Jxb Ix: 5.pbsa"),
        ("Job Id: 5.pbsa", "Job Id: 4.pbsa"),
    ],
)
def test_one_unreadable_job_spares_the_rest(file, good, bad):
    jobs = split_jobs(recorded(f"openpbs/{file}"))
    jobs[2] = jobs[2].replace(good, bad)
    farm = Server("openpbs", {WIDE: "".join(jobs)}).collect()
    assert farm.jobs == tuple(j for j in Server("openpbs").collect().jobs if j.local_id != "5.pbsa")
    assert [p.public for p in farm.problems] == [
        f"`{WIDE}` printed job records that are unreadable: 1"
    ]


@pytest.mark.parametrize("lost", ["<job_state>R</job_state>", "</Job>"])
def test_one_unreadable_xml_job_spares_the_rest(lost):
    head, start, rest = recorded("torque/qstat_ftx.xml").partition("<Job_Id>1.")
    farm = Server("torque", {XML: head + start + rest.replace(lost, "", 1)}).collect()
    assert len(farm.jobs) == 16
    assert farm.problems[0].detail == "'1.tq.example.org'"


def test_a_job_with_an_unreadable_date_is_kept_and_reported():
    farm = site({"fast": {}}, jobs=job_record("1.hub", ctime="Fri Feb 31 09:01:52 2026")).collect()
    assert (farm.jobs[0].submit_time, farm.problems[0].detail) == (None, "'1.hub'")


def test_records_that_are_all_unreadable_are_an_unknown_shape():
    assert "unknown shape" in fails("openpbs", WIDE, "".join(JOBS).replace(" = ", ": "))


def test_a_node_whose_state_is_not_on_a_line_of_its_own_is_unreadable():
    text = "n1\n     Mom = n1 state = free\n     pcpus = 4\n\n"
    with pytest.raises(CollectionError, match="cut off or in an unknown shape"):
        read_nodes(Chunked(text.encode(), 100))
