"""Damaged nodes, reservations and planned starts give a result or one of our errors.

No recording has them all, so each sample is written out. A mutant goes through the steps of a run,
and then to those who read the entries. FUZZ_EXAMPLES sets the number of mutants of each sample.
"""

import contextlib
import random
import re
import time

import pytest

from gisfarm.config import Settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.cycle.batch_systems import BatchSystem
from gisfarm.cycle.observation import Observation
from gisfarm.directory.records import jobmanager_of, queue_of
from gisfarm.errors import CollectionError
from gisfarm.history.recorder import record_farm
from gisfarm.ldif import parse_dn
from gisfarm.matching.request import Size
from gisfarm.matching.reservations import earliest_start
from gisfarm.runner.replay import ReplayRunner
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of
from tests.lsf.cluster import JSON, Cluster, json_listing
from tests.pbs.servers import WIDE, job_record, site
from tests.providers.systems import Tampering
from tests.reservations.test_providers import BRSVS, RSTAT
from tests.slurm import support as slurm
from tests.support.standins import RECORDINGS
from tests.test_fuzz import EXAMPLES, mutant

RENDERER = Renderer()
SCONTROL = f"""\
ReservationName=works StartTime={slurm.NOW + 900} EndTime={slurm.NOW + 9000} Nodes=n[1-2] \
CoreCnt=16 Flags=MAINT,WEEKDAY TRES=cpu=16 Users=root State=INACTIVE
ReservationName=ann_3 StartTime={slurm.NOW - 900} EndTime={slurm.NOW + 600} Nodes=n1 CoreCnt=2 \
Flags=HOURLY NodeName=n1 CoreIDs=0-1 TRES=cpu=2 Users=ann Accounts=-physics State=ACTIVE
ReservationName=ahead StartTime={slurm.NOW + 60} EndTime={slurm.NOW + 660} Nodes=n2 CoreCnt=8 \
Flags=TIME_FLOAT TRES=cpu=8 Groups=staff State=INACTIVE
"""


def of_slurm():
    gpus = {"Gres": "gpu:a100:2(S:0),gpu:t4:1", "GresUsed": "gpu:a100:1(IDX:0)"}
    drained = {"State": "IDLE+DRAIN", "Reason": "bad disk [root@1700000000]"}
    runner = slurm.TextRunner(
        partitions=slurm.partition(Nodes="n[1-3]"),
        nodes=slurm.node(RealMemory=9000, AllocMem=10, Sockets=2, State="IDLE+RESERVED", **gpus)
        + slurm.node("n2")
        + slurm.node("n3", **drained),
        squeue=slurm.job(State="PENDING", StartTime=str(slurm.NOW + 3600), Reason="Resources"),
        reservations=SCONTROL,
    )
    return runner, ("show reservation", "show node", "squeue")


def of_pbs():
    sizes = {"resources_available__ncpus": 8, "resources_available__mem": "64gb"}
    gpus = {"resources_available__ngpus": 2, "resources_assigned__ngpus": 1}
    offline = {"state": "offline", "last_state_change_time": "Fri Dec 25 08:00:00 2026"}
    nodes = {"wn1": {**sizes, **gpus}, "wn2": sizes, "wn3": {**sizes, **offline, "comment": "fan"}}
    job = job_record("1.hub", estimated__start_time="Sat Dec 26 12:00:00 2026")
    runner = site({"fast": {}}, nodes, job)
    runner.answers["pbs_rstat -f"] = RSTAT
    return runner, ("pbs_rstat", "pbsnodes", WIDE)


def of_lsf():
    runner = Cluster().as_ibm("10.1.0.11")
    queue = runner.answers["bqueues -w"].splitlines()[1].split()[0]
    times = {"SUBMIT_TIME": "Dec 25 08:00", "START_TIME": "Jan  4 12:00"}
    job = {"JOBID": "1", "STAT": "PEND", "QUEUE": queue, "USER": "ann", **times}
    runner.answers.update({"brsvs -w": BRSVS, JSON: json_listing(job)})
    return runner, ("brsvs", "bhosts", "lshosts", "-json")


def of_gridengine():
    def with_dates(output):
        return re.sub(rb"year +NONE", b"year 1.1.2027-3.jan.2027,6.1.2027=8:30-18=off", output), 0

    runner = ReplayRunner(RECORDINGS / "gridengine")
    calendars = next(argv for argv in runner.answers if "-scal" in argv)
    return Tampering(runner, calendars, with_dates), ("qrstat", "-scal", "qconf -se", " -f ")


def of_htcondor():
    return ReplayRunner(RECORDINGS / "htcondor"), ("condor_status",)


SAMPLES = {
    "slurm": of_slurm,
    "pbs": of_pbs,
    "lsf": of_lsf,
    "gridengine": of_gridengine,
    "htcondor": of_htcondor,
}


def published(system, farm, state_dir):
    settings = Settings()
    seen = Observation(settings, system, state_dir, wants_ends=False)
    seen.take(lambda: farm)
    seen.enrich()
    seen.compare()
    seen.estimate_waits()
    record_farm(settings, seen.snapshot, is_degraded=False)
    return seen.snapshot


def assert_can_be_read(snapshot, schema):
    entries = list(tree_of(snapshot, schema, Settings(), RENDERER).entries)
    assert len({parse_dn(entry.dn) for entry in entries}) == len(entries)
    for entry in entries:
        if "farmBooking" in entry.attributes:
            queue = queue_of(entry, jobmanager_of(entries[0], time.time()), time.time(), None)
            start = earliest_start(queue, Size(1, 0, 0, 0, 0, 7200), int(time.time()))
            assert start is None or start >= time.time()


@pytest.mark.parametrize("name", SAMPLES)
def test_mutants(name, state_dir, monkeypatch):
    runner, marks = SAMPLES[name]()
    monkeypatch.setattr(time, "time", lambda: runner.now)
    monkeypatch.setattr(BatchSystem, "new_runner", lambda _: runner)
    system, log = BatchSystem(JobManagerSettings(), name), Tampering(runner)
    sound = system.new_provider(log).collect()
    assert sound.nodes and (sound.reservations or name == "htcondor")
    assert any(job.planned_start for job in sound.jobs) or name in ("htcondor", "gridengine")
    commands = [argv for argv in log.started if any(mark in " ".join(argv) for mark in marks)]
    for seed in range(EXAMPLES):
        dice = random.Random(seed)
        argv = dice.choice(commands)
        damaged = Tampering(runner, argv, lambda output, dice=dice: (mutant(output, dice), 0))
        with contextlib.suppress(CollectionError):
            if (farm := system.new_provider(damaged).collect()) != sound:
                snapshot = published(system, farm, state_dir)
                assert_can_be_read(snapshot, "farm" if seed % 10 else "glue2")
