import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.grid import add_grid_information
from gisfarm.model import Problem, Queue
from gisfarm.schemas.bdii import format_for_bdii
from tests.glue.conftest import entries_in, of_class
from tests.glue.test_trees import EVERYTHING, awkward_snapshot
from tests.support.command import CHECKOUT, gisfarm, wait_for
from tests.support.samples import sample_farm, sample_snapshot

PROVIDER = CHECKOUT / "bin/gisfarm-provider"
# bdii-update 6.0 passes -h and -p, which OpenLDAP's clients have lost since 2.5.
SHIM = """#!/bin/bash
kept=()
while [ $# -gt 0 ]; do case $1 in -h|-p) shift ;; *) kept+=("$1") ;; esac; shift; done
exec {tool} -H {url} "${{kept[@]}}"
"""


def for_bdii(config_file, snapshot):
    config = load_settings(config_file)
    snapshot = add_grid_information(config, snapshot)
    return "".join(format_for_bdii(config, [snapshot], ["glue2", "glue1"]))


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)


class Bdii:
    """The real bdii-update as a daemon. `cycle(ldif)` is one update with that from a provider."""

    def __init__(self, folder, server):
        self.folder, self._cycles = folder, 0
        for name in ("ldif", "provider", "plugin", "var/archive", "run", "shims"):
            (folder / name).mkdir(parents=True)
        for tool in ("ldapadd", "ldapmodify", "ldapdelete", "ldapsearch"):
            script(folder / "shims" / tool, SHIM.format(tool=shutil.which(tool), url=server.url))
        wait = f"until [ -e next ]; do [ -e {folder}/conf ] || exit; sleep 0.05; done"
        script(folder / "provider/paced", f"#!/bin/sh\ncd {folder}\n{wait}\ncat next\nrm next\n")
        conf = {f"{name.upper()}_DIR": folder / name for name in ("ldif", "provider", "plugin")}
        conf |= {"VAR_DIR": folder / "var", "RUN_DIR": folder / "run", "PID_FILE": folder / "pid"}
        conf |= {"LOG_FILE": folder / "log", "LOG_LEVEL": "INFO", "READ_TIMEOUT": 300}
        conf |= {"HOSTNAME": "127.0.0.1", "PORT": server.port}
        conf |= {"BREATHE_TIME": 0, "ARCHIVE_SIZE": 0, "DELETE_DELAY": 0}
        (folder / "conf").write_text("".join(f"BDII_{k}={v}\n" for k, v in conf.items()))
        subprocess.run(
            ["/usr/sbin/bdii-update", "-c", folder / "conf", "-d"],
            env={"PATH": f"{folder}/shims:/usr/bin:/bin", "SLAPD_CONF": server.conf},
            check=True,
        )

    def cycle(self, ldif):
        (self.folder / "draft").write_text(ldif)
        (self.folder / "draft").rename(self.folder / "next")
        self._cycles += 1
        log = self.folder / "log"
        wait_for(lambda: log.exists() and log.read_text().count("Sleeping") >= self._cycles)
        return {name: int(n) for name, n in re.findall(r"\] (\w+): (\d+)\n", log.read_text())}

    def stop(self):
        pid_file = self.folder / "pid"
        pid = int(wait_for(lambda: pid_file.exists() and pid_file.read_text()))
        os.kill(pid, signal.SIGKILL)
        (self.folder / "conf").unlink()


@pytest.fixture
def bdii(tmp_path, plain_server):
    daemon = Bdii(tmp_path / "bdii", plain_server)
    yield daemon
    daemon.stop()


@pytest.fixture
def provider(tmp_path):
    """Put the provider into a BDII's folder, and run it with next to no environment."""
    path = tmp_path / "lib-bdii/gip/provider/gisfarm-provider"
    path.parent.mkdir(parents=True)

    def run(install=os.symlink, search=Path(sys.executable).parent):
        if not path.exists():
            install(PROVIDER, path)
        env = {"PATH": str(search), "GISFARM_CONFIG": os.environ["GISFARM_CONFIG"]}
        return subprocess.run([path], env=env, cwd="/", capture_output=True, text=True)

    return run


def comparable(entries):
    return {
        dn.lower(): {name.lower(): sorted(values) for name, values in attributes.items()}
        for dn, attributes in entries
    }


def slurm_config(lab, more=""):
    source = f"provider: slurm, environment: {{SLURM_CONF: {lab.env['SLURM_CONF']}}}"
    return f"jobmanagers: [{{{source}, {more}}}]\n"


def test_bdii_update_takes_in_everything(bdii, plain_server, provider, slurm, configure, tmp_path):
    (tmp_path / "map").write_text('"/O=dn: x/CN=José" ann\n', encoding="utf-8")
    file = configure(f"host: ce.example.cdn\n{slurm_config(slurm)}{EVERYTHING}")
    live = provider().stdout
    assert "GLUE2ComputingActivity" in live
    # BDII writes an added entry and a changed one in different ways.
    awkward = awkward_snapshot()
    healthy = sample_snapshot(sample_farm(queues=awkward.farm.queues, jobs=awkward.farm.jobs))
    outputs = [for_bdii(file, healthy) + live, for_bdii(file, awkward) + live]
    for ldif in outputs:
        counters = bdii.cycle(ldif)
        assert [counters[f"Failed{what}"] for what in ("Adds", "Modifies", "Deletes")] == [0, 0, 0]
        assert comparable(plain_server.everything()) == comparable(entries_in(ldif))
    assert counters["ModifiedEntries"] > 0


@pytest.mark.parametrize("install", [os.symlink, shutil.copy])
def test_provider_prints_a_resource_tree(provider, slurm, configure, install):
    configure(slurm_config(slurm))
    done = provider(install)
    assert (done.returncode, done.stderr) == (0, "")
    above = {entry.dn.partition(",")[2] for entry in entries_in(done.stdout)}
    assert {"GLUE2GroupID=resource,o=glue", "Mds-Vo-name=resource,o=grid"} <= above
    assert "DomainID=" not in done.stdout
    assert "dn: GlueCEUniqueID=" in done.stdout
    assert done.stdout.count("dn: Mds-Vo-name") == 1


def test_provider_serves_the_last_good_data(provider, slurm, configure, tmp_path):
    def counts(ldif):
        return [line for line in ldif.split("\n") if "Jobs: " in line]

    grid = f"grid: {{vos: {{kelp: {{groups: {slurm.group}}}}}}}"
    configure(slurm_config(slurm) + grid)
    good = provider().stdout
    assert list((tmp_path / "lib-bdii").glob(".local/state/gisfarm/**/*.jsonl"))
    configure(slurm_config(slurm, "prefix: 'false'") + grid)
    done = provider()
    assert (done.returncode, counts(done.stdout)) == (3, counts(good))
    (endpoint,) = of_class(entries_in(done.stdout), "GLUE2Endpoint")
    assert endpoint["GLUE2EndpointHealthState"] == ["warning"]
    assert "stale" in done.stderr


def test_provider_prints_without_a_state_folder(slurm, configure):
    file = configure(slurm_config(slurm))
    done = gisfarm("ldif", "--bdii", env={"GISFARM_STATE_DIR": f"{file}/state"}, expect=None)
    assert of_class(entries_in(done.stdout), "GLUE2ComputingShare")


def test_farm_schema_is_refused(slurm):
    assert "BDII" in gisfarm("ldif", "--bdii", "--schema", "farm", expect=2).stderr


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["dn:", *"d :<\n\r\\,é"]), min_size=1).map("".join))
def test_no_value_that_bdii_would_misread(configure, text):
    farm = sample_farm(queues=(Queue(text),), problems=(Problem(text),), lrms_version=text)
    ldif = for_bdii(configure(""), sample_snapshot(farm, host=text))
    assert ldif.isascii()
    assert ldif.count("dn:") == len(entries_in(ldif))
    assert all(re.fullmatch(r"([\w-]+: [^ :<][ -~]*)?", line) for line in ldif.split("\n"))
