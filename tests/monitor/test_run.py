import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gisfarm.config import load_settings
from gisfarm.monitor.queries import open_reports
from tests.support.command import GISFARM, gisfarm, wait_for
from tests.support.reports import details_of, values_of, wait_for_state

RUN = ["run", "--task", "task", "--job", "j", "--"]
BURN = [sys.executable, str(Path(__file__).with_name("burn.py"))]
WAITER = ["sh", "-c", "echo $$; exec sleep 600"]
# Real-time signals queue, so that a second delivery cannot hide behind the first.
COUNTER = """
import signal
awaited = [signal.SIGRTMIN, signal.SIGRTMIN + 1]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print(flush=True)
count = 0
while signal.sigwait(awaited) == signal.SIGRTMIN:
    count += 1
print(count)
"""
HUNG_RESOLVER = """
import socket, sys, time
from gisfarm.cli import main
socket.getaddrinfo = lambda *_, **__: time.sleep(600)
main(sys.argv[1:])
"""


@contextlib.contextmanager
def started(*command, program=GISFARM):
    """`gisfarm run` in a group of its own, once its command has printed a line."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([*program, *RUN, *command], text=True, **options) as process:
        try:
            process.first_line = process.stdout.readline()
            wait_for(lambda: monitor_of(process))
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def monitor_of(process):
    children = psutil.Process(process.pid).children()
    return next((child for child in children if os.getsid(child.pid) == child.pid), None)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_known_cpu_and_memory_with_ended_children_and_orphans(receiver):
    gisfarm(*RUN, *BURN, 150, 0.5, 0)
    values = values_of(wait_for_state("j", "succeeded"))
    assert 0.9 <= values["CPUTime"] - values["Setup"] <= 1.45
    assert 150 <= values["MemoryMax"] <= 180
    assert values["Load"] == pytest.approx(values["CPUTime"] / values["WallTime"], rel=0.02)
    assert values["WorkerNode"] == socket.gethostname()
    assert {"CPU", "Disk Space", "Memory", "NetworkIN", "NetworkOUT"} <= set(values)


def test_a_peak_between_two_samples_is_plotted_while_the_job_runs(receiver):
    script = "print(flush=True); input(); b'x' * (200 << 20); input()"
    with started(sys.executable, "-c", script) as process:
        wait_for_state("j", "running")
        print(file=process.stdin, flush=True)
        wait_for(lambda: max(mb for _, mb in details_of("j").series["Memory"].points) >= 200)
        wait_for(lambda: values_of(details_of("j"))["Memory"] < 50)


def test_memory_that_forks_share_counts_once(receiver):
    script = "import os; data = b'x' * (100 << 20); os.fork(); os.fork()"
    script += "; print(flush=True); os.read(0, 1)"
    with started(sys.executable, "-c", script) as process:
        wait_for(lambda: (job := details_of("j")) and values_of(job).get("Memory", 0) >= 100)
        reported = values_of(details_of("j"))["WallTime"]
        wait_for(lambda: values_of(details_of("j"))["WallTime"] > reported)
        process.stdin.close()
        assert values_of(wait_for_state("j", "succeeded"))["MemoryMax"] < 200


def test_a_killed_command_is_not_charged_the_supervisors_memory(receiver):
    with started(*WAITER) as process:
        wait_for_state("j", "running")
        monitor = monitor_of(process)
        monitor.suspend()
        os.kill(int(process.first_line), signal.SIGKILL)
        # The supervisor has passed on the kernel's figure, and is gone when that is judged.
        wait_for(lambda: not psutil.pid_exists(int(process.first_line)))
        process.kill()
        process.wait()
        monitor.resume()
    assert values_of(wait_for_state("j", "killed"))["MemoryMax"] < 6


def test_a_command_that_is_slow_to_start_is_not_charged_it_either(receiver):
    slow = "import os, runpy, time; start = os.execvpe\n"
    slow += "os.execvpe = lambda *given: (time.sleep(2), start(*given))\n"
    slow += "runpy.run_module('gisfarm', run_name='__main__')"
    subprocess.run([sys.executable, "-c", slow, *RUN, "sleep", "0.1"], check=True)
    assert values_of(wait_for_state("j", "succeeded")).get("MemoryMax", 0) < 6


def test_commands_one_after_another_keep_their_figures(receiver):
    gisfarm(*RUN, "false", expect=1)
    gisfarm(*RUN, "true")
    wait_for_state("j", "succeeded")
    with open_reports(load_settings()) as reports:
        assert [job.state for job in reports.jobs().jobs] == ["succeeded", "failed"]


def test_streams_and_exit_code_pass_through(receiver, tmp_path):
    done = gisfarm(*RUN, "sh", "-c", "cat; echo oops >&2; exit 42", input="hello", expect=42)
    assert (done.stdout, done.stderr) == ("hello", "oops\n")
    assert values_of(wait_for_state("j", "failed"))["JobExitCode"] == 42
    assert not list(tmp_path.glob("gisfarm-report-*"))


def test_the_command_inherits_what_it_would_without_us(udp_listener):
    probe = "grep ^Sig[BI] /proc/self/status; ls /proc/self/fd; env | grep -v GISFARM_ | sort"
    start = ["env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C", "sh", "-c"]
    start += ["trap '' HUP; exec \"$@\" 7</dev/null <&-", "sh"]
    alone, monitored = (
        subprocess.check_output([*start, *wrapper, "sh", "-c", probe], text=True)
        for wrapper in ([], [*GISFARM, *RUN])
    )
    assert monitored == alone


def test_a_stream_ends_when_the_command_closes_it(udp_listener):
    with started("sh", "-c", "echo; exec >&-; read line") as process:
        assert (process.stdout.read(), process.poll()) == ("", None)


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_ends_the_command_and_the_summary_is_sent(receiver, kill, number):
    with started(*WAITER) as process:
        family = psutil.Process(process.pid).children()
        kill(process.pid, number)
        assert process.wait() == -number
    values = values_of(wait_for_state("j", "killed"))
    assert values["JobExitReason"] == f"killed by {number.name}"
    assert values["JobExitCode"] == 128 + number
    wait_for(lambda: all(map(has_ended, family)))


def test_the_command_alone_is_killed(receiver):
    with started(*WAITER) as process:
        os.kill(int(process.first_line), signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    assert values_of(wait_for_state("j", "killed"))["JobExitCode"] == 137


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_a_signal_arrives_exactly_once(udp_listener, kill):
    with started(sys.executable, "-c", COUNTER) as process:
        for _ in range(3):
            kill(process.pid, signal.SIGRTMIN)
        os.kill(process.pid, signal.SIGRTMIN + 1)
        assert process.stdout.read() == "3\n"


def test_a_signal_to_the_group_follows_a_command_that_left_it(udp_listener):
    with started(sys.executable, "-c", f"import os; os.setpgrp(){COUNTER}") as process:
        os.killpg(process.pid, signal.SIGRTMIN)
        os.kill(process.pid, signal.SIGRTMIN + 1)
        assert process.stdout.read() == "1\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_monitor_changes_nothing(udp_listener, number):
    script = 'echo; read line; echo a=1 >>"$GISFARM_REPORT_FILE" && echo "$line"; exit 3'
    with started("sh", "-c", script) as process:
        monitor = monitor_of(process)
        monitor.send_signal(number)
        assert (process.communicate("still here\n")[0], process.wait()) == ("still here\n", 3)
    wait_for(lambda: has_ended(monitor))


def test_a_monitor_stuck_in_a_look_up_leaves_even_with_nobody_to_end_it(udp_listener):
    with started(*WAITER, program=[sys.executable, "-c", HUNG_RESOLVER]) as process:
        monitor = monitor_of(process)
        process.kill()
    wait_for(lambda: has_ended(monitor))


def test_a_dead_receiver_changes_nothing(udp_listener):
    udp_listener.close()
    done = gisfarm(*RUN, "echo", "fine")
    assert (done.stdout, done.stderr) == ("fine\n", "")


@pytest.mark.parametrize(
    ("configuration", "flags", "complaint"),
    [
        ("", [], "no destination"),
        ("monitor: [", [], "gisfarm.yaml"),
        ("", ["--to", "no where"], "expected HOST:PORT"),
        ("monitor: {to: 127.0.0.1, password_file: /missing}", [], "/missing"),
    ],
)
def test_the_command_runs_when_it_cannot_be_monitored(configure, configuration, flags, complaint):
    configure(configuration)
    script = '"$@" report a=1 && echo ran; exit 5'
    done = gisfarm("run", *flags, "--", "sh", "-c", script, "sh", *GISFARM, expect=5)
    assert done.stdout == "ran\n"
    assert "running without a monitor" in done.stderr
    assert complaint in done.stderr


def test_a_bad_configuration_does_not_stop_a_monitor_that_has_a_destination(receiver, configure):
    file = configure("")
    (broken := file.with_name("broken.yaml")).write_text("monitor: [")
    assert "default settings" in gisfarm("-c", broken, *RUN, "true").stderr
    wait_for_state("j", "succeeded")


def test_commands_start_as_in_a_shell(udp_listener, tmp_path):
    (script := tmp_path / "script").write_text('echo "$@"')
    assert "not found" in gisfarm(*RUN, tmp_path / "missing", expect=127).stderr
    assert "Permission denied" in gisfarm(*RUN, script, expect=126).stderr
    script.chmod(0o755)
    assert gisfarm(*RUN, script, "--to", "--", "-c").stdout == "--to -- -c\n"
    assert "no command" in gisfarm("run", "--", expect=2).stderr


def test_periodic_reports_carry_the_applications_values(receiver, configure):
    configure("monitor: {interval: 1s}")
    script = """
        printf 'Status=Open\\nStatus=Read\\nNumber of Events=7\\n' >>"$GISFARM_REPORT_FILE"
        echo; read line
        printf 'JobExitCode=9\\nApplication-Summary Info=all well' >>"$GISFARM_REPORT_FILE"
    """
    with started("sh", "-c", script) as process:
        wait_for(lambda: (job := details_of("j")) and "Number of Events" in job.values)
        wait_for(lambda: len(details_of("j").series["Memory"].points) >= 3)
        process.communicate("\n")
    details = wait_for_state("j", "succeeded")
    assert [one.status for one in details.statuses] == ["Running", "Open", "Read", "Succeeded"]
    expected = {"Number of Events": 7, "Application-Summary Info": "all well", "JobExitCode": 0}
    assert expected.items() <= values_of(details).items()


def test_a_job_shorter_than_the_interval_has_plots(receiver, configure):
    configure("monitor: {interval: 1h}")
    with started(*WAITER):
        wait_for(lambda: (job := details_of("j")) and len(job.series["CPUTime"].points) >= 3)


def test_a_variable_with_no_name_does_not_stop_the_command(udp_listener):
    assert subprocess.check_output(["env", "=x", *GISFARM, *RUN, "echo", "ran"]) == b"ran\n"


def test_a_monitor_below_another_reports_as_a_job_of_its_own(udp_listener):
    inner = gisfarm(*RUN, *GISFARM, "run", "--", "printenv", "GISFARM_JOB_ID").stdout
    assert inner.startswith("j+")
