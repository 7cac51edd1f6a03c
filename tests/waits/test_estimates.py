import json
import stat
from dataclasses import replace

import pytest
from pytest import approx

from gisfarm.config import load_settings
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from gisfarm.model import FinishedJob, Node, Problem, Queue, Window
from gisfarm.model.changes import compare_jobs
from gisfarm.model.lifecycle import Lifecycle, lifecycle_of
from gisfarm.model.waits import WaitRow, row_for
from gisfarm.waits import WaitMemory, add_wait_estimates
from gisfarm.waits.checkup import check_waits
from gisfarm.waits.scoring import ESTIMATOR, forecasts
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot
from tests.waits.workload import simulated_jobs, sized

HOUR, DAY = 3600, 86400
QUEUE = Queue("short", node_names=("n1",))
FREE, FULL, DOWN = (Node("n1", *state) for state in [(True, 8, 8), (True, 8, 0), (False, 8, 8)])


def estimated(snapshot, lifecycle, learn=True):
    settings = load_settings(None)
    memory = WaitMemory(settings.state_path, snapshot)
    result = add_wait_estimates(settings, snapshot, lifecycle, memory)
    if learn:
        memory.save()
    return result


class Publisher:
    """Calls the hook as publishing runs do."""

    def __init__(self):
        self.settings, self.jobs = load_settings(None), ()

    def run(self, now, jobs=(), finished=(), queue=QUEUE, node=FREE, learn=True, times=1, **farm):
        finished = tuple(FinishedJob(job, "completed", now - 1) for job in finished)
        farm = sample_farm(
            queues=(queue,), nodes=(node,), jobs=tuple(jobs), finished_jobs=finished, **farm
        )
        _, changes = compare_jobs(self.jobs, farm.jobs)
        for _ in range(times):
            snapshot = sample_snapshot(farm, collected_at=now)
            (result,) = estimated(snapshot, lifecycle_of(snapshot, changes), learn).farm.queues
        if learn:
            self.jobs = farm.jobs
        self.queue = result
        return result.estimated_wait_seconds, result.worst_wait_seconds

    def import_waits(self, wait, cluster="lab", held_for=0, days_ago=50):
        submits = range(NOON - (days_ago + 50) * DAY, NOON - days_ago * DAY, 6 * HOUR)
        records = [
            JobRecord(
                *(cluster, str(at), "accounting", at - held_for, at + wait, at + wait + 60),
                queue="short",
                eligible_time=at,
            )
            for at in submits
        ]
        with open_history(self.settings, create=True) as history:
            history.add(records, imported=True)


@pytest.fixture
def publisher():
    return Publisher()


def waiting(count, since, state="idle"):
    return [sample_job(f"w{n}", state, submit_time=since) for n in range(count)]


def running(name, submit_time, start_time, **more):
    return sample_job(str(name), "running", submit_time=submit_time, start_time=start_time, **more)


def memory_file(state_dir):
    (path,) = (state_dir / "waits").iterdir()
    return path


@pytest.mark.usefixtures("learnt_from_the_start")
@pytest.mark.parametrize("times", [1, 2], ids=["once", "each run repeated"])
def test_publishing_gives_the_very_values_that_are_scored(publisher, times):
    jobs = list(sized(simulated_jobs(400, origin=NOON)))
    made = list(forecasts([job for job, _ in jobs]))
    expected = {one.time: (one.points[ESTIMATOR], one.bounds[ESTIMATOR]) for one in made}
    published, tables = {}, {}
    # So large that no known fact overrides what is learnt.
    node = Node("n1", True, 64, 64)
    for now in range(NOON, max(expected) + 1, 300):
        live, finished = [], []
        for number, (job, run) in enumerate(jobs):
            if job.submit_time < now <= job.leave_time:
                live.append(sample_job(str(number), submit_time=job.submit_time, cpus=job.cpus))
            elif job.ran and job.leave_time < now <= job.leave_time + run + 600:
                has_ended = job.leave_time + run < now
                (finished if has_ended else live).append(
                    running(number, job.submit_time, job.leave_time, cpus=job.cpus)
                )
        published[now] = publisher.run(now, live, finished, node=node, times=times)
        tables[now] = [WaitRow.parse(str(row)) for row in publisher.queue.wait_table]
    assert len(set(expected.values())) > 10
    assert {time: published[time] for time in expected} == expected
    told = [(one.time, cpus, estimate) for one in made for cpus, estimate in one.told]
    assert len({estimate for *_, estimate in told}) > 10
    assert [(at, cpus, row_for(tables[at], cpus, 0, None)[3:]) for at, cpus, _ in told] == told


@pytest.fixture
def learnt_from_the_start(monkeypatch):
    """A trace has no guesses, whose bounds would be scored and so correct later ones."""
    monkeypatch.setattr("gisfarm.waits.estimates.ENOUGH_STARTS", 0)


def test_a_queue_that_routes_waits_as_long_as_those_that_it_may_route_to():
    queues = (Queue("entry"), QUEUE, Queue("stopped", dispatches=False, node_names=("n1",)))
    farm = sample_farm(queues=queues, nodes=(FULL,), jobs=tuple(waiting(3, NOON - HOUR)))
    snapshot, (_, changes) = sample_snapshot(farm, collected_at=NOON), compare_jobs((), farm.jobs)
    entry, short, _ = estimated(snapshot, lifecycle_of(snapshot, changes)).farm.queues
    assert entry.estimated_wait_seconds == short.estimated_wait_seconds == HOUR
    assert entry.worst_wait_seconds == short.worst_wait_seconds


def test_an_idle_queue_with_no_history_has_no_wait(publisher):
    assert publisher.run(NOON) == (0, 300)


def test_with_no_history_a_longer_line_means_a_longer_wait(publisher):
    busy = [running(n, NOON - HOUR, NOON - HOUR) for n in range(8)]
    waits = [
        publisher.run(NOON, busy + waiting(count, NOON - 5), node=FULL, learn=False)
        for count in (0, 7, 79)
    ]
    assert waits == [(450, 1800), (HOUR, 4 * HOUR), (10 * HOUR, 40 * HOUR)]


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize(
    ("trouble", "least"),
    [
        ({"jobs": waiting(50, NOON)}, 60),
        ({"jobs": waiting(1, None)}, 60),
        ({"jobs": waiting(1, NOON + HOUR)}, 60),
        ({"jobs": waiting(50, NOON - 2 * HOUR)}, 1.8 * HOUR),
        ({"node": FULL}, 60),
        ({"queue": replace(QUEUE, max_running_jobs=0)}, 60),
        ({"node": DOWN}, DAY),
        ({"queue": replace(QUEUE, dispatches=False)}, DAY),
        ({"queue": replace(QUEUE, dispatches=False), "sees_all_jobs": False}, DAY),
    ],
)
def test_a_queue_in_trouble_never_says_no_wait(publisher, with_history, trouble, least):
    if with_history:
        publisher.import_waits(0)
    median, bound = publisher.run(NOON, **trouble)
    assert bound >= median >= least


@pytest.mark.parametrize(
    ("windows", "wait"),
    [
        (["20:00-06:00 UTC"], 8 * HOUR),
        (["20:00-06:00 Europe/Rome", "22:00-23:00 UTC"], 7 * HOUR),
        (["Mon 12:00-Tue 08:00 UTC"], 3 * DAY),
        (["2026-12-25 14:00-2026-12-26 00:00 UTC"], 2 * HOUR),
        (["2020-01-01 14:00-2020-01-02 00:00 UTC"], DAY),
        (["08:00-20:00 UTC"], DAY),
    ],
)
def test_a_shut_window_adds_the_time_until_it_opens(publisher, windows, wait):
    parsed = tuple(Window.parse(text, "UTC") for text in windows)
    queue = replace(QUEUE, dispatches=False, run_windows=parsed)
    assert publisher.run(NOON, queue=queue)[0] == wait


def test_a_routing_queue_with_its_destinations_nodes_waits_as_long_as_they_do():
    queues = (
        replace(QUEUE, accepts=False),
        replace(QUEUE, name="calm"),
        *(replace(QUEUE, name=f"to-{name}", routes_to=(name,)) for name in ("short", "calm")),
    )
    farm = sample_farm(queues=queues, nodes=(FREE,), jobs=tuple(waiting(3, NOON - HOUR)))
    result = estimated(sample_snapshot(farm, collected_at=NOON), Lifecycle()).farm.queues
    assert [queue.estimated_wait_seconds for queue in result] == [HOUR, 0, HOUR, 0]


def test_hidden_jobs_make_the_wait_unknown(publisher):
    assert publisher.run(NOON, sees_all_jobs=False) == (None, None)


def test_a_stale_snapshot_is_left_alone(publisher, state_dir):
    stale = sample_snapshot(failure=Problem("squeue failed"))
    assert estimated(stale, Lifecycle()) is stale
    assert not state_dir.exists()


def test_an_import_gives_estimates_even_after_a_first_run(publisher):
    assert publisher.run(NOON)[0] == 0
    publisher.import_waits(2 * HOUR, cluster="another")
    assert publisher.run(NOON + 300)[0] == 0
    publisher.import_waits(HOUR, held_for=DAY)
    median, bound = publisher.run(NOON + 600)
    assert median == approx(HOUR, rel=0.1)
    assert HOUR <= bound < 1.2 * HOUR


@pytest.mark.parametrize("path", ["idle first", "straight to running", "finished unseen"])
def test_held_jobs_do_not_count_before_or_after_their_release(publisher, path):
    publisher.import_waits(0)
    for hour in range(48):
        held = [sample_job(str(n), "held", submit_time=NOON + 300 * n) for n in range(12 * hour)]
        assert publisher.run(NOON + hour * HOUR, held) == (0, 0)
    now = NOON + 48 * HOUR
    if path == "idle first":
        for seconds in (-20, -10):
            idle = [job._replace(state="idle") for job in held]
            assert publisher.run(now + seconds, idle) == (60, 60)
    started = [job._replace(state="running", start_time=now - 5) for job in held]
    jobs = {"finished" if path == "finished unseen" else "jobs": started}
    assert publisher.run(now, **jobs)[1] < 60
    assert publisher.run(now + 300, **jobs)[1] < 60


@pytest.mark.parametrize(
    "before",
    [running("1", NOON - DAY, NOON - DAY), sample_job("1", queue="long", submit_time=NOON - DAY)],
    ids=["requeued", "moved"],
)
def test_a_job_that_returns_or_moves_in_is_a_new_arrival(publisher, before):
    publisher.import_waits(0)
    publisher.run(NOON, [before])
    assert publisher.run(NOON + 300, [sample_job("1", submit_time=NOON - DAY)]) == (60, 60)


def test_without_learning_nothing_is_written_and_the_values_are_the_same(publisher, state_dir):
    jobs = waiting(5, NOON - HOUR)
    publisher.run(NOON, jobs, learn=False)
    assert not state_dir.exists()
    publisher.import_waits(HOUR)
    before = publisher.run(NOON, jobs, learn=False)
    assert publisher.run(NOON, jobs) == before
    stored = memory_file(state_dir).read_bytes()
    assert publisher.run(NOON, jobs, learn=False) == before
    publisher.run(NOON + 300, learn=False)
    assert memory_file(state_dir).read_bytes() == stored
    assert stat.S_IMODE(memory_file(state_dir).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: b"\xff" * 50,
        lambda data: b"[" * 10**5,
        lambda data: b'{"version": "x"}',
        lambda data: data.replace(b'"starts":200', b'"starts":"x"'),
    ],
)
def test_a_damaged_memory_is_learnt_again_from_the_history(publisher, state_dir, damage):
    publisher.import_waits(HOUR)
    expected = publisher.run(NOON)
    path = memory_file(state_dir)
    good = path.read_bytes()
    assert damage(good) != good
    path.write_bytes(damage(good))
    assert publisher.run(NOON) == expected
    assert path.read_bytes() == good


def test_a_newer_memory_is_reported_and_kept(publisher, state_dir):
    publisher.run(NOON)
    assert [one.message for one in check_waits(publisher.settings)] == [
        "waits are learnt for 0 of 1 queues"
    ]
    newer = json.dumps({"version": 3})
    memory_file(state_dir).write_text(newer)
    assert publisher.run(NOON + 300) == (0, 300)
    assert memory_file(state_dir).read_text() == newer
    (finding,) = check_waits(publisher.settings)
    assert "a newer gisfarm" in finding.message


def test_an_unusable_state_folder_leaves_the_fallback(publisher, state_dir):
    state_dir.mkdir()
    for name in ("waits", "history.sqlite3"):
        (state_dir / name).write_text("in the way" * 100)
    assert publisher.run(NOON, waiting(3, NOON - HOUR)) == (HOUR, 4 * HOUR)
    assert [one.level for one in check_waits(publisher.settings)] == ["warning"]


def test_learning_goes_on_after_the_clock_jumps_back(publisher):
    publisher.run(NOON + 1000 * DAY)
    for now in range(NOON, NOON + 40 * HOUR, HOUR):
        estimate = publisher.run(now, finished=[running(now, now - 1000, now - 100)])
    assert estimate[0] == approx(900, rel=0.1)


def test_a_file_of_format_1_is_read(publisher, state_dir):
    publisher.run(NOON)
    memory_file(state_dir).write_bytes(FORMAT_1)
    for now in (NOON, NOON + 300):
        assert publisher.run(now) == (3755, 4095)
        assert [row[3:] for row in publisher.queue.wait_table] == [(3840, 4320)]


def test_after_format_1_the_classes_are_learnt_from_the_history(publisher, state_dir):
    publisher.import_waits(5 * HOUR)
    publisher.run(NOON)
    memory_file(state_dir).write_bytes(FORMAT_1)
    assert publisher.run(NOON) == (3755, 4095)
    assert row_for(publisher.queue.wait_table, 1, 0, None).median_seconds > 4 * HOUR


FORMAT_1 = (
    b'{"version": 1, "crc32": 702398919}\n'
    b'{"short":{"estimator":{"seen_until":1798200000,"starts":200,"front":1793858400,'
    b'"backlog_seconds":0,"has_waiting_jobs":false,"level_times":[1789560000],"levels":[0],'
    b'"histograms":{"0":{"48":200000}}},"releases":{},"import_mark":1}}'
)
