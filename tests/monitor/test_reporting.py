import os
import shlex
import subprocess

import pytest

from gisfarm.config.providers import own_job
from gisfarm.errors import UsageError
from gisfarm.monitor import apmon
from gisfarm.monitor.channel import MAX_READ_BYTES, Channel
from gisfarm.monitor.reporter import Reporter
from tests.support.command import GISFARM, gisfarm
from tests.support.reports import details_of, values_of, wait_for_state


def heard(listener):
    datagram = apmon.decode(listener.recv(65536))
    return datagram, {one.name: one.value for one in datagram.parameters}


def test_the_task_is_the_cluster_and_the_job_is_the_node(udp_listener):
    values = {"number_of_events": 5, "Mine": 0.5, "Ok": True, "Unknown": None, "Big": 2**40}
    assert Reporter("t", "j").send(values, status="submitted")
    datagram, sent = heard(udp_listener)
    assert (datagram.task, datagram.job, datagram.sequence) == ("t", "j", 1)
    assert sent == {
        "Status": "Submitted",
        "Number of Events": 5,
        "Mine": 0.5,
        "Ok": 1,
        "Big": 2**40,
    }


def test_cms_names_are_a_setting(udp_listener, configure):
    configure("monitor: {key_names: cms}")
    Reporter("t", "j").send({"Computing Element": "ce", "JobExitCode": 0}, status="Succeeded")
    assert heard(udp_listener)[1] == {
        "StatusValue": "succeeded",
        "SyncCE": "ce",
        "JobExitCode": 0,
        "taskId": "t",
        "jobId": "j",
    }


def test_each_part_of_a_long_report_has_its_own_number(udp_listener):
    Reporter().send({f"key{n}": "x" * 600 for n in range(6)})
    assert [heard(udp_listener)[0].sequence for _ in range(3)] == [1, 2, 3]


def test_there_is_no_default_destination():
    reporter = Reporter()
    assert (reporter.send(status="Submitted"), reporter.to) == (False, None)


def test_a_new_job_never_takes_the_inherited_id(monkeypatch):
    monkeypatch.setenv("GISFARM_JOB_ID", "parent")
    assert Reporter().job == "parent"
    assert len({"parent", *(Reporter.new_job().job for _ in range(100))}) == 101


def test_a_bad_key_is_the_callers_mistake():
    with pytest.raises(UsageError, match="one line"):
        Reporter().send({"a\nb": 1})


def test_the_id_travels_from_submission_to_the_worker_node(receiver):
    command = shlex.join(GISFARM)
    script = f"""
        eval "$({command} report --new --task 'my task' --status Submitted User=zoe)"
        {command} run -- {command} report 'Number of Events=12' AppVersion=1.10
        echo "$GISFARM_JOB_ID"
    """
    job = subprocess.check_output(["sh", "-ec", script], text=True).strip()
    details = wait_for_state(job, "succeeded", "my task")
    assert [one.status for one in details.statuses] == ["Submitted", "Running", "Succeeded"]
    expected = {"User": "zoe", "Number of Events": 12, "AppVersion": "1.10"}
    assert expected.items() <= values_of(details).items()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--job j --status Submitted", "no destination"),
        ("--status Submitted", "no job to report on"),
        ("--job j", "nothing to report"),
        ("--job j Submitted", "not KEY=VALUE"),
        ("--job j =1", "one line"),
        ("--job j --new", "--new makes"),
        ("--job j --to 127.0.0.1:99999 a=1", "port from 1"),
    ],
)
def test_wrong_usage(words, complaint):
    assert complaint in gisfarm("report", *words.split(), expect=2).stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_JOB_ID=7 SLURM_CLUSTER_NAME=lab PBS_JOBID=7", ("slurm", ("7", "lab", None, None))),
        (
            "SLURM_JOB_ID=15 SLURM_ARRAY_JOB_ID=12 SLURM_ARRAY_TASK_ID=0 SLURM_PROCID=2",
            ("slurm", ("12_0", None, "0", "2")),
        ),
        ("PBS_JOBID=12[3].srv.example.org", ("pbs", ("12[3].srv.example.org", "srv", "3", None))),
        ("PBS_JOBID=12", ("pbs", ("12", None, None, None))),
        ("LSB_JOBID=5 LSB_JOBINDEX=0 LSB_EXEC_CLUSTER=c1", ("lsf", ("5", "c1", None, None))),
        ("LSB_JOBID=5 LSB_JOBINDEX=2", ("lsf", ("5[2]", None, "2", None))),
        ("HOME=/", None),
    ],
)
def test_the_batch_systems_own_id(variables, expected, monkeypatch):
    for word in variables.split():
        monkeypatch.setenv(*word.split("="))
    assert own_job() == expected


def test_each_array_task_reports_for_itself_with_the_values_of_the_submission(receiver):
    command = shlex.join(GISFARM)
    script = f"""
        eval "$({command} report --new --task task --status Submitted Activity=Scan)"
        echo "$GISFARM_JOB_ID"
        export LSB_JOBID=5
        LSB_JOBINDEX=1 {command} report Input=one
        LSB_JOBINDEX=2 {command} run -- env -u GISFARM_REPORT_FILE {command} report Input=two
    """
    job = subprocess.check_output(["sh", "-ec", script], text=True).strip()
    second = values_of(wait_for_state(f"{job}_2", "succeeded"))
    first = values_of(details_of(f"{job}_1"))
    assert [(one["Activity"], one["Input"]) for one in (first, second)] == [
        ("Scan", "one"),
        ("Scan", "two"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Number of Events=5\nNote=a=b\n",
        "\ufeffnumber of events = 5\r\n\r\n# c=1\r\nnoise\r\nNote=a=b",
        "Number of Events=4\rNumber of Events=5\rNote=a=b\r",
    ],
)
def test_the_channel_reads_lines_however_they_are_written(tmp_path, text):
    (file := tmp_path / "channel").write_bytes(text.encode())
    assert Channel(str(file)).read(to_the_end=True) == ({"Number of Events": 5, "Note": "a=b"}, [])


def test_the_channel_survives_half_lines_rewrites_floods_and_removal(tmp_path):
    (file := tmp_path / "channel").write_text("a=1\nb=2")
    channel = Channel(str(file))
    assert channel.read().values == {"a": 1}
    file.write_text("a=1\nb=23\n")
    assert channel.read().values == {"b": 23}
    file.write_text("b=4567890\n")
    assert channel.read().values == {"b": 4567890}
    file.write_text("flood=1\n" * MAX_READ_BYTES + "c=3\n")
    assert channel.read().values == {"flood": 1, "c": 3}
    file.write_text("".join(f"status={n}\n" for n in range(100)))
    assert channel.read() == ({}, [str(n) for n in range(90, 100)])
    file.unlink()
    assert channel.read() == ({}, [])
    os.mkfifo(file)
    assert channel.read() == ({}, [])
