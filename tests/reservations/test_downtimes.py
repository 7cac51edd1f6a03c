"""Downtimes in the settings."""

import pytest

from gisfarm.config import load_settings
from gisfarm.cycle.reservations import with_reservations
from gisfarm.errors import ConfigError
from gisfarm.model import Queue
from tests.pbs.servers import utc
from tests.support.command import gisfarm
from tests.support.samples import sample_farm

DEMO = "gisfarm/demo/recording"


@pytest.fixture
def span(configure):
    def read(**fields):
        configure("downtimes:\n  -\n" + "".join(f"    {k}: {v}\n" for k, v in fields.items()))
        return load_settings().downtimes[0].span("Europe/Rome")

    return read


@pytest.mark.parametrize(
    "text",
    [
        *("2027-03-17 08:00", "2027-03-17T08:00:00", "2027-3-17 8:00", "2027/03/17 08.00"),
        *("2027-03-17T07:00Z", "2027-03-17 07:00 utc", "2027-03-17T08:00:00.000+0100"),
        *("2027-03-17 03:00 -04:00", "2027-03-17 16:00 Asia/Tokyo", "2027-03-17 08:00 CET"),
        *("17 March 2027 8am", "Wed, 17 Mar 2027 08:00", "March 17th, 2027 at 8:00 AM"),
        *("17.03.2027 08:00", "17/03/2027 08:00", "3/17/2027 8:00", "17-MAR-2027 08:00"),
    ],
)
def test_a_time_as_people_write_it(span, text):
    assert span(start=text, duration="90 min") == (utc("2027-03-17 07:00"), utc("2027-03-17 08:30"))


def test_dates_alone_are_whole_days_also_when_the_clocks_change(span):
    expected = utc("2027-03-27 23:00"), utc("2027-03-28 22:00")
    assert span(start="2027-03-28", end="2027-03-28") == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"start": "03/10/2027 08:00"}, "write 2027-10-03 or 2027-03-10"),
        ({"start": "2027-02-30"}, "no such date"),
        ({"start": "2027-03-10 25:00"}, "no such time"),
        ({"start": "2027-03-10 13:00pm"}, "no such time"),
        ({"start": "Monday 10 March 2027"}, "is a Wednesday"),
        ({"start": "2027-03-10 08:00 Mars/Base"}, "unknown time zone"),
        ({"start": "next week"}, "expected a time such as"),
        ({"start": "0027-03-10"}, "the year"),
        ({"end": "2027-03-10"}, "'start' is required"),
        ({"start": "2027-03-10 18:00", "end": "2027-03-10 08:00"}, "ends before it starts"),
        ({"start": "2027-03-10", "end": "2027-03-10", "duration": "1h"}, "disagree"),
    ],
)
def test_a_wrong_time_is_refused_with_its_place(span, fields, cause):
    with pytest.raises(ConfigError, match=rf"yaml:3: downtimes.*{cause}"):
        span(**fields)


def test_one_that_is_under_way_stops_its_queues_alone(configure):
    configure("downtimes: [{start: 2020-01-01, queues: 'sh*'}, {start: 2020-01-01, duration: 1h}]")
    entries = gisfarm("ldif", "--replay", DEMO).stdout.split("\n\n")
    (stopped,) = (one for one in entries if "declared a downtime" in one)
    assert "farmQueueName: short\n" in stopped
    assert "farmQueueStatus: queueing" in stopped
    (entry,) = (one for one in entries if "objectClass: farmReservation" in one)
    assert "farmReservationQueue: short\nfarmWholeFarm: FALSE" in entry


def test_one_that_ends_while_the_batch_system_is_silent_leaves_the_queues_as_they_were(configure):
    configure("downtimes: [{start: 2020-01-01, duration: 1h}]")
    settings, start = load_settings(), 1577836800
    queues = (Queue("open"), Queue("shut").refusing("disabled"), Queue("idle").stopped("paused"))
    stored = with_reservations(sample_farm(queues=queues), settings, "", start, "UTC", None)

    def later(seconds):
        return with_reservations(stored, settings, "", start + seconds, "UTC", stored).queues

    assert [one.status for one in later(60)] == ["queueing", "closed", "queueing"]
    assert later(3600) == queues


def test_a_misspelt_queue_is_told(configure):
    configure("downtimes: [{start: 2020-01-01, queues: shrot}]")
    assert "'shrot' matches no queue" in gisfarm("ldif", "--replay", DEMO).stderr


def test_glue2_has_the_next_downtime_of_the_whole_farm(configure):
    configure("""
downtimes:
  - {start: 2098-01-01 08:00Z, duration: 1h, queues: short}
  - {start: 2099-02-01 08:00Z, duration: 1h}
  - {start: 2099-01-01 08:00Z, duration: 2h, reason: Power, announced: 2026-12-01 00:00Z}
""")
    lines = gisfarm("ldif", "--schema", "glue2", "--replay", DEMO).stdout.splitlines()
    assert [line.partition("Downtime")[2] for line in lines if "Downtime" in line] == [
        "Announce: 2026-12-01T00:00:00Z",
        "Start: 2099-01-01T08:00:00Z",
        "End: 2099-01-01T10:00:00Z",
        "Info: Power",
    ]
