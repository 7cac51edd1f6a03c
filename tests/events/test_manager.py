"""The Job Manager, starting with each way in which the original loses jobs."""

import json
import sqlite3
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gisfarm import JobManager
from gisfarm.config import load_settings
from gisfarm.errors import InputError, StateError
from gisfarm.events import pending
from gisfarm.history.store import History
from tests.events.helpers import END, RUNJOB, START, Watched, as_lines, clock, lifecycle, topic
from tests.history.helpers import has, stored

TWO = ("n1", "n2")
DAY = 86400


def test_a_duplicate_begin_does_not_fail_the_job():
    runjob, begin, end = lifecycle()
    manager = Watched().feed([runjob, begin, begin, end])
    assert (len(manager.stored), manager.failed) == (1, [])
    assert [event.kind for event in manager.received] == [runjob[0], begin[0], end[0]]


def test_a_duplicate_end_does_not_complete_the_job_early():
    *first, last = lifecycle(nodes=TWO)
    later = (END, {**first[-1][1], "end_time": clock(START + 601)})
    manager = Watched().feed([*first, first[-1], later])
    assert manager.stored == stored() == []
    assert len(manager.feed([last]).stored) == 1


def test_a_begin_may_overtake_runjob():
    runjob, begin, end = lifecycle()
    assert Watched().feed([begin, runjob, end]).stored == stored() != []


def test_time_in_the_queue_does_not_count_towards_the_timeout():
    manager = Watched().feed(lifecycle(ctime=START - 90 * DAY)[:2])
    manager.expire(START + 3600 + pending.GRACE_SECONDS)
    assert manager.failed == []
    manager.expire(START + 3601 + pending.GRACE_SECONDS)
    assert manager.failed == [("galileo", "1.io01", "no jobs_exc_end from n1")]


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_an_apostrophe_in_the_name_and_bytes_as_the_payload(write):
    manager = Watched()
    for kind, payload in lifecycle(job_name='ann\'s "best"'):
        manager.receive(write(payload).encode(), topic(kind))
    assert [job.name for job in manager.stored] == ['ann\'s "best"']


@pytest.mark.parametrize("vnodes", [["n1", "n1"], ["n1[0]", "n1[1]"]])
def test_two_chunks_on_one_host(vnodes):
    events = [(kind, {**payload, "vnode_list": vnodes}) for kind, payload in lifecycle(ngpus=1)]
    (job,) = Watched().feed(events).stored
    has(job, hosts=("n1",), gpus=None)


def test_a_missing_job_id_is_a_clear_error():
    with pytest.raises(InputError, match="jobs_runjob: there is no job_id"):
        Watched().receive('{"queue": "long"}', topic(RUNJOB))


def test_a_job_fails_once_and_late_events_still_store_it():
    runjob, begin, other_begin, *ends = lifecycle(nodes=TWO)
    manager = Watched().feed([runjob, begin])
    manager.expire(START + DAY)
    manager.feed([begin, other_begin]).expire(START + 2 * DAY)
    assert [one.reason for one in manager.failed] == [
        "no jobs_exc_end from n1; nothing from 1 of 2 nodes"
    ]
    assert len(manager.feed(ends).stored) == 1


def test_every_event_may_meet_a_new_manager():
    events = lifecycle(nodes=TWO)
    calls = [len(Watched().feed([event]).stored) for event in events * 2]
    assert calls == [0, 0, 0, 0, 1, 0, 0, 0, 0, 0]


def test_stored_and_failed_jobs_are_forgotten_but_never_stored_twice(monkeypatch, state_dir):
    manager = Watched().feed(lifecycle("1") + lifecycle("2")[:2])
    manager.expire(START + DAY)
    later = time.time() + 8 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    manager.expire()
    database = sqlite3.connect(state_dir / "events.sqlite3")
    assert database.execute("SELECT 1 FROM jobs UNION SELECT 1 FROM events").fetchall() == []
    database.close()
    assert len(manager.feed(lifecycle("1")).stored) == len(stored()) == 1


def test_runjob_may_list_fewer_nodes_than_the_later_events():
    *first, last = lifecycle(nodes=TWO, vnode_list=["n1"])
    manager = Watched().feed(first[:2] + first[3:])
    assert manager.stored == []
    has(manager.feed([first[2], last]).stored[0], hosts=TWO, cpu_seconds=900, used_memory_mb=512)


def test_without_a_time_limit_the_setting_counts(configure):
    configure("events: {timeout: 2d}")
    manager = Watched().feed(lifecycle()[1:])
    manager.expire(START + 2 * DAY)
    assert manager.failed == []
    manager.expire(START + 2 * DAY + 1)
    assert [one.reason for one in manager.failed] == ["no jobs_runjob"]


@settings(max_examples=40)
@given(st.data())
def test_any_order_with_duplicates_and_restarts_gives_the_same_records(data):
    node_lists = st.lists(st.sampled_from(["n1", "n2", "n3"]), min_size=1, max_size=4)
    jobs = {
        f"{n}.io01": nodes for n, nodes in enumerate(data.draw(st.lists(node_lists, max_size=4)))
    }
    events = [event for job in jobs.items() for event in lifecycle(*job)]
    unfinished = lifecycle("unfinished", TWO)
    del unfinished[data.draw(st.integers(0, 4))]
    events += unfinished
    events = data.draw(st.permutations(events + data.draw(st.lists(st.sampled_from(events)))))
    cut = data.draw(st.integers(0, len(events)))
    announced = []
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GISFARM_STATE_DIR", folder)
        for part in (events[:cut], events[cut:]):
            (file := Path(folder, "part")).write_text(as_lines(part))
            JobManager(timezone="UTC", on_store=announced.append).read(file)
        assert sorted(announced) == sorted(stored())
    assert sorted(job.local_id for job in announced) == sorted(jobs)
    for job in announced:
        threads = tuple((node, (2, 3)) for node in dict.fromkeys(jobs[job.local_id]))
        has(job, start_time=START, end_time=START + 600, hardware_threads=threads)


def test_each_run_of_a_requeued_job_and_of_a_reused_id_has_a_record():
    requeued = lifecycle(nodes=["n2"], start=START + 600, seconds=50)
    reused = lifecycle(start=START + DAY, ctime=START + DAY - 1)
    manager = Watched().feed(lifecycle() + requeued + reused + lifecycle())
    assert len(manager.stored) == 3
    assert [(job.start_time, job.hosts) for job in stored()] == [
        (START, ("n1",)),
        (START + 600, ("n2",)),
        (START + DAY, ("n1",)),
    ]


def test_a_run_lost_with_its_node_neither_blocks_nor_fails_the_next():
    manager = Watched().feed(lifecycle()[:2] + lifecycle(nodes=["n2"], start=START + 900))
    manager.expire(START + 99 * DAY)
    assert ([job.hosts for job in manager.stored], manager.failed) == ([("n2",)], [])


def test_a_late_second_end_does_not_end_the_next_run():
    late = (END, {**lifecycle()[2][1], "end_time": clock(START + 602)})
    manager = Watched().feed([*lifecycle(), late, *lifecycle(start=START + 900)[:2]])
    assert len(manager.stored) == 1


def test_the_hour_that_comes_twice():
    runjob, begin, end = lifecycle(seconds=1800, ctime=1_509_230_000)
    begin[1]["start_time"], end[1]["end_time"] = "2017-10-29 02:45:00", "2017-10-29 02:15:00"
    (job,) = Watched(timezone="Europe/Rome").feed([runjob, begin, end]).stored
    has(job, start_time=1_509_237_900, end_time=1_509_239_700)


def test_the_environment_is_kept_only_when_asked_for(configure, state_dir):
    Watched().feed(lifecycle("1") + lifecycle("2")[:1])
    assert not any(b"hunter2" in file.read_bytes() for file in state_dir.iterdir())
    assert {file.stat().st_mode & 0o77 for file in state_dir.iterdir()} == {0}
    configure("events: {keep_environment: true}")
    assert Watched().feed(lifecycle("3")).stored[0].environment == '{"TOKEN": "hunter2"}'


def test_callbacks_as_attributes_and_one_that_raises(tmp_path):
    seen = []
    manager = JobManager()
    manager.on_receive = lambda event: 1 / 0
    manager.on_store = lambda job: seen.append((job.local_id, len(stored())))
    (tmp_path / "events").write_text(as_lines(lifecycle("1") + lifecycle("2")))
    with pytest.raises(ZeroDivisionError):
        manager.read(tmp_path / "events")
    assert seen == [("1", 2), ("2", 2)]


def test_an_event_that_could_not_be_stored_counts_when_it_comes_again(monkeypatch):
    def full(*_):
        raise StateError("full")

    *first, last = lifecycle()
    manager = Watched().feed(first)
    with monkeypatch.context() as patch, pytest.raises(StateError):
        patch.setattr(History, "add", full)
        manager.feed([last])
    assert len(manager.feed([last]).stored) == 1


def test_a_newer_or_damaged_file_is_refused_and_left_alone():
    Watched().feed(lifecycle()[:1])
    file = pending.pending_path(load_settings())
    database = sqlite3.connect(file)
    database.execute("PRAGMA user_version = 99")
    database.close()
    for content, cause in ((file.read_bytes(), "newer gisfarm"), (b"junk" * 999, "damaged")):
        file.write_bytes(content)
        with pytest.raises(StateError, match=cause):
            Watched().feed(lifecycle())
        assert file.read_bytes() == content
