"""The example of docs/writing-a-provider.rst, built, installed and run as the page says."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from gisfarm.ldif import parse_ldif
from tests.support.command import CHECKOUT, gisfarm

PAGE = (CHECKOUT / "docs/writing-a-provider.rst").read_text()
FILES = {
    name: textwrap.dedent(text).strip() + "\n"
    for name, text in re.findall(r"   :name: (\S+)\n((?:\n|   .*\n)+)", PAGE)
}
LIST_MODULES = """
import sys
from gisfarm.cli import main
try:
    sys.exit(main())
finally:
    print(*sys.modules, file=sys.stderr)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder into which pip has installed the example."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in ("gisfarm_toy.py", "pyproject.toml"):
        (source / name).write_text(FILES[name])
    offline = ("--no-index", "--no-build-isolation", "--disable-pip-version-check")
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", target, source]
    done = subprocess.run(pip, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return target


@pytest.fixture
def toyq(installed, tmp_path, monkeypatch):
    """The file that `toyq` prints."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "toyq").write_text(f"#!/bin/sh\ncat '{tmp_path}/toyq.txt'\n")
    (folder / "toyq").chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    # Nothing else is on PATH, since an installed squeue would have Slurm's provider imported.
    (folder / "cat").symlink_to(shutil.which("cat"))
    monkeypatch.setenv("PATH", str(folder))
    (tmp_path / "toyq.txt").write_text(FILES["toyq.txt"])
    return tmp_path / "toyq.txt"


def main_queue(ldif):
    (entry,) = (e for e in parse_ldif(ldif) if e.dn.startswith("farmQueueName=main"))
    names = ("farmTotalCPUs", "farmFreeCPUs", "farmRunningJobs", "farmIdleJobs")
    return [int(entry.attributes[name][0]) for name in names]


@pytest.mark.parametrize("options", [("--provider", "toy"), ()], ids=["named", "detected"])
def test_the_example_publishes(toyq, options):
    ldif = gisfarm("ldif", *options).stdout
    assert "farmLRMSType: toy\n" in ldif
    assert main_queue(ldif) == [8, 6, 1, 1]


def test_the_example_can_be_captured_and_replayed(toyq, tmp_path):
    gisfarm("capture", tmp_path / "recording")
    toyq.unlink()
    assert main_queue(gisfarm("ldif", "--replay", tmp_path / "recording").stdout) == [8, 6, 1, 1]


@pytest.mark.parametrize(("old", "new"), [("end\n", ""), ("up 8", "up eight"), (" bo 4", "")])
def test_the_example_fails_clearly(toyq, old, new):
    toyq.write_text(FILES["toyq.txt"].replace(old, new))
    done = gisfarm("ldif", "--provider", "toy", expect=None)
    assert done.returncode != 0
    assert "`toyq` printed" in done.stderr


def test_an_unknown_name_lists_the_plugin(toyq):
    assert re.search("slurm, .*pbs, .*, toy", gisfarm("ldif", "--provider", "tyo", expect=2).stderr)


def providers_imported_by_a_run():
    done = subprocess.run(
        [sys.executable, "-c", LIST_MODULES, "ldif"], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"(?<=providers\.)\w+(?=\.)|(?<=gisfarm_)toy", done.stderr))


def test_a_plugins_run_imports_no_built_in_provider(toyq):
    assert providers_imported_by_a_run() == {"toy"}


@pytest.mark.parametrize(("recording", "provider"), [("volclava", "lsf"), ("openpbs", "pbs")])
def test_only_the_provider_in_use_is_imported(toyq, standins, recording, provider):
    standins(recording)
    assert providers_imported_by_a_run() == {provider}


def test_a_slurm_run_imports_no_other_provider(slurm, installed, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    assert providers_imported_by_a_run() == {"slurm"}
