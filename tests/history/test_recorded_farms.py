"""A site's own accounting log meets what `publish` recorded, with no option given."""

import pytest

from gisfarm.config import load_settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.history.recorder import record_ended_jobs
from gisfarm.model.changes import JobChanges
from gisfarm.model.lifecycle import lifecycle_of
from gisfarm.providers.registry import load_provider
from gisfarm.runner.replay import ReplayRunner
from tests.history.helpers import RECORDINGS, SAMPLES, stored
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
