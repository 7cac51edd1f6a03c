import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.history.clustercockpit.meta import folder_name, numeric_ids, to_document
from gisfarm.history.record import OUTCOMES, JobRecord
from gisfarm.history.store import open_history
from gisfarm.model import Node
from gisfarm.monitor.measurements import Measurements, Statistic
from tests.history.helpers import SAMPLES, has, read_clean, schema_errors, store, stored
from tests.support.command import gisfarm, public
from tests.support.reports import datagram, statistics, store_reports

JOB = JobRecord(
    *("lab", "2913848.io01", "events", 1000, 1060, 4660, "unknown", "long", "ann"),
    cpus=4,
    hosts=("n1", "n2"),
    hardware_threads=(("n1", (0, 1)),),
)
ALL_UNMEASURED = "cpu_load,cpu_user,mem_used,flops_any,mem_bw,net_bw,file_bw"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "archive"


def export_to(root, *options, expect=0):
    return gisfarm(
        "history", "export", "--format", "clustercockpit", "-o", root, *options, expect=expect
    )


def documents(root):
    return [json.loads(file.read_text()) for file in sorted(root.rglob("meta.json"))]


def test_layout_and_an_unknown_outcome(root):
    store(JOB)
    assert export_to(root).stdout == f"Wrote 1 job to {root}.\n"
    files = {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}
    assert files == {"version.txt", "lab/cluster.json", "lab/2913/848/1060/meta.json"}
    assert (root / "version.txt").read_text() == "3\n"
    (document,) = documents(root)
    assert document["resources"] == [{"hostname": "n1", "hwthreads": [0, 1]}, {"hostname": "n2"}]
    assert (document["jobState"], document["monitoringStatus"]) == ("failed", 0)
    assert {"type": "outcome", "name": "unknown"} in document["tags"]
    assert "not known" in document["metaData"]["outcomeNote"]
    assert document["metaData"]["unmeasured"] == ALL_UNMEASURED


def test_every_document_passes_both_schemas(root):
    store(
        *(JOB._replace(local_id=f"7_{n}", outcome=outcome) for n, outcome in enumerate(OUTCOMES)),
        JobRecord("../x", "odd", "batch", None, 5, 5, hosts=("n",), gpus=0, time_limit_seconds=0),
    )
    gisfarm(
        "history",
        "import",
        SAMPLES / "meta.json",
        *public("clustercockpit").glob("*/*-*[0-9].meta.json"),
    )
    export_to(root)
    assert [schema_errors(document) for document in documents(root)] == [[]] * 13
    clusters = [json.loads(file.read_text()) for file in root.glob("*/cluster.json")]
    assert [schema_errors(cluster, "cluster") for cluster in clusters] == [[]] * 4
    assert schema_errors({**documents(root)[0], "jobState": "node_fail", "duration": 0})


def test_an_export_merges_back_and_changes_nothing(root):
    odd = JobRecord("a/b", "5[2]", "batch", 1, 5, 5, "node_fail", hosts=("n",), wall_seconds=0)
    store(JOB._replace(wall_seconds=3600), odd)
    before, _ = stored(), export_to(root)
    first = documents(root)
    gisfarm("history", "import", root)
    assert [job._replace(clustercockpit=None)[3:] for job in stored()] == [
        job[3:] for job in before
    ]
    export_to(root)
    assert documents(root) == first


def test_what_the_format_cannot_hold_is_counted(root):
    store(
        JOB._replace(local_id="1", start_time=None),
        JOB._replace(local_id="2", hosts=()),
        JOB._replace(local_id="3", end_time=None),
        JOB._replace(local_id="4.a", end_time=1060),
        JOB._replace(local_id="4.b"),
    )
    left_out = "gisfarm: left out 1 job that the format cannot hold: "
    assert export_to(root).stderr.splitlines() == [
        f"{left_out}another meta.json is in its place",
        f"{left_out}end not known",
        f"{left_out}hosts not known",
        f"{left_out}never started",
        "gisfarm: gave 1 job of duration 0 the format's least, 1 second",
    ]


def test_cluster_json_has_the_nodes_that_are_known(root):
    with open_history(load_settings(None), create=True) as history:
        nodes = [Node(name, True, 8, 8, 16384, architecture="x86_64") for name in ("n1", "n3")]
        history.note_cluster("lab", "pbs", nodes)
    store(JOB)
    export_to(root)
    subclusters = json.loads((root / "lab/cluster.json").read_text())["subClusters"]
    assert [(one["name"], one["nodes"], one["coresPerSocket"]) for one in subclusters] == [
        ("other", "n2", 2),
        ("x86_64-8cpu-16gb", "n1,n3", 8),
    ]
    assert documents(root)[0]["subCluster"] == "x86_64-8cpu-16gb"


def test_node_lists_hold_only_names_that_the_backend_reads(root):
    with open_history(load_settings(None), create=True) as history:
        history.note_cluster("lab", "pbs", [Node("wn.example.org", True, 8, 8)])
    hosts = ("wn.example.org", "gpu_02", "n-1")
    store(*(JOB._replace(local_id=str(n), hosts=(host,)) for n, host in enumerate(hosts)))
    file = root / "lab/cluster.json"
    for _ in range(2):
        assert export_to(root).stderr == ""
        assert [one["subCluster"] for one in documents(root)] == ["8cpu", "other", "other"]
    assert [one["nodes"] for one in json.loads(file.read_text())["subClusters"]] == ["*", "n-1"]
    file.write_text(file.read_text().replace("n-1", "gpu_02"))
    assert "only letters, digits and dashes" in export_to(root).stderr
    file.write_text(file.read_text().replace("gpu_02", "n[1-999999999]"))
    assert "up to 100,000 nodes" in export_to(root, expect=1).stderr


def test_what_the_site_has_in_the_archive_stays(root):
    own = {
        root
        / "lab/cluster.json": '{"subClusters": [{"name": "a"}, {"name": "b", "nodes": "n[1-2]"}]}',
        root / "lab/0/001/1060/meta.json": '{"jobId": 1}',
    }
    for file, text in own.items():
        file.parent.mkdir(parents=True)
        file.write_text(text)
    store(JOB, JOB._replace(local_id="1"))
    export_to(root)
    assert {file: file.read_text() for file in own} == own
    assert documents(root)[1]["subCluster"] == "b"
    (root / "version.txt").write_text("2")
    assert "has version '2'" in export_to(root, expect=1).stderr


def test_unmeasured_statistics_can_be_left_out(root):
    store(JOB)
    export_to(root, "--omit-unmeasured")
    assert documents(root)[0]["statistics"] == {}


def test_measurements_are_given_in_the_units_of_the_format():
    figures = (Statistic(0, mean, 2 * mean) for mean in (1000, 1.5, 150))
    document = to_document(JOB, "s", Measurements(*figures), placeholders=False)
    means = {name: statistic["avg"] for name, statistic in document["statistics"].items()}
    assert means == {"mem_used": 1.048576, "cpu_load": 1.5, "cpu_user": 75}
    assert document["metaData"]["unmeasured"] == "flops_any,mem_bw,net_bw,file_bw"


def test_reports_from_inside_a_job_give_statistics_but_no_record(root):
    values = {**statistics("Load", 1.0, 1.5, 2.0), "WallTime": 3000.0}
    store_reports(
        datagram(job, {**values, "LocalJobID": job}, at=4600) for job in (JOB.local_id, "unheard")
    )
    store(JOB)
    export_to(root)
    (document,) = documents(root)
    assert document["statistics"]["cpu_load"]["avg"] == 1.5
    assert "cpu_load" not in document["metaData"]["unmeasured"]


def test_an_imported_document_keeps_its_details():
    (job,) = read_clean(SAMPLES / "meta.json")
    has(job, local_id="1403244", outcome="cancelled", core_seconds=4 * 3600, name="fit", gpus=None)
    document = to_document(job, "s", None, placeholders=True)
    assert document["statistics"]["mem_bw"]["unit"] == {"base": "B/s", "prefix": "G"}
    assert document["metaData"]["unit:cpu_load"] == "load"
    assert document["metaData"]["jobScript"] == "srun ./fit"
    assert (document["shared"], document["tags"][0]) == ("none", {"type": "debug", "name": "slow"})


def test_the_oldest_documents_and_running_jobs(tmp_path):
    old = {"job_id": "9.srv", "user_id": "ann", "cluster_id": "c", "start_time": 5, "stop_time": 9}
    running = {"jobId": 1, "cluster": "c", "startTime": 5, "jobState": "running"}
    (tmp_path / "jobs").write_text(json.dumps([{**old, "nodes": ["a"]}, running]))
    has(*read_clean(tmp_path / "jobs"), local_id="9.srv", user="ann", run_seconds=4, hosts=("a",))


def test_upstream_samples():
    (emmy,) = read_clean(public("clustercockpit/samples/emmy-1403244.meta.json"))
    has(emmy, cluster="emmy", node_count=32, run_seconds=86486, end_time=1609009562, cpus=None)
    (fritz,) = read_clean(public("clustercockpit/samples/fritz-398955.meta.json"))
    has(fritz, local_id="398955", end_time=1675956985, cpus=72, queue="singlenode")


@pytest.mark.parametrize(
    ("local_id", "ids"),
    [
        ("12", (12, None)),
        ("12.srv.example.org", (12, None)),
        ("12_3", (1_000_000_120_000_003, 12)),
        ("12[3].srv", (1_000_000_120_000_003, 12)),
        ("5[2]", (1_000_000_050_000_002, 5)),
        ("abc", (2 * 10**15 + 0xBA7816BF8F01, None)),
    ],
)
def test_ids_never_change(local_id, ids):
    assert numeric_ids(local_id) == ids


@given(st.text(min_size=1) | st.sampled_from([".", "..", "version.txt"]))
def test_any_name_gives_a_safe_id_and_folder(name):
    assert 0 <= numeric_ids(name)[0] < 2**53
    assert "/" not in folder_name(name)
    assert folder_name(name) not in (".", "..", "version.txt")
