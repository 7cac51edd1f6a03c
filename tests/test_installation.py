"""Installed away from the checkout, gisfarm does the main job."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.command import CHECKOUT, free_port

NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(CHECKOUT, tmp_path / "source", symlinks=True, ignore=NOT_SOURCE)


def wheel_of(source):
    run(sys.executable, "-m", "build", "--no-isolation", source)
    (wheel,) = source.glob("dist/*.whl")
    packed = set(zipfile.ZipFile(wheel).namelist())
    files = {
        str(file.relative_to(source)) for file in source.glob("gisfarm/**/*") if file.is_file()
    }
    assert {name for name in files - packed if "__pycache__" not in name} == set()
    return wheel


def git_url_of(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *words)
    return f"git+file://{source}"


@pytest.mark.parametrize("package_of", [wheel_of, git_url_of])
def test_the_main_job(package_of, source, slurm, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # The libraries are borrowed, so that no network is needed. This checkout is not among them.
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [venv / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    run(*pip, "--no-deps", "--ignore-installed", package_of(source), cwd="/")
    shutil.rmtree(source)

    def installed(*words):
        return run(venv / "bin/gisfarm", *words, cwd="/")

    where = run(venv / "bin/python", "-c", "import gisfarm; print(gisfarm.__file__)", cwd="/")
    assert where.startswith(str(venv))
    assert (venv / "share/man/man1/gisfarm.1").is_file()
    installed("directory", "start", "--port", free_port())
    try:
        installed("publish", "--schema", "farm", "--schema", "glue2")
        assert slurm.ids["run-gpu"] in installed("jobs", "--queue", "gpu").split()
    finally:
        installed("directory", "stop")


@pytest.fixture
def quickstart(tmp_path):
    """Runs it in an environment that stands for this one, so that it has nothing to download."""
    venv = tmp_path / "venv"
    (venv / "bin").mkdir(parents=True)
    for name, options in {"python": "", "gisfarm": "-m gisfarm"}.items():
        (venv / "bin" / name).write_text(f'#!/bin/sh\nexec {sys.executable} {options} "$@"')
        (venv / "bin" / name).chmod(0o755)
    shutil.copy(CHECKOUT / "setup.cfg", venv / "installed-all")
    command = (CHECKOUT / "bin/quickstart", "--port", free_port())
    yield lambda: run(*command, env={**os.environ, "VENV": str(venv)})
    run(sys.executable, "-m", "gisfarm", "directory", "stop")


def line_with(text, output):
    return next(line for line in output.splitlines() if text in line)


@pytest.mark.parametrize("is_live", [True, False])
def test_the_quickstart_twice_and_the_lines_that_it_prints(is_live, quickstart, request):
    if is_live:
        request.getfixturevalue("slurm")
    quickstart()
    output = quickstart()
    assert ("DEMO-RECORDING" in output) != is_live
    assert "farmQueueStatus: production" in run("sh", "-c", line_with("ldapsearch", output))
    if is_live:
        assert run("sh", "-c", line_with("* * * * *", output).replace("*", "")) == ""
    run("sh", "-c", line_with("directory stop", output))
