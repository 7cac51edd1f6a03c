import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config.settings import Settings
from gisfarm.errors import StateError
from gisfarm.history import database, queries
from gisfarm.history.queries import Period, Selection
from gisfarm.history.record import OUTCOMES, SOURCES, JobRecord
from gisfarm.history.store import History, history_path, open_history
from gisfarm.model import Node


@pytest.fixture
def history():
    with open_history(Settings(), create=True) as opened:
        yield opened


def job(local_id="1", source="batch", submit=1001, start=1010, end=1100, **fields):
    return JobRecord("c", local_id, source, submit, start, end, **fields)


def merged(*batches):
    with database.FORMAT.open(Path("/nonexistent/none"), create=False) as connection:
        history = History(Path("none"), connection)
        for batch in batches:
            history.add(batch)
        return sorted(queries.all_jobs(history), key=repr)


def test_every_field_comes_back(history):
    record = JobRecord(
        *("c", "1", "events", 1, 2, 3, "failed", "q", "u", "g", "p", "n\0é", *range(4, 14)),
        *(("a", "b"), (("a", (0, 1)),), "id", "/CN=x", "vo", "mpi", "{}", "line", "document"),
    )
    assert history.add([record]) == (1, 0)
    assert history.add([record]) == (0, 0)
    assert list(queries.all_jobs(history)) == [record]


statements = st.builds(
    job,
    local_id=st.sampled_from("12"),
    source=st.sampled_from(SOURCES),
    submit=st.sampled_from([None, 960, 1001, 1050]),
    start=st.sampled_from([None, 1010, 1060]),
    end=st.sampled_from([None, 1020, 1100]),
    outcome=st.sampled_from(OUTCOMES),
    user=st.sampled_from([None, "a", "b"]),
    hosts=st.sampled_from([(), ("x",), ("x", "y")]),
)


@given(st.lists(statements, max_size=10), st.data())
def test_order_and_repetition_do_not_matter(records, data):
    shuffled = data.draw(st.permutations(records * 2))
    assert merged(*([one] for one in shuffled)) == merged(records)


def test_each_field_comes_from_the_best_source_that_knows_it():
    (record,) = merged(
        [job(source="vanished", end=1200, wall_seconds=5, user="alice", name="old")],
        [job(source="ccjl", end=1099, user="haz-605-01", outcome="completed")],
        [job(source="events", end=1100, name="new", cpus=2)],
    )
    assert record == job(source="events", user="alice", name="new", cpus=2, outcome="completed")
    assert record.core_seconds == 180


def test_a_reused_id_is_two_jobs_and_a_record_without_submit_time_finds_its_own():
    loose = job(source="clustercockpit", submit=None, start=5010, end=5100, project="p")
    first, second = merged([loose], [job()], [job(submit=5001, start=5010, end=5100)])
    assert (first.submit_time, first.project) == (1001, None)
    assert (second.submit_time, second.project) == (5001, "p")


@pytest.mark.parametrize("source", ["batch", "vanished", "events"])
def test_a_time_listed_to_the_minute_meets_the_exact_one(source):
    (record,) = merged([job("1", source, 960, name="n")], [job(source="accounting", submit=1001)])
    assert (record.submit_time, record.name) == (1001, "n")


def test_a_requeued_job_of_release_1_never_counts_twice(history):
    runs = [job(source="accounting", start=at, end=at + 90, cpus=1) for at in (2010, 1010)]
    # Release 1.0 kept all statements of one submit time in a row, which showed the last run.
    with history.connection:
        database.insert(history.connection, runs[:1], statements=[runs])
    assert history.add(runs) == (0, 0)
    assert list(queries.all_jobs(history)) == runs[:1]

    for _ in range(2):
        history.add([job(start=2011, end=2100, name="seen live")])
        found = sorted((one.start_time, one.core_seconds) for one in queries.all_jobs(history))
        assert found == [(1010, 90), (2010, 90)]


def test_a_revised_job_keeps_its_place(history):
    history.add([job("2"), job("1")])
    assert history.add([job("3"), job("1", "accounting")]) == (1, 1)
    assert [one.local_id for one in queries.all_jobs(history)] == ["2", "1", "3"]


def test_one_odd_job_costs_the_others_nothing(history):
    history.add([job("1", name="a\udcff", cpu_seconds=2**70), job("2")])
    assert list(queries.all_jobs(history)) == [job("1", name="a?"), job("2")]


def test_queries(history):
    history.add(
        [
            job("1", end=1100, queue="q", user="a", cpus=40, outcome="completed"),
            job("2", start=1031, end=1121, queue="q", user="b", cpus=80, outcome="failed"),
            job("3", start=None, end=1300, queue="q", user="a", outcome="cancelled"),
            job("4", end=1400, queue="other", user="a"),
        ]
    )

    def ids(*page, **selection):
        return [one.local_id for one in queries.recent_jobs(history, Selection(**selection), *page)]

    assert ids() == ["4", "3", "2", "1"]
    assert ids(2, 1) == ["3", "2"]
    assert ids(user="a", queue="q") == ["3", "1"]
    assert ids(outcome="failed") == ids(local_id="2") == ids(since=1121, until=1300) == ["2"]
    assert ids(cluster="elsewhere") == []
    assert queries.count_jobs(history, Selection(queue="q")) == 3
    assert queries.queue_trend(history, "c", "q", 1000, 1600, 200) == [
        Period(1000, 2, 1, 19.5, 30),
        Period(1200, 1, 1, None, None),
        Period(1400, 0, 0, None, None),
    ]


def test_only_an_import_that_changes_something_moves_the_mark(history):
    history.add([job("1")])
    history.add([job("1")], imported=True)
    assert queries.import_mark(history) == 0
    history.add([job("2")], imported=True)
    assert queries.import_mark(history) == 1


def test_nodes_outlive_their_absence(history):
    history.note_cluster("c", "pbs", [Node("a", True, 4, 0), Node("b", True, 8, 0)])
    history.note_cluster("c", "pbs", [Node("a", False, None, None)])
    assert [(one.name, one.cpus) for one in queries.known_nodes(history, "c")] == [
        ("a", 4),
        ("b", 8),
    ]
    assert queries.published_clusters(history) == {"c": "pbs"}


def test_reading_creates_nothing(state_dir):
    with open_history(Settings()) as history:
        assert queries.count_jobs(history) == 0
    assert not state_dir.exists()


def test_files_are_private(history, state_dir):
    history.add([job()])
    assert {stat.S_IMODE(file.stat().st_mode) for file in state_dir.iterdir()} == {0o600}


def test_writers_may_start_together():
    def write(number):
        with open_history(Settings(), create=True) as history:
            history.add([job(str(number)), job("shared")])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    with open_history(Settings()) as history:
        assert queries.count_jobs(history) == 9


def spoil_with(statement):
    def spoil(path):
        connection = sqlite3.connect(path)
        connection.execute(statement)
        connection.close()

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"not a database" * 99), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (spoil_with("PRAGMA application_id = 7"), "another program"),
        (spoil_with("PRAGMA user_version = 99"), "newer gisfarm"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_kept(spoil, message):
    with open_history(Settings(), create=True) as history:
        history.add([job()])
    path = history_path(Settings())
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StateError, match=message), open_history(Settings(), create=True) as history:
        history.add([job("2")])
    assert path.read_bytes() == before


def test_a_migration_runs_whole_or_not_at_all(monkeypatch):
    with open_history(Settings(), create=True) as history:
        history.add([job()])
    released, step = database.FORMAT.migrations, "ALTER TABLE jobs ADD COLUMN later TEXT"
    monkeypatch.setattr(database.FORMAT, "migrations", (*released, (step, "nonsense")))
    with pytest.raises(StateError), open_history(Settings()):
        pass
    monkeypatch.setattr(database.FORMAT, "migrations", (*released, (step,)))
    with open_history(Settings()) as history:
        rows = history.connection.execute("SELECT local_id, later FROM jobs").fetchall()
    assert rows == [("1", None)]
