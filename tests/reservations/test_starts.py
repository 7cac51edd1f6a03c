"""From reservations, through a queue's entry, to the earliest start of a job."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import Settings
from gisfarm.directory.records import jobmanager_of, queue_of
from gisfarm.matching.request import Size
from gisfarm.matching.reservations import earliest_start
from gisfarm.model import Problem, Reservation
from gisfarm.model.bookings import Booking
from gisfarm.model.reservations import Recurrence, occurrences
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of
from tests.pbs.servers import utc
from tests.reservations.support import HOUR, snapshot_with

MONDAY = utc("2090-01-02 00:00")
BOTH = ("wn1", "wn2")
RENDERER = Renderer()


def held(start, end, nodes=BOTH, **fields):
    span = MONDAY + start * HOUR, end and MONDAY + end * HOUR
    return Reservation("r", "reserved", *span, nodes, **fields)


def hours_to_wait(reservations, hours, cpus=1):
    root, entry = tree_of(snapshot_with(*reservations), "farm", Settings(), RENDERER).entries[:2]
    queue = queue_of(entry, jobmanager_of(root, time.time()), time.time(), None)
    start = earliest_start(queue, Size(cpus, 0, 0, 0, 0, hours * HOUR), MONDAY)
    return start and (start - MONDAY) / HOUR


@pytest.mark.parametrize(
    ("reservations", "hours", "cpus", "wait"),
    [
        ([held(1, 9)], 1, 1, 0),
        ([held(1, 9)], 2, 1, 9),
        ([held(1, 9)], 0, 1, 9),
        ([held(1, None)], 2, 1, None),
        ([held(1, 9, ("wn1",))], 2, 8, 0),
        ([held(1, 9, ("wn1",))], 2, 9, 9),
        ([held(1, 2, ("wn1",)), held(3, 4, ("wn2",))], 5, 1, 2),
        ([held(1, 9, node_shares=(("wn1", 6),))], 2, 2, 0),
        ([held(1, 9, node_shares=(("wn1", 6),))], 2, 3, 9),
        ([held(1, 9, (), stopped_queues=("all",))], 2, 1, 9),
        ([held(1, 9, recurrence=Recurrence(24, "UTC"))], 16, 1, 9),
        ([held(1, 9, recurrence=Recurrence(24, "UTC"))], 17, 1, None),
        ([held(1, 9, recurrence=Recurrence(24, "UTC", times=3))], 17, 1, 57),
        ([held(1, 9, recurrence=Recurrence(24, "UTC", (0, 1, 2, 3, 4)))], 17, 1, 105),
    ],
)
def test_the_earliest_start(reservations, hours, cpus, wait):
    assert hours_to_wait(reservations, hours, cpus) == wait


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 6), st.sampled_from(BOTH)), max_size=5),
    st.integers(1, 8),
    st.integers(1, 2),
)
def test_it_is_the_first_hour_that_a_search_finds(spans, hours, nodes):
    def fits(start):
        taken = {node for at, length, node in spans if start - length < at < start + hours}
        return len(BOTH) - len(taken) >= nodes

    reservations = [held(at, at + length, (node,)) for at, length, node in spans]
    assert hours_to_wait(reservations, hours, 8 * nodes) == next(filter(fits, range(99)))


def test_a_daily_reservation_keeps_its_time_of_day():
    first = utc("2027-03-27 07:00")
    spans = occurrences((first, first + HOUR), Recurrence(24, "Europe/Rome"), first + 24 * HOUR)
    assert [start for start, _ in spans] == [first, utc("2027-03-28 06:00")]


@pytest.mark.parametrize(
    "text", ["", "all: x/y", "all: 20270310T080000Z/ every day (Mars/Base)", "some: from jobs"]
)
def test_a_booking_that_cannot_be_read_is_passed_over(text):
    assert Booking.parse(text) is None


def test_reservations_outlast_a_failure_to_list_them():
    earlier = snapshot_with(held(1, 9), Reservation("over", "reserved", 1, 2)).farm
    failed = {"knows_reservations": False, "problems": (Problem("no answer"),)}
    assert [one.name for one in snapshot_with(earlier=earlier, **failed).farm.reservations] == ["r"]
    assert snapshot_with(earlier=earlier).farm.reservations == ()


def test_each_reservation_gets_a_name_that_ldap_tells_from_the_others():
    farm = snapshot_with(*(held(1, 9)._replace(name=n) for n in ("", " ", "a b", "a  b"))).farm
    assert [one.name for one in farm.reservations] == ["a b", "a b-1", "reserved", "reserved-1"]
