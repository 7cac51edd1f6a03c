"""The deb and the RPM, built by bin/package and installed in roots of their own."""

import json
import re
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gisfarm import __version__
from tests.packages.conftest import run
from tests.support.command import CHECKOUT, free_port, wait_for

SETTINGS = "/etc/gisfarm/gisfarm.yaml"
LIBRARIES = "/usr/lib/gisfarm/lib/python3/site-packages"
DEMO = f"{LIBRARIES}/gisfarm/demo/recording"
HISTORY = "/var/lib/gisfarm/.local/state/gisfarm/history.sqlite3"
RELEASE = CHECKOUT / "tests/release"
# Each brings a compiled module, or is an extra's.
IMPORTS = (
    "import chardetng_py, classad2, flask, markupsafe._speedups, paho.mqtt, psutil, yaml._yaml"
)


def check_installed(root, python, licences):
    assert (root.processes(), root.enabled_units()) == ([], [])
    assert not list((root / "etc").glob("cron*/gisfarm*"))
    assert root.gisfarm("--version") == f"gisfarm {__version__}\n"
    assert "--for GROUP" in root.run("gisfarm-gateways", "--help")
    root.run("/usr/lib/gisfarm/bin/python", "-c", IMPORTS)
    for source in (root / LIBRARIES).rglob("*.py"):
        assert (source.parent / f"__pycache__/{source.stem}.cpython-{python}.pyc").exists()

    jobs = [
        root / "usr/share/gisfarm/gisfarm.cron",
        *(root / "usr/lib/systemd/system").glob("gisfarm*"),
    ]
    commands = set(re.findall(r"/\S*/bin/\S+", "".join(file.read_text() for file in jobs)))
    assert commands == {"/usr/bin/gisfarm", "/usr/bin/gisfarm-gateways"}
    assert len(jobs) == 1 + len(list(CHECKOUT.glob("etc/systemd/*")))
    for name in (
        "man/man1/gisfarm.1.gz",
        "man/man1/gisfarm-gateways.1.gz",
        "bash-completion/completions/gisfarm",
        "zsh/*/_gisfarm",
    ):
        assert list((root / "usr/share").glob(name)), name
    text = (root / licences).read_text(encoding="utf-8")
    assert all(words in text for words in ("\nhtcondor ", "Apache License", "\nldap3 ", "LESSER"))


def publish_the_demo(root):
    root.run("gisfarm", "init", "--site", "PACKAGED", "--provider", "slurm", SETTINGS)
    settings = (root / SETTINGS).read_text(encoding="utf-8")
    settings = settings.replace("#port: 2170", f"port: {free_port()}")
    (root / SETTINGS).write_text(f"{settings}validity: 1d\n", encoding="utf-8")
    root.gisfarm("directory", "start")
    assert root.gisfarm("publish", "--replay", DEMO) == ""
    assert [process.name() for process in root.processes()] == ["slapd"]
    # Any user finds the directory by the same settings.
    queues = json.loads(root.run("gisfarm", "queues", "--json"))
    assert {queue["site"] for queue in queues} == {"PACKAGED"}
    assert "belongs to another user" in root.run("gisfarm", "directory", "status", expect=1)
    assert "run this as that user" in root.run("gisfarm", "history", "summary")
    assert "jobmanager-slurm-long" in root.gisfarm("match", "--cpus", "4", "--walltime", "2h")


def dashboard_of(root):
    def page():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/") as answer:
            return answer.read().decode()

    port, before = free_port(), root.processes()
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(root.gisfarm, "serve", "--port", port)
        try:
            return wait_for(lambda: page() or (serving.done() and serving.result()))
        finally:
            for process in set(root.processes()) - set(before):
                process.terminate()


def next_release_of(deb, folder):
    """The same, with a later version and a module fewer."""
    run("dpkg-deb", "--raw-extract", deb, folder)
    control = folder / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+next", control.read_text()))
    shutil.rmtree(folder / LIBRARIES.lstrip("/") / "pygments/styles")
    run("dpkg-deb", "-Znone", "--build", folder)
    return f"{folder}.deb"


def test_the_deb_from_installing_to_purging(root, deb, memory):
    root.offline("dpkg", "--install", deb)
    check_installed(root, "313", "usr/share/doc/gisfarm/copyright")
    publish_the_demo(root)
    assert "PACKAGED" in dashboard_of(root)
    assert "no longer reads /etc/gisfarm" in root.run("gisfarm", "init", "--provider", "slurm")

    export = ("history", "export", "--format", "json")
    settings, jobs = (root / SETTINGS).read_bytes(), json.loads(root.gisfarm(*export))
    assert "warning" not in root.offline("dpkg", "--install", next_release_of(deb, memory / "next"))
    assert not (root / LIBRARIES / "pygments/styles").exists()
    assert list((root / LIBRARIES).glob("gisfarm/__pycache__/*.pyc"))
    assert root.gisfarm("publish", "--replay", DEMO) == ""
    assert json.loads(root.gisfarm(*export)) == jobs != []

    history = (root / HISTORY).read_bytes()
    root.run("dpkg", "--remove", "gisfarm")
    assert root.processes() == []
    assert not (root / "usr/lib/gisfarm").exists()
    assert (root / SETTINGS).read_bytes() == settings
    root.run("dpkg", "--purge", "gisfarm")
    assert not (root / SETTINGS).exists()
    assert (root / HISTORY).read_bytes() == history


def test_the_deb_brings_no_server_with_it(deb):
    """Debian starts what it installs, and apt installs what is recommended."""
    assert "slapd" not in run("dpkg-deb", "--field", deb, "Pre-Depends", "Depends", "Recommends")


def test_the_deb_takes_over_from_release_1_0(root, deb):
    # As that release's manual leaves a host.
    root.run("useradd", "--system", "--create-home", "gisfarm")
    home = root / "home/gisfarm"
    run("tar", "-xf", RELEASE / "stored.tar.xz", "-C", home)
    for folder in (".config/gisfarm", ".local/state"):
        (home / folder).mkdir(parents=True)
    (home / "state").rename(home / ".local/state/gisfarm")
    shutil.copy(RELEASE / "settings.yaml", home / ".config/gisfarm/gisfarm.yaml")
    root.run("chown", "-R", "gisfarm:", "/home/gisfarm")

    root.offline("dpkg", "--install", deb)
    root.gisfarm("directory", "start", "--port", free_port())
    released = json.loads((RELEASE / "answers.json").read_text(encoding="utf-8"))
    for question in ("jobs --json", "history export --format json"):
        now = json.loads(root.gisfarm(*question.split()))
        assert len(now) == len(released[question]) > 0
        assert all(old.items() <= new.items() for old, new in zip(released[question], now))
    # No Slurm answers here, so the last good data of 1.0 is published.
    root.gisfarm("publish", expect=3)
    assert "slurm 22.05.8: stale" in root.gisfarm("queues")
    assert "run-short" in root.gisfarm("jobs", "--json")


def test_the_debs_content_runs_on_this_systems_python_too(deb, memory):
    tree = memory / "unpacked"
    run("dpkg-deb", "--extract", deb, tree)
    (tree / "usr/bin/python3").symlink_to("/usr/bin/python3")
    python = tree / "usr/lib/gisfarm/bin/python"
    run(python, "-I", "-c", IMPORTS)
    demo = tree / DEMO.lstrip("/")
    assert "farmQueueName: gpu" in run(
        python, "-I", tree / "usr/bin/gisfarm", "ldif", "--replay", demo
    )


def test_rpmlint_finds_nothing(rpm):
    assert "0 errors, 0 warnings" in run(
        "rpmlint", "--config", CHECKOUT / "packages/rpmlint.toml", rpm
    )


def test_the_rpm_on_python_3_9_with_openldap_where_el9_has_it(root, rpm, python39):
    unused = shutil.ignore_patterns("test", "site-packages", "*.opt-?.pyc", "*.a")
    shutil.copytree(python39, root / str(python39), symlinks=True, ignore=unused)
    # pyenv's is in root's home.
    for folder in python39.parents:
        (root / str(folder)).chmod(0o755)
    (root / "usr/bin/python3.9").symlink_to(python39 / "bin/python3.9")
    (root / "etc/ldap").rename(root / "etc/openldap")
    (root / "usr/lib/ldap").rename(root / "usr/lib64/openldap")

    # Debian's packages are unknown to rpm.
    root.offline("rpm", "--install", "--nodeps", rpm)
    check_installed(root, "39", "usr/share/licenses/gisfarm/LICENSES")
    publish_the_demo(root)
    assert "PACKAGED" in dashboard_of(root)
    assert f"{SETTINGS} cn\n" in run(
        "rpm", "-qp", "--qf", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]", rpm
    )

    root.run("rpm", "--erase", "gisfarm")
    assert root.processes() == []
    assert not (root / "usr/lib/gisfarm").exists()
    assert (root / HISTORY).exists()
    assert "PACKAGED" in (root / f"{SETTINGS}.rpmsave").read_text()
