"""A directory server that dies, forgets or refuses."""

import os
import shutil
import signal

import psutil

from tests.support.command import gisfarm
from tests.support.published import assert_holds_the_farm


def slapd_of(server):
    children = psutil.Process().children()
    return next(
        one for one in children if one.name() == "slapd" and str(server.folder) in one.exe()
    )


def test_killed_and_restarted(farm):
    slapd_of(farm.server).kill()
    farm.server.stop()
    farm.churn()
    assert "cannot be reached" in gisfarm("publish", expect=1).stderr
    farm.assert_history_is_whole()
    farm.churn()
    farm.server.start()


def test_killed_while_it_is_written_to(farm, tmp_path):
    (tmp_path / "ldapmodify").write_text(
        f'#!/bin/sh\n[ "$1" = -VV ] || kill -9 {slapd_of(farm.server).pid}\n'
        f'exec {shutil.which("ldapmodify")} "$@"\n'
    )
    (tmp_path / "ldapmodify").chmod(0o755)
    farm.churn(30)
    done = gisfarm("publish", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, expect=1)
    assert "cannot be reached" in done.stderr
    farm.server.stop()
    farm.server.start()


def test_frozen(farm, configure):
    configure(farm.server.ldap_settings().replace("{", "{timeout: 1, ", 1))
    slapd = slapd_of(farm.server)
    slapd.send_signal(signal.SIGSTOP)
    try:
        farm.churn()
        assert "no answer within 1 s" in gisfarm("publish", expect=1).stderr
    finally:
        slapd.send_signal(signal.SIGCONT)


def test_wiped(farm):
    farm.server.wipe()
    farm.server.start()


def test_restored_from_an_older_copy(farm, tmp_path):
    database = farm.server.folder / "grid"
    shutil.copytree(database, tmp_path / "backup")
    farm.churn()
    gisfarm("publish")
    farm.server.wipe()
    shutil.copytree(tmp_path / "backup", database)
    farm.server.start()


def restart_with(server, old, new):
    assert old in server.printed
    server.stop()
    server.printed = server.printed.replace(old, new, 1)
    server.start()


def test_out_of_map_space(farm):
    size = f"maxsize {2**30}"
    used = f"maxsize {(farm.server.folder / 'grid/data.mdb').stat().st_size}"
    restart_with(farm.server, size, used)
    farm.waiting += farm.lab.load(600)
    with farm.watched():
        assert "probably full" in gisfarm("publish", expect=1).stderr
    restart_with(farm.server, used, size)
    farm.lab.run("scontrol", "hold", ",".join(farm.waiting))


def test_refusing_one_entry(farm, tmp_path):
    farm.churn()
    odd = farm.waiting[-1]
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/job.ldif.j2").write_text(
        '{% include "bundled/farm/job.ldif.j2" %}\n'
        f"{{% if job.local_id == '{odd}' %}}farmQueueStatus: misplaced{{% endif %}}"
    )
    farm.configure(f"templates: {tmp_path}")
    with farm.watched():
        assert f"farmLocalJobID={odd}," in gisfarm("publish", expect=1).stderr
    assert farm.health() == "degraded"
    assert len(farm.server.search("(objectClass=farmJob)")) == len(farm.waiting) - 1


def test_the_private_directory_killed_and_wiped(slurm, directory):
    gisfarm("publish")
    slapd = psutil.Process(directory.pid)
    slapd.kill()
    assert "directory start" in gisfarm("publish", expect=1).stderr
    for fault in (directory.stop, directory.wipe):
        fault()
        directory.start()
        gisfarm("publish")
        assert_holds_the_farm(directory)
