"""Files as people bring them, bad ones too."""

import bz2
import gzip
import lzma
import shutil
import signal
import sqlite3
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.history import logfiles
from gisfarm.history.record import JobRecord
from tests.history.helpers import RECORDINGS, SAMPLES, export, read, read_clean, store, stored
from tests.support.command import GISFARM, gisfarm, wait_for

CCJL = SAMPLES / "four.ccjl"
FILES = [
    *(SAMPLES / name for name in ("four.ccjl", "sacct.txt", "trace.swf", "openlava.lsb.acct")),
    RECORDINGS / "torque/accounting.log",
    SAMPLES / "meta.json",
]
SAVED_AS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "blanks": lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
    "no last newline": bytes.rstrip,
}


def ccjl_lines(numbers):
    return "".join(f"job_id:{n}|resource_id:c|end_time:{1000 + n}\n" for n in numbers)


@pytest.mark.parametrize("sample", FILES, ids=lambda path: path.name)
@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(sample, form, tmp_path):
    file = tmp_path / sample.name
    file.write_bytes(SAVED_AS[form](sample.read_bytes()))
    assert read_clean(file) == read_clean(sample) != []


@pytest.mark.parametrize("sample", FILES, ids=lambda path: path.name)
@given(st.data())
def test_a_spoilt_file_gives_jobs_that_can_be_stored_or_complaints(sample, tmp_path, data):
    text = sample.read_bytes()
    at = data.draw(st.integers(0, len(text)))
    noise = st.binary(max_size=3) | st.sampled_from(
        [b"9" * 30, b"-", b'"', b"|", b" ", b"\xc2\xb2"]
    )
    file = tmp_path / "spoilt"
    file.write_bytes(text[:at] + data.draw(noise) + text[at + data.draw(st.integers(0, 9)) :])
    jobs, complaints = read(file)
    store(*jobs)
    assert all(complaint.startswith(str(file)) for complaint in complaints)
    assert all(job.local_id and job.cluster for job in jobs)


def test_windows_1252_beside_utf_8(tmp_path):
    file = tmp_path / "log"
    file.write_bytes(b"job_id:1|end_time:9|ccri:Jos\xe9\njob_id:2|end_time:9|ccri:Jos\xc3\xa9\n")
    assert [job.user for job in read_clean(file)] == ["José", "José"]


def test_bad_lines_are_named_and_the_rest_is_imported(tmp_path):
    file = tmp_path / "log"
    file.write_text(f"bish|ncores:1\n{ccjl_lines([1])}\njob_id:2|end_time:soon\n{ccjl_lines([3])}")
    done = gisfarm("history", "import", file, tmp_path / "absent", CCJL, expect=1)
    assert done.stderr.splitlines() == [
        f"gisfarm: {file}:1: CCJL: expected key:value, found 'bish'",
        f"gisfarm: {file}:4: CCJL: end_time is 'soon', but must be seconds since 1970",
        f"gisfarm: {tmp_path}/absent: cannot be read: No such file or directory",
        "gisfarm: not everything was imported: 3 problems",
    ]
    assert done.stdout == "Read 6 jobs of c, sharcnet.redfin: 6 new.\n"


def test_a_cut_off_gzip_gives_what_it_has(tmp_path):
    file = tmp_path / "log.gz"
    file.write_bytes(gzip.compress(ccjl_lines(range(1000)).encode())[:-100])
    jobs, (complaint,) = read(file)
    assert 900 < len(jobs) < 1000
    assert complaint.startswith(f"{file}:{len(jobs) + 1}: cannot be read")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x" * (logfiles.MAX_LINE_CHARACTERS + 1), "a line of more than"),
        (b"[" * 9 + b'{"a":' * 100_000, "nested too deeply"),
        (b"{" + b" " * 17 * 1024**2, "larger than the limit"),
        (b"7|ann|COMPLETED\n", "with its header"),
    ],
    ids=["long", "deep", "large", "headless"],
)
def test_what_is_refused(tmp_path, content, message):
    file = tmp_path / "log"
    file.write_bytes(content)
    jobs, (complaint,) = read(file)
    assert (jobs, message in complaint) == ([], True)


def test_folders_and_packed_archives(tmp_path):
    logs, archive = tmp_path / "logs", tmp_path / "archive"
    (archive / "lab/1403/244").mkdir(parents=True)
    (archive / "lab/cluster.json").write_text("{}")
    shutil.copy(SAMPLES / "meta.json", archive / "lab/1403/244")
    with tarfile.open(tmp_path / "archive.tgz", "w:gz") as packed:
        packed.add(archive, "archive")
    expected = read_clean(SAMPLES / "meta.json")
    assert read_clean(archive) == read_clean(tmp_path / "archive.tgz") == expected

    logs.mkdir()
    (logs / "20261224").touch()
    shutil.copy(RECORDINGS / "openpbs/accounting.log", logs / "20261225")
    assert len(read_clean(logs)) == 3


def test_standard_input_and_repetition():
    gisfarm("history", "import", "-", input=CCJL.read_text())
    assert gisfarm("history", "import", CCJL).stdout.endswith(": 4 repeated.\n")
    assert len(stored()) == 4


def test_the_order_of_files_does_not_show(tmp_path):
    exports = []
    for name, files in (("forth", FILES), ("back", FILES[::-1] * 2)):
        env = {"GISFARM_STATE_DIR": str(tmp_path / name)}
        gisfarm("history", "import", *files, env=env)
        exports.append(gisfarm("history", "export", "--format", "csv", env=env).stdout)
    assert exports[0] == exports[1]
    assert len(exports[0].splitlines()) == 17


def test_an_assumed_time_zone_is_named_once():
    assert gisfarm("history", "import", SAMPLES / "sacct.txt").stderr.count("--timezone") == 1
    assert gisfarm("history", "import", SAMPLES / "sacct.txt", "--timezone", "UTC").stderr == ""


def test_retention_holds_for_imports(configure):
    configure("history: {retention: 1d}")
    assert "4 older than history.retention" in gisfarm("history", "import", CCJL).stdout
    assert stored() == []


def test_a_running_import_locks_nobody_out_and_a_kill_leaves_the_store_sound(state_dir):
    text = ccjl_lines(range(22_000))
    with subprocess.Popen([*GISFARM, "history", "import", "-"], stdin=subprocess.PIPE) as process:
        process.stdin.write(text.encode())
        process.stdin.flush()
        wait_for(lambda: len(stored()) >= 20_000)
        store(JobRecord("c", "live", "batch", 1))
        process.send_signal(signal.SIGKILL)
    connection = sqlite3.connect(state_dir / "history.sqlite3")
    assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    connection.close()
    gisfarm("history", "import", "-", input=text)
    assert len(stored()) == 22_001


def test_a_history_of_format_1_opens(state_dir):
    state_dir.mkdir()
    connection = sqlite3.connect(state_dir / "history.sqlite3")
    connection.executescript((SAMPLES / "history-1.sql").read_text())
    connection.close()
    before = stored()
    assert [(job.local_id, job.outcome) for job in before[-2:]] == [
        ("1403244", "cancelled"),
        ("0.tq.example.org", "failed"),
    ]
    assert before[-1].hardware_threads == (("t1", (0,)),)
    assert export("ccjl", "--cluster", "sharcnet.redfin") == CCJL.read_text()
    gisfarm("history", "import", CCJL, RECORDINGS / "torque/accounting.log")
    assert stored() == before
    store(JobRecord("lab", "1", "batch", 10, 20, 30, fqan="/atlas/Role=production"))
    assert [job.fqan for job in stored()] == [None] * len(before) + ["/atlas/Role=production"]


def test_a_line_written_while_a_job_ran_gives_way_to_its_last(tmp_path):
    running = "job_id:1|submit_time:5|start_time:6|state:running|end_time:<NULL>"
    done = "job_id:1|submit_time:5|start_time:6|state:done|end_time:9"
    (tmp_path / "log").write_text(f"{running}\n{done}\n")
    store(*read_clean(tmp_path / "log"))
    assert export("ccjl") == f"{done}\n"


def test_the_json_export_is_not_mistaken_for_clustercockpit(tmp_path):
    store(JobRecord("lab", "1", "batch", 10, 20, 30, "failed"))
    (tmp_path / "jobs.json").write_text(export("json"))
    jobs, (complaint,) = read(tmp_path / "jobs.json")
    assert (jobs, "JSON export cannot be imported" in complaint) == ([], True)
