"""Node entries, who may read them, and the command."""

import csv
import json

import pytest

from benchmarks.grown_slurm import grow
from gisfarm.cli import main
from gisfarm.config import Settings
from gisfarm.model import Node
from gisfarm.schemas.nodes import node_renderer
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import format_trees
from gisfarm.schemas.values import Dn
from tests.nodes.farm import REASON, SECRET, troubled_snapshot
from tests.support.command import wait_for
from tests.support.directory import PrivateDirectory
from tests.support.published import assert_holds_the_farm, by_name, stamps
from tests.support.standins import RECORDINGS
from tests.web.support import entries_of

NODES = "(objectClass=farmNode)"
SUMMARY = "26 nodes (5 idle, 14 busy, 1 reserved, 1 asleep, 1 draining, 1 offline, 3 down)"


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    with PrivateDirectory(tmp_path_factory.mktemp("nodes") / "state", "") as directory:
        directory.add(entries_of(troubled_snapshot()))
        yield directory


@pytest.fixture
def ask(troubled, monkeypatch, capsys):
    monkeypatch.setenv("GISFARM_STATE_DIR", troubled.env["GISFARM_STATE_DIR"])

    def run(*words):
        assert main(words) == 0
        return capsys.readouterr()

    return run


def test_the_table_folds_like_nodes_and_starts_with_the_worst(ask):
    lines = [" ".join(line.split()) for line in ask("nodes").out.splitlines()]
    assert lines[1].startswith("down 3 24 0 0 ")
    assert lines[1].endswith(f"{REASON} wn[0003-0005]")
    assert any(line.endswith(" wn[0006,0009,0012,0015,0018]") for line in lines)
    assert lines[-6].startswith(SUMMARY)
    assert lines[-3:] == ["- 4 2", "a100 4 1", "l4 4 4"]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("--state Down,offline", "gpu2 wn0003 wn0004 wn0005"),
        ("--unusable cloud* wn[0005-0009]", "cloud2 wn0005 wn0007"),
        ("--queue big", "wn0003 wn0004"),
        ("--gpu-model A100", "gpu1 gpu2"),
        ("--reason ASK --state draining", "wn0007"),
        ("nothing", ""),
    ],
)
def test_filters(ask, words, names):
    rows = json.loads(ask("nodes", "--json", *words.split()).out)
    assert [row["name"] for row in rows] == names.split()


def test_nothing_is_free_on_a_node_that_takes_no_work(ask):
    gpu, down = json.loads(ask("nodes", "--json", "gpu2,wn0003").out)
    assert (gpu["free_gpus"], gpu["gpu_groups"]) == (0, ["4 x a100, 0 free"])
    wanted = {"state": "down", "reason": REASON, "queues": ["all", "big"], "cpus": 8}
    assert down.items() >= {**wanted, "used_cpus": 0, "free_cpus": 0}.items()


def test_a_reason_is_no_formula(ask):
    (row,) = csv.DictReader(ask("nodes", "--csv", "wn0003").out.splitlines())
    assert (row["reason"], row["queues"]) == (f"'{REASON}", "all big")


def test_gpus_and_their_jobs(ask):
    models = json.loads(ask("nodes", "--gpus", "--json", "gpu[1-2]").out)
    assert models == [{"model": "a100", "gpus": 4, "free_gpus": 1}]
    jobs = json.loads(ask("jobs", "--gpus", "--json").out)
    assert {job["id"]: job["gpus"] for job in jobs} == {"1": 3, "3": 8}


def test_an_anonymous_reader_gets_counts_alone(troubled, ask):
    for test in (NODES, "(farmNodeReason=*)", "(farmNodeName=gpu1)", "(farmNodeState=down)"):
        assert troubled.search(test, "1.1")
        assert not troubled.search(test, "1.1", anonymous=True)
    assert SECRET not in str(troubled.search(anonymous=True))
    counts = troubled.one("(&(objectClass=farmQueue)(farmGPUModel=l4))", anonymous=True)
    names = ("farmTotalNodes", "farmUsableNodes", "farmLostCPUs")
    assert [counts[name] for name in names] == [["26"], ["20"], ["48"]]
    out, err = ask("nodes", "--ldap", troubled.url)
    assert out.startswith(SUMMARY)
    assert "only counts 26 nodes" in err


@pytest.mark.parametrize("asked", ["--json", "--csv", "--unusable", "--gpus --queue=gpu"])
def test_withheld_nodes_are_an_error_and_no_empty_list(troubled, capsys, asked):
    assert main(["nodes", "--ldap", troubled.url, *asked.split()]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert "only counts 26 nodes" in err


def test_without_personal_data_no_reason_is_published():
    text = "".join(format_trees(Settings(personal_data=False), [troubled_snapshot()], ["farm"]))
    assert "farmNodeState: down" in text
    assert SECRET not in text


def test_a_sites_template_gets_each_node_and_agrees_with_the_shortcut(tmp_path):
    (tmp_path / "farm").mkdir()
    own = '{% include "bundled/farm/node.ldif.j2" %}\ndescription: rack {{ node.name[-1] }}\n'
    (tmp_path / "farm/node.ldif.j2").write_text(own)
    slow = node_renderer(Dn("o=grid"), Settings(templates=tmp_path), Renderer(tmp_path))
    quick = node_renderer(Dn("o=grid"), Settings(), Renderer())
    for node in (*troubled_snapshot().farm.nodes, Node("#a,b+c[0]", True, None, None)):
        dn, attributes = quick(node)
        assert slow(node) == (dn, {**attributes, "description": (f"rack {node.name[-1]}",)})


def test_expired_nodes_are_in_no_known_state(directory, capsys):
    directory.add(entries_of(troubled_snapshot(age=7200)))
    main(["nodes", "--json"])
    out, err = capsys.readouterr()
    assert {(row["state"], row["free_cpus"]) for row in json.loads(out)} == {("unknown", None)}
    assert "stale" in err


def test_an_unchanged_node_is_neither_written_nor_rendered(directory, tmp_path, monkeypatch):
    rendered = []

    def spy(*arguments):
        render = node_renderer(*arguments)
        return lambda node: rendered.append(node.name) or render(node)

    def publish(step, nodes, *options):
        folder = grow(tmp_path / str(step), jobs=5, nodes=nodes, queues=1, step=step, changed=0)
        (file,) = (one for one in folder.iterdir() if one.read_text().startswith("NodeName="))
        *rest, last = file.read_text().splitlines(keepends=True)
        file.write_text("".join(rest) + last.replace(" State=", " State=DOWN+"))
        before = stamps(directory)
        rendered.clear()
        assert main(["publish", "--replay", str(folder), *options]) == 0
        after = stamps(directory)
        written = {dn for dn in {*before, *after} if before.get(dn) != after.get(dn)}
        return folder, {dn[13:20] for dn in written if dn.startswith("farmNodeName")}

    monkeypatch.setattr("gisfarm.schemas.farm.node_renderer", spy)
    assert len(publish(0, 20)[1]) == 20
    assert (publish(1, 20)[1], rendered) == (set(), [])
    assert publish(2, 20, "--verify")[1] == set()
    folder, written = publish(3, 21)
    assert {"wn00019", "wn00020"} <= written == set(rendered)
    assert len(written) < 12
    assert_holds_the_farm(directory, "--replay", folder)
    (down,) = directory.search("(farmNodeState=down)")
    directory.delete_tree(down.dn)
    assert publish(4, 21, "--verify")[1] == {"wn00020"}
    assert_holds_the_farm(directory, "--replay", publish(5, 19)[0])


def test_a_sites_own_server_keeps_nodes_from_anonymous_readers(site_server, configure):
    server = site_server()
    configure(server.ldap_settings())
    assert main(["publish", "--replay", str(RECORDINGS / "openpbs")]) == 0
    assert by_name(server.search(NODES), "farmNodeName")["na4"]["farmNodeState"] == ["offline"]
    assert "na4" not in str(server.search(anonymous=True))


def test_an_index_has_the_nodes_of_a_site_whose_reader_it_is(directories, tmp_path):
    (password := tmp_path / "password").write_text("open sesame")
    password.chmod(0o600)
    site = directories("site", f"directory: {{readers: [{{name: ix, password_file: {password}}}]}}")
    site.add(entries_of(troubled_snapshot()))
    source = f"site: SITE, url: '{site.url}'"
    bind = f"bind_dn: 'cn=ix,o=gisfarm', password_file: {password}"
    trusted = directories("trusted", f"directory: {{replicate: [{{{source}, {bind}}}]}}")
    stranger = directories("stranger", f"directory: {{replicate: [{{{source}}}]}}")
    wait_for(lambda: len(trusted.search(NODES)) == 26 and stranger.search("(farmTotalNodes=26)"))
    assert REASON in trusted.gisfarm("nodes").stdout
    assert not trusted.search(NODES, anonymous=True)
    assert stranger.gisfarm("nodes").stdout.startswith(SUMMARY)
    assert not stranger.search(NODES)
