"""A farm that `publish` has watched for a while, without a batch system or a directory."""

import time
from datetime import datetime
from unittest import mock

import pytest

from gisfarm.config import load_settings
from gisfarm.cycle.backlog import Cursor
from gisfarm.cycle.last_good import LastGood, LastGoodFile
from gisfarm.history.recorder import record_farm
from gisfarm.model import Problem
from tests.support.samples import sample_snapshot

HOUR, DAY = 3600, 86400


@pytest.fixture
def zone():
    """`zone(name)` sets the local clock, which starts as Rome's."""
    with pytest.MonkeyPatch.context() as patch:

        def choose(name):
            patch.setenv("TZ", name)
            time.tzset()

        choose("Europe/Rome")
        yield choose
    time.tzset()


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def collect(farm, now, validity=600, settings=None, **fields):
    snapshot = sample_snapshot(farm, collected_at=now, valid_until=now + validity, **fields)
    record_farm(settings or load_settings(), snapshot, is_degraded=bool(farm.problems))
    return snapshot


def fail(farm, now):
    with mock.patch("time.time", return_value=now):
        record_farm(load_settings(), sample_snapshot(farm, failure=Problem("no answer")))


def save(snapshot):
    last_good = LastGood(snapshot, "serial", "slurm", Cursor.first(snapshot.collected_at))
    LastGoodFile(load_settings().state_path, snapshot.id).save(last_good)
