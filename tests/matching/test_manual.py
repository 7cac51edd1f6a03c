"""Runs the examples of docs/matching.rst as they are written."""

import re
import subprocess
import sys
import textwrap

import pytest

from gisfarm.directory.records import place_of
from gisfarm.ldif import parse_ldif
from gisfarm.matching.formulas import FUNCTIONS
from gisfarm.matching.vocabulary import TERMS
from tests.directory.farms import ALICE, job_entry, queue_entry, site_entries
from tests.support.command import CHECKOUT

MANUAL = (CHECKOUT / "docs/matching.rst").read_text(encoding="utf-8")
BLOCKS = list(map(textwrap.dedent, re.findall(r"::\n\n((?:    .*\n|\n)+)", MANUAL)))
QUEUES = {
    "short": {"farmMaxWallClockTime": 43199, "farmFreeCPUs": 8, "farmWorstWait": 600},
    "atlas": {
        "farmContactString": "ce/atlas",
        "farmRestricted": "TRUE",
        "farmAuthorizedVO": "atlas",
        "farmApplicationEnvironment": ["ROOT-6.30", "CUDA-12"],
    },
    "hers": {"farmRestricted": "TRUE", "farmAuthorizedUser": ALICE, "farmMaxWallClockTime": 43200},
    "gpu": {"farmRestricted": "TRUE", "farmFreeGPUs": 1, "farmApplicationEnvironment": "CUDA-12"},
    "shut": {"farmQueueStatus": "closed", "farmFreeCPUs": 16},
}


@pytest.fixture
def examples(directory):
    top, jobmanager = site_entries("north")
    queues = [queue_entry(jobmanager, name, **attributes) for name, attributes in QUEUES.items()]
    dead = site_entries("dead", age=7200)
    directory.add([top, jobmanager, *queues, job_entry(queues[0], "1234")])
    directory.add([*dead, queue_entry(dead[1], "old", farmFreeCPUs=16)])
    return [block.replace("ldap://localhost:2170", directory.url) for block in BLOCKS]


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_the_ldap_queries(examples):
    setup, *queries = (block for block in examples if re.search("^ask", block, re.MULTILINE))
    answers = []
    for query in queries:
        entries = parse_ldif(output_of("sh", "-ec", setup + query))
        answers.append({place_of(one.dn).queue or place_of(one.dn).site for one in entries})
    assert answers == [
        {"short"},
        {"atlas", "hers", "gpu"},
        {"short"},
        {"gpu"},
        {"short", "atlas", "hers"},
        {"dead"},
        {"short"},
    ]


def test_the_jdl_and_the_python_call(examples, tmp_path):
    (jdl,) = (block for block in examples if block.startswith("["))
    (program,) = (block for block in examples if "import match_queues" in block)
    (tmp_path / "job.jdl").write_text(jdl)
    assert output_of(sys.executable, "-c", program, cwd=tmp_path) == "ce/atlas 4\n"


def test_every_glue_name_and_function_is_listed():
    table = "\n".join(re.findall(r"^``(?:Glue|CEId).*?  ", MANUAL, re.MULTILINE))
    published = {term.name for term in TERMS.values() if term.is_published}
    assert set(re.findall(r"\w+", table)) == {n for n in published if not n.startswith("farm")}
    assert ", ".join(FUNCTIONS) in " ".join(MANUAL.split())
