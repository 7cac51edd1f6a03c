"""A site's own accounting log meets what `publish` recorded, with no option given."""

from dataclasses import replace

import pytest

from gisfarm.config import load_settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.history.changes import Choice, recent_changes
from gisfarm.history.queries import Selection
from gisfarm.history.recorder import record_ended_jobs
from gisfarm.history.store import open_history
from gisfarm.history.usage import usage_of
from gisfarm.model.changes import JobChanges
from gisfarm.model.lifecycle import lifecycle_of
from gisfarm.providers.registry import load_provider
from gisfarm.runner.replay import ReplayRunner
from tests.history.helpers import RECORDINGS, SAMPLES, stored
from tests.history.watched import collect, save
from tests.support.command import gisfarm
from tests.support.samples import sample_snapshot

AFTER_THE_RECORDINGS = 1_798_800_000


@pytest.mark.parametrize(
    ("name", "provider", "zone", "log"),
    [
        ("openpbs", "pbs", "UTC", RECORDINGS / "openpbs/accounting.log"),
        ("torque", "pbs", "Europe/Berlin", RECORDINGS / "torque/accounting.log"),
        ("openlava", "lsf", "Europe/Berlin", SAMPLES / "openlava.lsb.acct"),
        ("volclava", "lsf", "UTC", SAMPLES / "volclava.lsb.acct"),
    ],
)
def test_the_log_adds_no_second_record(name, provider, zone, log):
    runner = ReplayRunner(RECORDINGS / name)
    runner.now, runner.zone = AFTER_THE_RECORDINGS, zone
    farm = load_provider(provider)(runner, JobManagerSettings()).collect(1)
    snapshot = sample_snapshot(farm)
    record_ended_jobs(load_settings(None), snapshot, lifecycle_of(snapshot, JobChanges()))
    published = stored()
    assert "merged" in gisfarm("history", "import", log).stdout
    assert [(job.local_id, job.outcome, job.end_time) for job in stored()] == [
        (job.local_id, job.outcome, job.end_time) for job in published
    ]


@pytest.mark.parametrize(
    ("name", "provider"),
    [("openpbs", "pbs"), ("torque", "pbs"), ("openlava", "lsf"), ("volclava", "lsf")],
)
def test_a_recorded_farm_has_usage_and_changes(name, provider):
    farm = load_provider(provider)(ReplayRunner(RECORDINGS / name), JobManagerSettings()).collect()
    # As if they had run ever since the recording was made.
    running = [job._replace(wall_seconds=None) for job in farm.jobs if job.state == "running"]
    farm = replace(farm, jobs=tuple(running))
    lost = next(node for node in farm.nodes if node.usable and node.cpus)
    nodes = tuple(
        one._replace(usable=False, told_state=None) if one == lost else one for one in farm.nodes
    )
    now = AFTER_THE_RECORDINGS
    collect(farm, now)
    save(collect(farm, now + 600))
    collect(replace(farm, nodes=nodes), now + 600)
    with open_history(load_settings()) as history:
        (row,) = usage_of(history, "day", Selection(since=now))
        changes = recent_changes(history, Choice(kind="node"))
    assert row.capacity_core_hours * 6 >= farm.capacity().total_cpus - 0.01
    assert row.mean_cpus <= sum(node.cpus or 0 for node in farm.nodes)
    assert row.core_hours * 6 == pytest.approx(sum(job.cpus for job in running), abs=0.01) != 0
    assert [(one.names, one.before) for one in changes] == [([lost.name], "up")]
