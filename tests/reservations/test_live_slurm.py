"""Each answer against what scontrol and `sbatch --test-only` say."""

import json
import os
import re
import subprocess
import time

import pytest

from gisfarm.formats import iso_time
from gisfarm.matching import match_queues
from tests.support.command import gisfarm, wait_for

SOON = "StartTime=now+30minutes Duration=480"


def slurm_says(*argv):
    env = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def reserve(lab, *specs):
    """Replace the reservations, and publish."""
    for name in re.findall(r"ReservationName=(\S+)", slurm_says("scontrol", "show", "res")):
        lab.run("scontrol", "delete", f"Reservation={name}")
    wait_for(lambda: "RESERVED" not in lab.run("scontrol", "show", "node"))
    for spec in specs:
        lab.run("scontrol", "create", "reservation", "Users=nobody", *spec.split())
    gisfarm("publish")


def listed(expect=0):
    return json.loads(gisfarm("reservations", "--json", expect=expect).stdout)


def start_by_match(queue, minutes, cpus=1):
    result = match_queues(walltime_seconds=minutes and 60 * minutes, cpus=cpus)
    waits = {one.queue: one.estimated_wait_seconds for one in result.matches}
    return time.time() + waits[queue] if queue in waits else None


def start_by_slurm(queue, minutes, cpus=1):
    limit = ["-t", str(minutes)] if minutes else []
    said = slurm_says("sbatch", "--test-only", "-p", queue, "-n", str(cpus), *limit, "--wrap=true")
    return int(found[1]) if (found := re.search(r"to start at (\d+)", said)) else None


def assert_listed_as_by_scontrol():
    shown = slurm_says("scontrol", "-o", "show", "res").splitlines()
    expected = {
        one["ReservationName"]: (
            "maintenance" if "MAINT" in one.get("Flags", "") else "reserved",
            iso_time(int(one["StartTime"])),
            iso_time(int(one["EndTime"])),
            int(one["TRES"].removeprefix("cpu=")),
            int(one["NodeCnt"]),
        )
        for one in (dict(re.findall(r"(\w+)=(\S*)", line)) for line in shown)
    }
    keys = ("kind", "start", "end", "cpus", "node_count")
    assert {one["name"]: tuple(map(one.get, keys)) for one in listed()} == expected


def test_waits_are_those_of_sbatch(own_slurm, directory):
    jobs = [("long", 10), ("long", 720), ("short", 45), ("short", None), ("gpu", 60)]
    jobs += [("long", 720, 32), ("long", 720, 40), ("long", 10, 40)]
    for specs in (
        [f"Nodes=ALL Flags=MAINT {SOON}"],
        [f"Nodes=ALL Flags=DAILY {SOON}"],
        ["Nodes=ALL StartTime=now Duration=90"],
        ["Nodes=n3 StartTime=now Duration=90"],
        ["Nodes=n3 CoreCnt=4 PartitionName=long StartTime=now Duration=90"],
        [f"Nodes=n3 Flags=FLEX {SOON}"],
        [f"Nodes=n3 CoreCnt=4 PartitionName=long {SOON}"],
        [f"Nodes=ALL {SOON}", "Nodes=ALL Flags=MAINT StartTime=now+10hours Duration=60"],
    ):
        reserve(own_slurm, *specs)
        assert_listed_as_by_scontrol()
        for job in jobs:
            ours, slurms = start_by_match(*job), start_by_slurm(*job)
            if slurms is None and SOON in specs[0]:
                # sbatch names no start where some nodes will be reserved: the job waits for them.
                slurms = int(re.findall(r"EndTime=(\d+)", slurm_says("scontrol", "show", "res"))[0])
            assert ours == (slurms and pytest.approx(slurms, abs=20)), (specs, job)


def test_a_job_that_a_reservation_never_lets_start(own_slurm, directory):
    reserve(own_slurm, f"Nodes=ALL Flags=TIME_FLOAT,MAINT {SOON}")
    assert listed()[0]["recurrence"] == "floating"
    assert start_by_match("long", 10) == pytest.approx(start_by_slurm("long", 10), abs=20)
    assert start_by_match("long", 60) is None
    assert "no maintenance is listed" in gisfarm("doctor", expect=None).stdout


def test_through_a_dead_controller(own_slurm, directory, configure, tmp_path):
    reserve(own_slurm, f"Reservation=works Nodes=ALL Flags=MAINT {SOON}")
    before, start = listed(), start_by_slurm("long", 720)
    assert re.search("the whole farm starts in [23]", gisfarm("doctor", expect=None).stdout)
    gisfarm("capture", "--anonymize", tmp_path / "r")
    captured = "".join(file.read_text() for file in (tmp_path / "r").iterdir())
    assert not re.search("works|nobody|gpu1", captured)
    replayed = gisfarm("ldif", "--replay", tmp_path / "r").stdout
    assert "farmReservationKind: maintenance" in replayed
    assert "farmWholeFarm: TRUE" in replayed

    own_slurm.stop_controller()
    gisfarm("publish", expect=3)
    assert listed() == before
    assert "is stale" in gisfarm("reservations").stderr
    assert start_by_match("long", 720) == pytest.approx(start, abs=20)

    configure("downtimes: [{start: 2020-01-01, name: outage}]")
    gisfarm("publish", expect=3)
    assert [one["name"] for one in listed()] == ["outage", "works"]
    assert start_by_match("long", 10) is None

    configure("")
    own_slurm.start_controller()
    wait_for(lambda: set(own_slurm.run("sinfo", "-ahN", "-o", "%T").split()) == {"idle"})
    reserve(own_slurm)
    assert listed() == []
    assert start_by_match("long", 720) == pytest.approx(time.time(), abs=20)
