"""The nodes' page, its JSON and the metrics, also in a browser."""

import pytest

from gisfarm.metrics import write_textfile
from tests.nodes.farm import REASON, SECRET, troubled_snapshot
from tests.support.directory import PrivateDirectory
from tests.web.conftest import browser, open_page  # noqa: F401
from tests.web.support import Served, entries_of, figures

WORKERS = 10_000
LABELS = 'site="SITE",jobmanager="ce.example.org/jobmanager-slurm"'


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    config = "monitor: {receive: false}"
    with PrivateDirectory(tmp_path_factory.mktemp("nodes") / "state", config) as directory:
        directory.add(entries_of(troubled_snapshot(WORKERS)))
        yield directory


@pytest.fixture(scope="module")
def discreet(large):
    with Served(env=large.env) as served:
        yield served


@pytest.fixture(scope="module")
def frank(large):
    file = large.state_dir.with_name("frank.yaml")
    file.write_text("monitor: {receive: false}\nweb: {personal_data: true}")
    with Served(env={**large.env, "GISFARM_CONFIG": str(file)}) as served:
        yield served


def test_by_default_states_are_shown_and_reasons_and_owners_are_not(discreet, frank):
    for path in ("nodes", "nodes?state=down", "nodes?block=2", "api/nodes?state=down", "api/nodes"):
        assert SECRET in frank.get(path)[1]
        assert SECRET not in discreet.get(path)[1]
    assert discreet.get(f"nodes?reason={SECRET}")[0] == 403
    assert SECRET not in discreet.get("metrics")[1]
    assert REASON not in frank.get("metrics")[1]
    document = discreet.json("nodes?q=wn000*,gpu*")
    assert document["groups"][0].items() >= {"state": "down", "hosts": "wn[0003-0005]"}.items()
    assert {"model": "a100", "gpus": 4, "free_gpus": 1} in document["gpus"]
    assert [(job["id"], job["gpus"]) for job in document["gpu_jobs"]] == [("1", 3)]
    assert [row["name"] for row in discreet.json("nodes?queue=big")["nodes"]] == [
        "wn0003",
        "wn0004",
    ]


@pytest.mark.parametrize("query", ["q=n[1-", "state=up", "block=0"])
def test_a_bad_parameter_is_named(discreet, query):
    assert discreet.json(f"nodes?{query}")["error"].startswith(query.partition("=")[0] + ":")


def test_a_dashboard_that_is_no_reader_still_counts(large):
    with Served("--ldap", large.url, env=large.env) as served:
        document = served.json("nodes")
        assert (document["states"]["down"], document["nodes"]) == (45, [])
        assert "10,006 nodes counted, but not listed" in served.get("nodes")[1]


def test_the_metrics_and_the_text_file_agree(discreet, tmp_path):
    write_textfile(file := tmp_path / "farm.prom", [troubled_snapshot(WORKERS)], 0)
    assert SECRET not in file.read_text()
    for text in (file.read_text(), discreet.get("metrics")[1]):
        assert set(text.splitlines()) >= {
            f'gisfarm_jobmanager_nodes{{{LABELS},state="down"}} 45',
            f'gisfarm_jobmanager_nodes{{{LABELS},state="unknown"}} 0',
            f"gisfarm_jobmanager_lost_cpus{{{LABELS}}} {(45 + 10) * 8 + 16}",
            f'gisfarm_jobmanager_model_gpus{{{LABELS},model="a100",state="used"}} 3',
            f'gisfarm_queue_usable_nodes{{{LABELS},queue="big"}} 0',
            f'gisfarm_queue_nodes{{{LABELS},queue="big"}} 2',
        }


@pytest.mark.parametrize("width", [360, 1280])
def test_from_the_map_to_a_node_that_is_down(frank, open_page, width):  # noqa: F811
    page = open_page(frank.url, viewport={"width": width, "height": 800})

    def follow(link):
        with page.expect_navigation():
            link.first.click()
        assert page.evaluate("document.documentElement.scrollWidth") == width

    follow(page.get_by_role("link", name="9,949 of 10,006 nodes usable"))
    assert figures(page)["Usable nodes"] == "9,949"
    blocks = page.locator(".map svg")
    assert blocks.count() == 101
    # Each node's cell is large enough to see.
    assert blocks.nth(1).bounding_box()["width"] / 10 >= 6
    follow(page.get_by_role("link", name="3 down"))
    assert page.locator(".cells a").count() == 100
    follow(page.locator(".tabs a", has_text="down"))
    assert page.locator(".cells b").all_inner_texts() == ["wn0003", "wn0004", "wn0005"]
    assert page.get_by_role("cell", name=REASON).is_visible()
    assert page.locator("#made").count() == 0
    follow(page.get_by_role("link", name="Nodes", exact=True))
    follow(page.get_by_role("link", name="a100"))
    assert page.locator(".cells b").all_inner_texts() == ["gpu1", "gpu2"]
    follow(page.get_by_role("link", name="1", exact=True))
    assert "gpu1" in page.locator("main").inner_text()
