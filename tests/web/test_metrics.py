import dataclasses
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from gisfarm.config import load_settings
from gisfarm.demo import RECORDING
from gisfarm.errors import GisfarmError
from gisfarm.metrics import METRICS, Sample, format_metrics, write_textfile
from gisfarm.model import Node
from tests.support.command import CHECKOUT, gisfarm, wait_for
from tests.support.samples import sample_farm, sample_snapshot
from tests.web.support import entries_of, fresh_snapshot


def parsed(text):
    """By the name and the labels other than site and jobmanager, as Prometheus's library reads."""
    return {
        (
            sample.name.removeprefix("gisfarm_"),
            *(value for name, value in sample.labels.items() if name not in ("site", "jobmanager")),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_figures(discreet):
    metrics = parsed(discreet.get("metrics")[1])
    expected = {
        ("directory_up",): 1,
        ("jobmanager_health", "ok"): 1,
        ("jobmanager_health", "stale"): 0,
        ("jobmanager_cpus", "used"): 2,
        ("jobmanager_cpus", "free"): 14,
        ("jobmanager_jobs", "idle"): 117,
        ("queue_status", "long", "production"): 1,
        ("queue_jobs", "long", "held"): 1,
        ("queue_estimated_wait_seconds", "long"): 5400,
    }
    assert {key: metrics[key] for key in expected} == expected
    assert ("queue_estimated_wait_seconds", "short") not in metrics


def test_expired_data_keeps_its_health_and_age_and_loses_its_figures(directory, serve, tmp_path):
    snapshot = fresh_snapshot(age=7200)
    directory.add(entries_of(snapshot))
    served = serve(f"web: {{textfile: {tmp_path}/a.prom}}")
    write_textfile(load_settings().web.textfile, [dataclasses.replace(snapshot, expired=True)], 3)
    scraped = parsed(served.get("metrics")[1])
    assert scraped["jobmanager_health", "stale"] == 1
    for metrics in (scraped, parsed((tmp_path / "a.prom").read_text())):
        assert metrics["jobmanager_collected_timestamp_seconds",] == snapshot.collected_at
        assert metrics["queue_status", "long", "unknown"] == 1
        assert not [key for key in metrics if key[0].endswith(("_cpus", "_jobs"))]


def test_serve_receives_reports_and_counts_them(serve):
    served = serve()
    gisfarm("report", "--task=t", "--job=j", "--status=Submitted")
    stored = "receiver_datagrams_total", "stored"
    wait_for(lambda: parsed(served.get("metrics")[1])[stored] == 1)
    assert served.json("reports")["states"]["submitted"] == 1


def test_publish_writes_what_a_scrape_says(directory, serve, tmp_path):
    file = tmp_path / "collector/gisfarm.prom"
    file.parent.mkdir()
    served = serve(f"web: {{textfile: {file}}}")
    gisfarm("publish", "--replay", RECORDING)
    written, scraped = parsed(file.read_text()), parsed(served.get("metrics")[1])
    assert written.pop(("publish_exit_code",)) == 0
    assert written.pop(("publish_timestamp_seconds",)) > 0
    assert written == {
        key: one for key, one in scraped.items() if key[0].startswith(("job", "queue", "vo"))
    }
    assert (list(file.parent.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o644)
    directory.stop()
    gisfarm("publish", "--replay", RECORDING, expect=1)
    assert parsed(file.read_text())["publish_exit_code",] == 1


def test_cpus_are_used_on_a_draining_node_and_not_on_a_reserved_one(tmp_path):
    nodes = (Node("draining", False, 8, 0, used_cpus=3), Node("reserved", True, 8, 0, used_cpus=0))
    write_textfile(tmp_path / "a.prom", [sample_snapshot(sample_farm(nodes=nodes))], 0)
    metrics = parsed((tmp_path / "a.prom").read_text())
    assert [metrics["jobmanager_cpus", state] for state in ("used", "free")] == [3, 0]
    assert metrics["jobmanager_usable_cpus",] == 8


def test_a_file_that_cannot_be_written(configure, tmp_path):
    configure(f"web: {{textfile: {tmp_path}/missing/a.prom}}")
    with pytest.raises(GisfarmError, match=r"missing/a\.prom: .*No such file"):
        write_textfile(load_settings().web.textfile, [sample_snapshot()], 0)


def test_the_text_file_needs_no_extra():
    code = "import sys, gisfarm.metrics; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"flask", "waitress", "werkzeug", "prometheus_client"} & set(loaded)


@given(st.text(st.sampled_from('a n\\"\n,{}=#é'), min_size=1))
def test_any_name_survives_as_a_label(name):
    text = format_metrics([Sample("queue_jobs", 3, {"queue": name})])
    assert parsed(text) == {("queue_jobs", name): 3}


def test_the_manual_lists_every_metric():
    manual = (CHECKOUT / "docs/dashboard.rst").read_text(encoding="utf-8")
    assert [name for name in METRICS if f"``{name}``" not in manual] == []
