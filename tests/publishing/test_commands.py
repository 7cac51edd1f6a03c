"""`ldif`, `publish`, `init` and `doctor` as an admin uses them."""

import json
import os
import pty
import shutil
import subprocess
import sys
import time

import pytest

from benchmarks.grown_slurm import grow
from gisfarm.config import load_settings
from gisfarm.demo import RECORDING
from tests.support.command import CHECKOUT, GISFARM, gisfarm, wait_for
from tests.support.directory import SiteServer
from tests.support.published import assert_holds_the_farm, by_name, comparable, printed, stamps


def test_a_recording_is_published_like_a_live_system(directory):
    gisfarm("publish", "--replay", RECORDING)
    assert directory.search("(objectClass=farmJob)")
    assert_holds_the_farm(directory, "--replay", RECORDING)


def test_a_dry_run_writes_nothing_and_prints_what_would_do_the_same(slurm, directory, state_dir):
    before = stamps(directory), sorted(state_dir.iterdir())
    changes = gisfarm("publish", "--dry-run").stdout
    assert (stamps(directory), sorted(state_dir.iterdir())) == before
    directory.modify(changes)
    assert_holds_the_farm(directory)


def test_a_steady_run_loads_no_heavy_module(slurm, directory, configure):
    """Together they take longer to load than a small farm's whole run."""
    configure("site: north")
    code = "import sys, gisfarm.cli as c; assert not c.main(['publish']); print(*sys.modules)"
    command = [sys.executable, "-c", code]
    first, steady = (set(subprocess.check_output(command, text=True).split()) for _ in range(2))
    assert {"jinja2", "yaml"} <= first
    heavy = "jinja2 yaml ldap3 dataclasses inspect ClusterShell rich psutil ssl importlib.metadata"
    assert steady & set(heavy.split()) == set()


def test_with_no_batch_system_nothing_is_printed(tmp_path):
    done = gisfarm("ldif", env={"PATH": str(tmp_path)}, expect=1)
    assert (done.stdout, "no batch system found" in done.stderr) == ("", True)
    assert "no provider 'sge'" in gisfarm("ldif", "--provider", "sge", expect=2).stderr


def test_ldif_prints_the_last_good_data_as_stale(slurm, directory, configure):
    gisfarm("publish")
    jobs = by_name(printed(), "farmLocalJobID").keys()
    configure("jobmanagers: [{prefix: 'false'}]")
    entries = printed(expect=3)
    assert list(by_name(entries, "farmHealth")) == ["stale"]
    assert by_name(entries, "farmLocalJobID").keys() == jobs


def test_the_password_is_in_no_argument_and_no_message(slurm, site_server, configure, tmp_path):
    server = site_server()
    configure(server.ldap_settings("ldaps"))
    spy = tmp_path / "ldapmodify"
    spy.write_text(f'#!/bin/sh\n(echo "$@"; env) >> {spy}.log\nexec {shutil.which(spy.name)} "$@"')
    spy.chmod(0o755)
    gisfarm("publish", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    seen = spy.with_suffix(".log").read_text()
    assert SiteServer.BIND_DN in seen
    assert "$paces" not in seen
    server.password_file.write_text("wrong-secret")
    refused = gisfarm("publish", expect=1).stderr
    assert "refuses the credentials" in refused
    assert "wrong-secret" not in refused


def test_hiding_a_queue_ends_none_of_its_jobs(slurm, directory, configure):
    gisfarm("publish")
    configure("jobmanagers: [{queues: {short: {hide: true}}}]")
    gisfarm("publish")
    assert directory.search("(|(farmQueueName=short)(farmJobQueue=short))") == []
    records = json.loads(gisfarm("history", "export", "--format", "json").stdout)
    assert {record["job_id"] for record in records} <= {slurm.ids["cancelled"]}


def test_a_renamed_jobmanager_is_removed_once_its_data_has_expired(slurm, directory, configure):
    def names():
        return sorted(by_name(directory.search(), "farmJobManagerName"))

    gisfarm("-c", configure("jobmanagers: [{name: old}]"), "publish")
    expired = time.time() + 2
    configure("jobmanagers: [{name: new}]")
    gisfarm("publish")
    assert names() == ["new", "old"]
    wait_for(lambda: time.time() > expired)
    configure("validity: 1\njobmanagers: [{name: new}]")
    gisfarm("publish")
    assert names() == ["new"]


def test_retiring_takes_what_is_ours_and_leaves_what_another_took_over(
    slurm, site_server, configure, tmp_path
):
    server = site_server(config="schemas: [farm, glue2]")
    base = f"{server.ldap_settings()}site: S\nvalidity: 1\n"
    configure(base + "host: ce\nschemas: [farm, glue2]")
    gisfarm("publish")
    gisfarm("publish", "--provider", "lsf", expect=1)
    expired = time.time() + 2
    gisfarm("publish", "--schema", "farm", env={"GISFARM_STATE_DIR": str(tmp_path / "other")})
    wait_for(lambda: time.time() > expired)
    configure(base + "host: new")
    gisfarm("publish")
    assert sorted(by_name(server.search(), "farmJobManagerID")) == [
        "ce/jobmanager-slurm",
        "new/jobmanager-slurm",
    ]
    assert server.search("(objectClass=GLUE2Share)", base="o=glue") == []


def test_a_replay_ends_no_living_job(own_slurm, directory, tmp_path):
    gisfarm("capture", tmp_path / "earlier")
    own_slurm.submit("-H")
    gisfarm("publish")
    gisfarm("publish", "--replay", tmp_path / "earlier")
    assert json.loads(gisfarm("history", "export", "--format", "json").stdout) == []
    gisfarm("publish")
    assert_holds_the_farm(directory)


def test_long_work_shows_progress_on_a_terminal(directory, tmp_path):
    recording = grow(tmp_path / "large", jobs=2100, nodes=40, queues=2)
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*GISFARM, "publish", "--replay", recording], stderr=terminal, env=env):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), os.fdopen(screen, "rb", 0) as output:
            while True:
                shown += output.read(4096)
    assert b"Writing to the directory" in shown


def test_init_writes_what_cron_would_lack_and_overwrites_nothing(slurm, tmp_path):
    (tmp_path / "squeue").symlink_to(shutil.which("squeue"))
    file = tmp_path / "new/gisfarm.yaml"
    gisfarm("init", file, "--site", "A: B", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    settings = load_settings(file)
    (jobmanager,) = settings.jobmanagers
    assert (settings.site, jobmanager.provider, jobmanager.path) == ("A: B", "slurm", (tmp_path,))
    assert jobmanager.environment == slurm.env
    assert "--force" in gisfarm("init", file, expect=1).stderr
    assert load_settings(file) == settings


def test_init_replaces_the_unchanged_example(tmp_path):
    file = shutil.copy(CHECKOUT / "etc/gisfarm.yaml", tmp_path)
    gisfarm("init", file, "--site", "NEW", "--provider", "slurm")
    assert load_settings(file).site == "NEW"


def test_doctor_goes_from_broken_to_well(slurm, directory, configure):
    directory.stop()
    broken = gisfarm("doctor", expect=2).stdout
    assert broken.startswith("GISFARM CRITICAL")
    assert "to mend it: run 'gisfarm directory start'" in broken
    directory.start()
    gisfarm("publish")
    assert "32 of 72 CPUs (44%) are lost" in gisfarm("doctor", expect=1).stdout
    configure("jobmanagers: [{max_lost_percent: 50}]")
    well = gisfarm("doctor").stdout
    assert well.startswith("GISFARM OK")
    assert "shows this user all jobs" in well
    configure("jobmanagers: [{queues: {Short: {hide: true}}}]")
    assert "'Short' match no queue" in gisfarm("doctor", expect=1).stdout
    configure("jobmanagers: [{provider: slurm, prefix: 'false'}]")
    assert "critical  jobmanager-slurm: `s" in gisfarm("doctor", expect=2).stdout
    file = configure("\nsit: A")
    assert f"{file}:2: sit" in gisfarm("doctor", expect=2).stdout


def test_a_closed_pipe_is_quiet(slurm):
    with subprocess.Popen(
        [*GISFARM, "ldif"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.close()
        assert run.stderr.read() == b""


def test_large_batches_reach_an_index_that_follows_the_jobs(directories, tmp_path):
    """The index first connects while they are written."""
    site = directories("site", "site: S")
    index = directories(
        "index", f"directory: {{replicate: [{{site: S, url: '{site.url}', jobs: true}}]}}"
    )

    def jobs_in(server):
        return comparable(server.search("(objectClass=farmJob)", "farmJobState", "farmCPUs"))

    for step in range(4):
        recording = grow(
            tmp_path / str(step), jobs=1500, nodes=40, queues=2, step=step, changed=0.4
        )
        site.gisfarm("publish", "--replay", recording)
        published = jobs_in(site)
        assert len(published) == 1500
        wait_for(lambda published=published: jobs_in(index) == published)
