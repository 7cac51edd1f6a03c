"""The alert rules and Grafana's queries, run by promtool on the metrics that gisfarm writes."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
import yaml

from gisfarm.metrics import METRICS, write_textfile
from gisfarm.model import Problem, Reservation
from tests.nodes.farm import troubled_snapshot
from tests.support.command import CHECKOUT
from tests.support.samples import sample_snapshot

RULES = CHECKOUT / "etc/prometheus/gisfarm-alerts.yml"
DASHBOARD = CHECKOUT / "etc/grafana/gisfarm.json"
# promtool's clock starts at 0, and the alerts are looked at an hour later.
HOUR = 3600
TROUBLED = troubled_snapshot().farm
WELL = replace(
    TROUBLED,
    nodes=tuple(node for node in TROUBLED.nodes if node.usable),
    queues=TROUBLED.queues[:1],
)


def promtool(*words, **options):
    done = subprocess.run(["promtool", *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def snapshot(farm=WELL, **fields):
    return sample_snapshot(farm, **{"collected_at": 1, "valid_until": 2 * HOUR, **fields})


def in_maintenance(farm, start):
    names = tuple(node.name for node in farm.nodes)
    work = Reservation("work", "maintenance", start, 2**32, names, 8, is_total=True)
    return replace(farm, reservations=(work,))


def evaluate(folder, published, checks, *, exit_code=0, more=""):
    """`checks` are pairs: a query, and the labels of each series that it must give."""
    write_textfile(file := folder / "farm.prom", [published], exit_code)
    samples = [line.rpartition(" ") for line in (file.read_text() + more).splitlines()]
    test = {
        "input_series": [
            {"series": name, "values": f"{value}+0x61"}
            for name, _, value in samples
            if name[0] != "#"
        ],
        "promql_expr_test": [
            {
                "expr": query,
                "eval_time": "1h",
                "exp_samples": [{"labels": one, "value": 1} for one in series],
            }
            for query, series in checks
        ],
    }
    (unit := folder / "unit.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [{"interval": "1m", **test}]})
    )
    promtool("test", "rules", unit)


CASES = {
    "all is well": (snapshot(), {}, ""),
    "a few nodes are down": (snapshot(replace(troubled_snapshot(200).farm, jobs=())), {}, ""),
    "many are, and no job waits": (snapshot(replace(TROUBLED, jobs=())), {}, "CapacityLost"),
    "a job waits for them": (snapshot(TROUBLED), {}, "CapacityLost QueueHasNoNode"),
    "a queue has no nodes of its own": (snapshot(replace(WELL, queues=TROUBLED.queues)), {}, ""),
    "downtime next week": (snapshot(in_maintenance(WELL, 7 * 24 * HOUR)), {}, ""),
    "downtime tonight": (snapshot(in_maintenance(WELL, 9 * HOUR)), {}, "DowntimeComing"),
    "downtime now": (snapshot(in_maintenance(TROUBLED, 1)), {}, ""),
    "cron has stopped": (snapshot(valid_until=600), {}, "DataStale"),
    "never answered": (
        snapshot(collected_at=None, valid_until=None, failure=Problem("x")),
        {"exit_code": 1},
        "DataStale PublishFails",
    ),
    "degraded": (
        snapshot(replace(WELL, problems=(Problem("x"),))),
        {"exit_code": 3},
        "DataIncomplete",
    ),
    "no directory": (snapshot(), {"more": "gisfarm_directory_up 0"}, "DirectoryDown"),
}


@pytest.mark.parametrize(("published", "options", "alerts"), CASES.values(), ids=CASES)
def test_just_the_right_alerts_fire(tmp_path, published, options, alerts):
    firing = [f'{{alertname="Gisfarm{name}"}}' for name in alerts.split()]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    evaluate(tmp_path, published, [(query, firing)], **options)


def test_every_rule_is_valid_and_has_a_case():
    promtool("check", "rules", RULES)
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    tested = {f"Gisfarm{name}" for *_, alerts in CASES.values() for name in alerts.split()}
    assert {rule["alert"] for rule in group["rules"]} == tested


@pytest.mark.parametrize("file", [RULES, DASHBOARD])
def test_only_metrics_that_exist_are_named(file):
    assert set() < set(re.findall(r"gisfarm_(\w+)", file.read_text())) <= METRICS.keys()


def test_every_query_of_the_dashboard_finds_something(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [re.sub(r"\$\w+", ".*", one["expr"]) for panel in panels for one in panel["targets"]]
    queues = tuple(replace(queue, estimated_wait_seconds=60) for queue in TROUBLED.queues)
    farm = in_maintenance(replace(TROUBLED, queues=queues), 9 * HOUR)
    evaluate(tmp_path, snapshot(farm), [(f"group({query})", ["{}"]) for query in queries])
