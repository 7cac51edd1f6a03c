"""A row or a kind that is added to the table shows everywhere. A copy of gisfarm is edited."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gisfarm
from gisfarm.attributes import ATTRIBUTES, KINDS
from tests.support.command import CHECKOUT, free_port
from tests.web.support import Served

ADDITIONS = """
import dataclasses

_ROWS = (
    Attribute(901, "farmTeaBreak", "seconds", "tea_seconds", "Tea break", "The admin's \\\\ time"),
    Attribute(902, "farmTeaMaker", "text", "tea_maker", "Tea maker", "Who", privacy="personal"),
)
QUEUE = dataclasses.replace(QUEUE, optional=(*QUEUE.optional, *_ROWS))
_NAME = Attribute(903, "farmKettleName", "text", "name", "Kettle", "Its name")
FARM_PARTS += (
    Kind(99, "farmKettle", "kettle", "A kettle", _NAME, COUNTS[:1], (_SITE, _JOBMANAGER),
         is_private=True),
)
"""
KETTLE = """dn: farmKettleName={{ kettle.name }},{{ parent }}
objectClass: farmKettle
farmKettleName: {{ kettle.name }}
farmTotalCPUs: {{ kettle.cpus }}
"""


class Copy:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"ldap://127.0.0.1:{self.port}"
        self.env = {"PYTHONPATH": f"{folder}:{CHECKOUT}", "GISFARM_STATE_DIR": f"{folder}/state"}

    def python(self, *words):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            env={**os.environ, **self.env},
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def gisfarm(self, *words):
        return self.python("-m", "gisfarm", *words)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    copy = Copy(tmp_path_factory.mktemp("table"))
    package = shutil.copytree(Path(gisfarm.__file__).parent, copy.folder / "gisfarm")
    table = (package / "attributes.py").read_text()
    (package / "attributes.py").write_text(table.replace("\nKINDS =", f"{ADDITIONS}\nKINDS ="))
    with (package / "templates/farm/queue.ldif.j2").open("a") as template:
        template.write("farmTeaBreak: 5400\nfarmTeaMaker: Zebedee\n")
    (package / "templates/farm/kettle.ldif.j2").write_text(KETTLE)
    with (package / "model/farm.py").open("a") as model:
        model.write("Farm.kettles = (Node('copper', True, 7, 7),)\n")
    copy.gisfarm("directory", "start", "--port", copy.port)
    try:
        copy.gisfarm("publish", "--replay", package / "demo/recording")
        yield copy
    finally:
        copy.gisfarm("directory", "stop")


def test_a_new_row_shows_in_every_command_and_the_reference(copy):
    row = json.loads(copy.gisfarm("queues", "--json"))[0]
    assert (row["tea_seconds"], row["tea_maker"]) == (5400, "Zebedee")
    assert row["node_memory_mb"] > 0
    header, first, *_ = csv.reader(copy.gisfarm("queues", "--csv").splitlines())
    assert (header[-2:], first[-2:]) == (["tea_seconds", "tea_maker"], ["5400", "Zebedee"])
    table = copy.gisfarm("queues", "--columns", "queue,tea_seconds", "--queue", "long")
    assert table.split() == ["QUEUE", "TEA_SECONDS", "long", "1h30m"]
    (copy.folder / "job.jdl").write_text("Rank = other.farmTeaBreak")
    assert json.loads(copy.gisfarm("match", "job.jdl", "--json"))[0]["rank"] == 5400
    program = """
import gisfarm, docs.reference
print(gisfarm.read_queues()[0].tea_seconds, *docs.reference.attributes())
"""
    printed = copy.python("-c", program)
    assert printed.startswith("5400 ")
    assert all(word in printed for word in ("farmTeaBreak", "tea_seconds", "farmKettle"))


def test_a_new_kind_gets_its_command(copy):
    (row,) = json.loads(copy.gisfarm("kettles", "--json"))
    assert (list(row), row["total_cpus"]) == (["site", "jobmanager", "name", "total_cpus"], 7)
    assert copy.gisfarm("kettles").split()[-2:] == ["copper", "7"]


def test_what_the_table_calls_private_is_kept_from_anonymous_readers(copy):
    search = ["ldapsearch", "-x", "-LLL", "-H", copy.url, "-b", "o=grid"]
    found = subprocess.run(search, check=True, capture_output=True, text=True).stdout
    assert "farmTeaBreak: 5400" in found
    assert "Zebedee" not in found
    assert "copper" not in found


@pytest.mark.parametrize("personal", [False, True])
def test_both_show_on_the_dashboard(copy, monkeypatch, tmp_path, personal):
    monkeypatch.chdir(copy.folder)
    (tmp_path / "web.yaml").write_text(
        f"web: {{personal_data: {personal}}}\nmonitor: {{receive: false}}"
    )
    with Served(env={**copy.env, "GISFARM_CONFIG": str(tmp_path / "web.yaml")}) as served:
        page, overview = served.get("queue?queue=long")[1], served.get("api/queues")[1]
        status, kettles = served.get("kettles")
    assert "<dt>Tea break</dt><dd>1h30m</dd>" in page
    assert "<dt>Memory of a node</dt>" in page
    assert '"tea_seconds": 5400' in overview
    assert ("Zebedee" in page, "Zebedee" in overview, "copper" in kettles) == (personal,) * 3
    assert (status, "Kettles" in page) == (200 if personal else 403, personal)


def test_numbers_names_and_keys_are_not_shared():
    assert len({one.number for one in ATTRIBUTES} - {100}) == len(ATTRIBUTES)
    assert len({one.name.lower() for one in ATTRIBUTES}) == len(ATTRIBUTES)
    for kind in KINDS:
        keys = [one.key for one in (*kind.inherited, *kind.attributes)]
        assert len(set(keys)) == len(keys), kind.name
        assert set(kind.brief.split()) <= set(kind.columns)
