"""Payloads, files, and the way from `events read` to the exports."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm import JobManager
from gisfarm.config import load_settings
from gisfarm.config.events import parse_broker, parse_topic_filter
from gisfarm.errors import InputError
from gisfarm.events.payloads import cluster_in, decode_payload, topic_of
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from tests.events.helpers import END, START, Watched, as_lines, lifecycle, topic
from tests.history.helpers import export, has, schema_errors, store, stored
from tests.support.command import gisfarm

SAMPLE = Path(__file__).parent / "samples/job.events"
TEXT = SAMPLE.read_text(encoding="utf-8")
PAIRS = [(line.split()[0], json.loads(line.split(" ", 1)[1])) for line in TEXT.splitlines()]
JOB = JobRecord(
    *("galileo", "2913848.io01", "events", 1502791171, 1502791400, 1502792052),
    queue="xagiparallel",
    user="a06crs02",
    name="café-cost",
    cpus=4,
    wall_seconds=652,
    time_limit_seconds=86400,
    cpu_seconds=2549,
    requested_memory_mb=102400,
    used_memory_mb=22579,
    hosts=("node239", "node240"),
    hardware_threads=(("node239", (0, 1)), ("node240", (8, 9))),
)
LOG = (
    "08/15/2017 12:14:12;E;2913848.io01;user=a06crs02 queue=xagiparallel ctime=1502791171 "
    "start=1502791400 exec_host=node239/0*2+node240/0*2 Resource_List.ncpus=4 end=1502792053 "
    "Exit_status=1 run_count=1\n"
)
FORMS = {
    "clean": TEXT.encode(),
    "windows": ("\ufeff# saved\n\n" + TEXT).replace("\n", "\r\n").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
    "bare": "\n".join(json.dumps(payload) for _, payload in PAIRS).encode(),
    "python": "\n".join(f"{name} {payload!r}" for name, payload in PAIRS).encode(),
    "indented": "\n".join(json.dumps(payload, indent=4) for _, payload in PAIRS).encode(),
    "list": f"```json\n{json.dumps([one for _, one in PAIRS], indent=2)}\n```".encode(),
    "floats": TEXT.replace("[8, 9]", "[8.0, 9.0]").replace(": 652", ": 652.0").encode(),
    "markdown": "\n".join(json.dumps(one).replace("_", r"\_") for _, one in PAIRS).encode(),
    "stamped": TEXT.replace("org/", "2017-08-15T12:03:19+0200 org/").encode(),
    "sensors": f'org/cineca/cluster/galileo/node/n1/temp 41;15027\na/b {{"x": 1}}\n{TEXT}'.encode(),
    "full names": TEXT.replace('"node_id": "node239', '"node_id": "node239.cineca.it').encode(),
    "epoch": TEXT.replace('"2017-08-15 12:14:12"', "1502792052").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_job(form, tmp_path):
    (tmp_path / "events").write_bytes(FORMS[form])
    tally = Watched(cluster="galileo", timezone="Europe/Rome").read(tmp_path / "events")
    assert (tally.events, tally.problems, stored()) == (5, 0, [JOB])


@given(st.dictionaries(st.text(), st.none() | st.booleans() | st.integers() | st.text()))
def test_python_quoting_and_json_mean_the_same(payload):
    pairs = (f"u{key!a}: {'u' * isinstance(value, str)}{value!a}" for key, value in payload.items())
    assert decode_payload(f"{{{', '.join(pairs)}}}") == payload
    assert decode_payload(json.dumps(payload)) == payload
    assert decode_payload(repr(payload)) == payload


def test_a_list_that_is_shortened_as_in_the_formats_example():
    text = '{"variable\\_list ": {"A": "b, ...}",\n ...\n}, "c": 1}'
    assert decode_payload(text) == {"variable_list ": {"A": "b, ...}"}, "c": 1}


def test_python_2():
    text = r"{'a': 'caf\xc3\xa9', u'b': u'caf\xe9', 'c': 5L, 'd': None, 'e': 'None 5L'}"
    assert decode_payload(text) == {"a": "café", "b": "café", "c": 5, "d": None, "e": "None 5L"}


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_cluster_name_survives_a_topic(org, cluster):
    name = topic_of(org, cluster, END)
    assert (cluster_in(name), name.count("/"), set(name) & set("+# ")) == (cluster, 4, set())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"end_time": "15/08/2017"}, "end_time is '15/08/2017', but must be a time"),
        ({"end_time": "2017-13-01 00:00:00"}, "must be a time"),
        ({"end_time": 1502792052000}, "must be a time"),
        ({"end_time": "None"}, "there is no end_time"),
        ({"node_id": "a\nb"}, "must be a name on one line"),
        ({"cputime": float("nan")}, "must be a number"),
        ({"used_mem": "2gb"}, "must be a number"),
        ({"job_cores": [-1]}, "processor numbers"),
        ({"vnode_list": "n1"}, "list of names"),
        ("[1]", "one object"),
        ('{"job_id": "1', "cut off"),
        ('{"a":' * 100_000, "nested too deeply"),
        (" " * 4_000_001, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_events(change, cause):
    payload = change if isinstance(change, str) else {**lifecycle()[2][1], **change}
    with pytest.raises(InputError, match=cause):
        Watched().receive(payload, topic(END))


def test_bad_lines_are_named_and_the_rest_is_read(tmp_path):
    file = tmp_path / "events"
    file.write_text(f'junk\n{{\n"job_id": "9",\n{as_lines(lifecycle() * 2 + lifecycle("2")[:1])}')
    done = gisfarm("events", "read", file, tmp_path / "absent", expect=1)
    assert done.stdout == (
        "Read 7 events of galileo (3 repeated): 1 job stored, 1 waiting for more events.\n"
    )
    for part in (f"{file}:1: the payload", f"{file}:2: the payload is cut off", "absent: cannot"):
        assert part in done.stderr


def test_files_time_jobs_out_by_their_own_clock():
    def read(events):
        return gisfarm("events", "read", "-", input=as_lines(events))

    assert "1 waiting" in read(lifecycle("1")[:2]).stdout
    done = read(lifecycle("2", start=START + 86400))
    assert done.stdout.endswith("1 job stored, 1 timed out.\n")
    assert done.stderr == "gisfarm: job 1 of galileo timed out: no jobs_exc_end from n1\n"


def test_job_cores_reach_clustercockpit_through_a_merge_with_the_log(tmp_path, configure):
    configure("events: {timezone: Europe/Rome, clusters: {galileo: io01}}")
    gisfarm("events", "read", SAMPLE)
    gisfarm("history", "import", "-", input=LOG)
    export("clustercockpit", "-o", tmp_path / "archive")
    (file,) = tmp_path.glob("archive/io01/**/meta.json")
    document = json.loads(file.read_text())
    assert document["jobState"] == "failed"
    assert document["resources"] == [
        {"hostname": "node239", "hwthreads": [0, 1]},
        {"hostname": "node240", "hwthreads": [8, 9]},
    ]
    assert schema_errors(document) == []


@pytest.mark.parametrize(
    ("config", "published", "stated", "job_id", "expected"),
    [
        ("", [], "galileo", "1.io01", "galileo"),
        ("", ["io01"], "galileo", "1.io01.cineca.it", "io01"),
        ("", ["io01", "galileo"], "galileo", "1.io01", "galileo"),
        ("", ["lab"], "galileo", "1", "galileo"),
        ("", ["lab"], None, "1", "lab"),
        ("", ["lab"], None, "1.io01", "io01"),
        ("host: ce", [], None, "1", "ce"),
        ("jobmanagers: [{cluster: redfin}]", [], None, "1.io01", "redfin"),
    ],
)
def test_the_cluster_of_a_job(config, published, stated, job_id, expected, configure, caplog):
    configure(config)
    with open_history(load_settings(), create=True) as history:
        for name in published:
            history.note_cluster(name, "pbs", [])
    assert Watched().feed(lifecycle(job_id), stated).stored[0].cluster == expected
    assert ("events.clusters" in caplog.text) == (published == ["lab"] and bool(stated))


def test_events_join_a_job_that_a_log_has_filed_under_its_server():
    store(JobRecord("io01", "1.io01", "accounting", START - 100, START, START + 600, "failed"))
    Watched().feed(lifecycle())
    (job,) = stored()
    has(job, cluster="io01", outcome="failed", hardware_threads=(("n1", (2, 3)),))


def test_brokers_and_topics_in_settings():
    assert parse_broker("MQTTS://Broker.example.org/") == "mqtts://broker.example.org:8883"
    assert parse_broker("[::1]:99") == "mqtt://[::1]:99"
    for text in ("", "http://a", "mqtt://ann:secret@a", "a..b", "a:0"):
        with pytest.raises(ValueError, match="expected"):
            parse_broker(text)
    for text in ("a/#/b", "a/jobs_+", "a#"):
        with pytest.raises(ValueError, match="whole level"):
            parse_topic_filter(text)


def test_two_organisations_with_one_cluster_name_keep_their_jobs_apart(configure):
    configure("events: {clusters: {linux@renamed: linux}}")
    jobs = []
    for name, payload in PAIRS:
        for org in ("north", "South", "NORTH"):
            place = f"org/{org}/cluster/linux/{name.rpartition('/')[2]}"
            JobManager(on_store=jobs.append).receive(payload, place)
    for name, payload in PAIRS:
        JobManager().receive(payload, f"org/renamed/cluster/linux/{name.rpartition('/')[2]}")
    assert [job.cluster for job in jobs] == ["linux", "linux@south"]
    assert sorted(job.cluster for job in stored()) == ["linux", "linux@south"]
