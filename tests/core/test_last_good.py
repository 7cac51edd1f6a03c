from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Optional

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm import snapshots
from gisfarm.cycle.backlog import Cursor
from gisfarm.cycle.last_good import LastGood, LastGoodFile
from gisfarm.errors import StateError
from gisfarm.model import AccessList, Farm, GridIdentity, Job, JobCounts, Problem, Queue, Window
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

QUEUE = Queue(
    "night",
    node_names=("n1", "n2"),
    run_windows=(Window.parse("20:00-06:00", "UTC"),),
    access=(AccessList("user", ((False, "bo"), (True, "*"))),),
    authorized_vos=("kelp",),
    vo_job_counts=(("kelp", JobCounts(idle=1)),),
)
FARM = sample_farm(
    queues=(QUEUE,),
    requeue_renews_submit_time=False,
    jobs=(sample_job("1", queue="night", name="é\n", grid=GridIdentity("id", "/CN=Ann")),),
    problems=(Problem("a part is missing", "this one"),),
    account_users=(("physics", ("ann",)),),
)
STORED = LastGood(sample_snapshot(FARM), "serial", "slurm", Cursor(NOON, NOON))
ANY_TEXT = st.lists(st.sampled_from("a\n\r\0é🚀\ud83d\ude80")).map("".join)


@pytest.fixture
def file(tmp_path):
    return LastGoodFile(tmp_path, "ce.example.org/jobmanager-slurm")


def test_a_snapshot_comes_back_whole(file):
    file.save(STORED)
    loaded = file.load()
    assert (loaded, file.cursor()) == (STORED, STORED.cursor)
    assert repr(loaded) == repr(STORED)


@pytest.mark.parametrize("count", [0, 2000, 4001])
def test_no_job_is_lost_between_blocks(file, count):
    jobs = tuple(sample_job(str(number), cpus=number % 7) for number in range(count))
    file.save(STORED._replace(snapshot=sample_snapshot(sample_farm(jobs=jobs))))
    assert file.load().snapshot.farm.jobs == jobs


@given(st.lists(st.none() | st.builds(GridIdentity, description=st.none() | ANY_TEXT)))
def test_identities_come_back_whole(monkeypatch, identities):
    monkeypatch.setattr(snapshots, "_JOBS_PER_BLOCK", 3)
    jobs = tuple(sample_job(str(at), grid=one) for at, one in enumerate(identities))
    body = snapshots.encode_snapshot(sample_snapshot(sample_farm(jobs=jobs)))
    assert snapshots.decode_snapshot(body).farm.jobs == jobs


class Booking(NamedTuple):
    name: str
    nodes: tuple[str, ...] = ()
    window: Optional[Window] = None


@dataclass(frozen=True)
class LaterFarm(Farm):
    bookings: tuple[Booking, ...] = ()
    next_booking: Booking | None = None


@dataclass(frozen=True)
class LaterQueue(Queue):
    shares: tuple[tuple[str, Booking], ...] = ()


class LaterRow(NamedTuple):
    name: str
    weight: int = 7
    bookings: tuple[Booking, ...] = ()
    usable: bool = True


@pytest.fixture
def later_model(monkeypatch):
    later = {"Farm": LaterFarm, "Queue": LaterQueue, "Node": LaterRow, "Job": LaterRow}
    return lambda: [monkeypatch.setattr(snapshots, *pair) for pair in later.items()]


def test_a_field_that_the_file_lacks_takes_its_default(file, later_model):
    file.save(STORED)
    later_model()
    farm = file.load().snapshot.farm
    assert (farm.bookings, farm.queues) == ((), (LaterQueue(**vars(QUEUE)),))
    assert farm.nodes == tuple(LaterRow(node.name, usable=node.usable) for node in FARM.nodes) != ()
    assert farm.jobs == (LaterRow("é\n"),)


def test_a_new_field_is_stored_without_a_line_written_for_it(file, later_model):
    later_model()
    booking = Booking("repair", ("n1",), QUEUE.run_windows[0])
    rows = (LaterRow("one", 1, (booking, Booking("bare"))), LaterRow("two"))
    farm = LaterFarm(
        "slurm",
        queues=(LaterQueue("night", shares=(("kelp", booking),)),),
        nodes=rows,
        jobs=rows,
        bookings=(booking,),
        next_booking=booking,
    )
    stored = STORED._replace(snapshot=replace(STORED.snapshot, farm=farm))
    file.save(stored)
    assert repr(file.load()) == repr(stored)


def test_format_1_still_opens(file):
    file.path = Path(__file__).with_name("snapshot-format-1.jsonl")
    farm = replace(FARM, nodes=tuple(node._replace(used_cpus=None) for node in FARM.nodes))
    assert file.load() == STORED._replace(snapshot=sample_snapshot(farm))


def test_a_newer_format_is_refused(file):
    file.save(STORED)
    file.path.write_bytes(file.path.read_bytes().replace(b'"version":3', b'"version":4', 1))
    for use in (file.load, lambda: file.save(STORED)):
        with pytest.raises(StateError, match="newer gisfarm"):
            use()


@given(place=st.integers(0), noise=st.binary(min_size=1, max_size=3) | st.just(b"1e999"))
def test_damage_anywhere_is_noticed(file, place, noise):
    file.path.unlink(missing_ok=True)
    file.save(STORED)
    data = file.path.read_bytes()
    place %= len(data)
    file.path.write_bytes(data[:place] + noise + data[place + 1 :])
    assert all(isinstance(value, int) for value in file.cursor() or ())
    with contextlib.suppress(StateError):
        assert file.load() == STORED


NAMES = st.lists(st.text(max_size=2), max_size=2).map(tuple)
JOBS = st.builds(
    Job, st.text(), st.just("idle"), NAMES, cpus=st.none() | st.integers(0, 2), hosts=NAMES
)


@given(jobs=st.lists(JOBS, max_size=30))
def test_any_jobs_come_back(file, jobs):
    file.save(
        LastGood(
            sample_snapshot(sample_farm(jobs=tuple(jobs))), "serial", "slurm", Cursor(NOON, NOON)
        )
    )
    assert file.load().snapshot.farm.jobs == tuple(jobs)
