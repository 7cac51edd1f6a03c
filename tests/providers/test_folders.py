"""A batch system lives in its folder."""

import ast
import re
import shutil
import subprocess
import sys

from gisfarm.config.providers import built_in
from tests.support.command import CHECKOUT

PACKAGE = CHECKOUT / "gisfarm"
NAMESAKES = {
    # The format of job events is PBS's, whichever batch system they come from.
    ("events/payloads.py", "pbs"),
    # A word of the job descriptions that gateways take.
    ("gateway_helper/descriptions.py", "pbs"),
    # The package that evaluates ClassAds.
    ("matching/formulas.py", "htcondor"),
    # The HTCondor-CE, a gateway to any batch system.
    ("config/endpoints.py", "htcondor"),
    ("config/glue.py", "htcondor"),
    ("schemas/glue/names.py", "htcondor"),
}


def words_of_code(source):
    """Lines and words of names and strings. Docstrings, comments and examples may name anything."""
    tree = ast.parse(source)
    keywords = [node for node in ast.walk(tree) if isinstance(node, ast.keyword)]
    prose = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    prose |= {id(node.value) for node in keywords if node.arg == "example"}
    for node in ast.walk(tree):
        for field in ("id", "attr", "name", "module", "value") if id(node) not in prose else ():
            if isinstance(text := getattr(node, field, None), str):
                words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
                yield from ((getattr(node, "lineno", 0), word.lower()) for word in words)


def test_words_are_found_in_code_and_not_in_prose():
    source = '"""one"""\nif x.two_y == "THREE_ID":  # four\n    FiveReader(example="six")'
    found = {word for _, word in words_of_code(source)}
    assert found & {"one", "two", "three", "four", "five", "six"} == {"two", "three", "five"}


def test_no_other_code_names_a_batch_system_or_its_program():
    names = {word for name, entry in built_in().items() for word in (name, entry.program)}
    folders = {PACKAGE / "providers" / name for name in built_in()}
    found = [
        f"{file.relative_to(CHECKOUT)}:{line}: {word}"
        for file in PACKAGE.rglob("*.py")
        if folders.isdisjoint(file.parents)
        for line, word in words_of_code(file.read_text())
        if word in names and (file.relative_to(PACKAGE).as_posix(), word) not in NAMESAKES
    ]
    assert found == []


def test_a_new_folder_is_all_that_a_batch_system_needs(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "gisfarm", ignore=shutil.ignore_patterns("__pycache__"))
    folder = tmp_path / "gisfarm/providers/toy"
    folder.mkdir()
    (folder / "__init__.py").write_text(
        "from gisfarm.providers import EntryPoint\n"
        "ENTRY_POINT = EntryPoint(f'{__name__}.provider:Toy', program='sh', order=1)\n"
    )
    (folder / "provider.py").write_text(
        "from gisfarm import Farm, Provider, Queue\n"
        "class Toy(Provider):\n"
        "    program = 'sh'\n"
        "    def collect(self, finished_since=None):\n"
        "        return Farm('toy', queues=(Queue('main'),))\n"
    )
    ldif = subprocess.check_output([sys.executable, "-m", "gisfarm", "ldif"], cwd=tmp_path)
    assert b"farmLRMSType: toy\n" in ldif
