import json
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.errors import CollectionError, InputError
from gisfarm.runner import Command
from gisfarm.runner.live import LiveRunner, local_zone
from gisfarm.runner.replay import ReplayRunner
from tests.support.command import wait_for

AWKWARD = ["two words", "$(id)", "`id`", "it's", '"', "a;b", "*", "new\nline", "%i|%j"]
ECHO = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
HEADER = "file\tcommand\texit_code\tstderr_file\n"


def runner(removed=(), **settings):
    return LiveRunner(JobManagerSettings(**settings), removed)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def fake_ssh(tmp_path):
    """Like ssh, it joins its arguments for a shell and passes no environment on."""
    script = tmp_path / "ssh"
    script.write_text('#!/bin/sh\nshift\nexec env -i PATH="$PATH" sh -c "$*"\n')
    script.chmod(0o755)
    return f"{script} head"


@pytest.mark.parametrize("prefix", [None, "nice -n 1", "ssh"])
def test_arguments_and_variables_arrive_as_they_are(prefix, fake_ssh):
    live = runner(prefix=fake_ssh if prefix == "ssh" else prefix, environment={"A": "x y;"})
    assert json.loads(live.run([*ECHO, *AWKWARD])) == AWKWARD
    assert live.run(["printenv", "A", "B", "LC_ALL"], {"B": "%s"}) == "x y;\n%s\nC\n"


def test_the_environment_is_cleaned(monkeypatch):
    for name in ("SQUEUE_FORMAT", "LC_TIME", "LANG", "SLURM_CONF"):
        monkeypatch.setenv(name, "set")
    lines = runner(["SQUEUE_*"]).run(["env"]).splitlines()
    assert [line for line in lines if line.endswith("=set")] == ["SLURM_CONF=set"]


@pytest.mark.parametrize(
    "script",
    [
        "sleep 600 & echo $! > {pid}; wait",
        "trap '' TERM; sleep 600 & echo $! > {pid}; wait",
        "sleep 600 & echo $! > {pid}",
        "sleep 600 & echo $! > {pid}; while sleep 0.1; do echo drip; done",
        "exec >&- 2>&-; sleep 600 & echo $! > {pid}; wait",
    ],
)
def test_a_time_out_kills_the_whole_process_group(script, tmp_path):
    with pytest.raises(CollectionError, match="no full answer within 2 s"):
        runner(timeout=2).run(["sh", "-c", script.format(pid=tmp_path / "pid")])
    wait_for(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_closing_ends_commands_that_were_never_read():
    live = runner()
    pid = int(next(live.start(["sh", "-c", "echo $$; exec sleep 600"]).records()))
    live.close()
    assert is_gone(pid)


@pytest.mark.parametrize("script", ["yes", "yes >&2"])
def test_a_flood_is_capped(script):
    with pytest.raises(CollectionError, match="printed more than 1 MB"):
        runner(max_output=1).run(["sh", "-c", script])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo a; exit 4", "exited with 4"),
        ("echo a; kill -9 $$", "was killed by signal 9"),
        ("printf 'a\\nhalf'", "cut off"),
    ],
)
def test_a_stream_that_ends_badly_is_a_failure(script, message):
    with pytest.raises(CollectionError, match=message):
        list(runner().start(["sh", "-c", script]).records())


def test_what_a_command_printed_stays_out_of_the_public_message():
    with pytest.raises(CollectionError) as caught:
        runner().run(["sh", "-c", "printf 'user ann\\033[2J' >&2; exit 1"])
    assert caught.value.public_message == "`sh -c` exited with 1"
    assert str(caught.value).endswith("user ann?[2J")


def test_a_missing_program_is_named():
    with pytest.raises(CollectionError, match="`no-such-squeue` cannot be run"):
        runner().run(["no-such-squeue"])


class Chunked(Command):
    def __init__(self, data, size):
        super().__init__(["test"])
        self._chunks = [data[at : at + size] for at in range(0, len(data), size)]

    def raw_chunks(self):
        return iter(self._chunks)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="<"))), st.integers(1, 9))
def test_records_do_not_depend_on_where_chunks_end(records, size):
    data = "".join(f"{record}<end>" for record in records).encode()
    assert list(Chunked(data, size).records("<end>")) == records


@pytest.mark.parametrize(
    ("variable", "zone"), [(":Europe/Rome", "Europe/Rome"), ("Etc/UTC", "UTC")]
)
def test_the_local_zone(variable, zone, monkeypatch):
    monkeypatch.setenv("TZ", variable)
    assert local_zone() == zone


def test_a_replay_answers_what_was_recorded_and_nothing_else(tmp_path):
    (tmp_path / "out").write_bytes(b"caf\xe9\n")
    rows = "out\tqstat -Q 'a b'\t0\t-\n\nout\tqstat -f\tkilled\t-\n"
    (tmp_path / "commands.tsv").write_text(f"\ufeff{HEADER}{rows}".replace("\n", "\r\n"), "utf-8")
    replay = ReplayRunner(tmp_path)
    assert replay.run(["qstat", "-Q", "a b"]) == "caf\ufffd\n"
    with pytest.raises(CollectionError, match="no full answer"):
        replay.run(["qstat", "-f"])
    with pytest.raises(CollectionError, match="not in the recording"):
        replay.run(["qstat"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("commands.tsv", HEADER + "../out\tqstat\t0\t-", "tsv:2: '../out' is outside"),
        ("commands.tsv", HEADER + "out\tqstat", "tsv:2: has too few columns"),
        ("commands.tsv", "file,command", "tsv:1: has no tab-separated column"),
        ("recording.json", '{"version": 2}', "not a recording of format version 1"),
        ("recording.json", '{"version": 1, "time": "noon"}', "'time' must be of type int"),
    ],
)
def test_a_bad_recording_is_refused(name, text, message, tmp_path):
    (tmp_path / "commands.tsv").write_text(HEADER)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        ReplayRunner(tmp_path)
