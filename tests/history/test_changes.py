import json
from dataclasses import replace

import pytest

from gisfarm.config import load_settings
from gisfarm.demo import RECORDING
from gisfarm.history import recorder
from gisfarm.history.changes import Choice, recent_changes
from gisfarm.history.samples import sampled_clusters
from gisfarm.history.store import open_history
from gisfarm.model import Node, Problem, Queue
from gisfarm.model.reservations import Recurrence, Reservation
from tests.history.watched import DAY, HOUR, collect, fail, zone  # noqa: F401
from tests.support.command import gisfarm
from tests.support.samples import NOON, sample_farm

pytestmark = pytest.mark.usefixtures("zone")
FARM = sample_farm(knows_reservations=True)
N1, N2 = FARM.nodes
TROUBLE = (Problem("some of it is missing"),)
UPGRADE = Reservation("upgrade", "maintenance", NOON + HOUR, NOON + 2 * HOUR, ("n1", "n2"))
PLAN = "maintenance on 2 nodes from 2026-12-25 14:00 CET to 2026-12-25 15:00 CET"


def lines():
    with open_history(load_settings()) as history:
        changes = recent_changes(history, Choice())[::-1]
    return [f"{one.subject}: {one.text}" + f" ({one.note})" * bool(one.note) for one in changes]


def after(*farms, every=60):
    """Each is a farm, or how it differs from the sample."""
    for number, farm in enumerate(farms):
        collect(replace(FARM, **farm) if isinstance(farm, dict) else farm, NOON + number * every)
    return lines()


def n2(**fields):
    return {"nodes": (N1, N2._replace(**fields))}


def long(**fields):
    return {"queues": (FARM.queues[0], replace(FARM.queues[1], **fields))}


def test_a_first_run_and_everyday_work_change_nothing():
    down = Node("n3", False, 8, 0, told_state="down", reason="fan")
    states = [
        N2,
        N2._replace(used_cpus=8),
        *(N2._replace(told_state=s) for s in ("asleep", "reserved")),
    ]
    farms = ({"nodes": (N1, node, down), "reservations": (UPGRADE,)} for node in states)
    assert after(*farms) == []


def test_a_node_is_drained_fails_and_returns():
    assert after(
        FARM,
        n2(usable=False, used_cpus=2, reason="fan"),
        n2(usable=False, reason="fan"),
        n2(usable=False, reason="fan ordered"),
        n2(usable=False, told_state="down", cpus=None),
        FARM,
        n2(cpus=4),
        {"nodes": (N1, N2._replace(name="n3"))},
    ) == [
        "node n2: up -> draining (fan)",
        "node n2: still offline, for another reason (fan ordered)",
        "node n2: offline -> down",
        "node n2: down -> up",
        "node n2: 8 CPUs -> 4 CPUs",
        "node n3: added: up",
        "node n2: removed",
    ]


def test_a_thousand_nodes_that_go_down_together_are_one_line():
    nodes = [N2._replace(name=f"w{n:04}", used_cpus=n % 2) for n in range(1200)]
    down = [
        one._replace(usable=False, told_state="down", reason=f"no ping to {one.name}")
        for one in nodes[:1000]
    ]
    drained = [one._replace(usable=False, reason="rack") for one in nodes[1000:]]
    assert after({"nodes": tuple(nodes)}, {"nodes": (*down, *drained)}) == [
        "1,000 nodes w[0000-0999]: up -> down"
        " (no ping to w0000; no ping to w0001; no ping to w0002; 997 more)",
        "200 nodes w[1000-1199]: up -> offline or draining (rack)",
    ]


def test_queues_and_their_limits():
    assert after(
        FARM,
        long(accepts=False),
        long(max_wall_seconds=2 * DAY, max_running_jobs=5),
        long(max_wall_seconds=2 * DAY + 1, max_running_jobs=5),
        {"queues": (FARM.queues[0], Queue("a"), Queue("b"))},
    ) == [
        "queue long: production -> draining (it accepts no jobs)",
        "queue long: draining -> production",
        "queue long: max_wall_seconds none -> 2d",
        "queue long: max_running_jobs none -> 5",
        "queue long: max_wall_seconds 172800 -> 172801",
        "2 queues a, b: added: production",
        "queue long: removed",
    ]


def test_the_life_of_a_reservation():
    planned = {"reservations": (UPGRADE._replace(reserved_for=("root",)),)}
    assert after(FARM, planned, planned, planned, FARM, every=HOUR // 2) == [
        f"reservation upgrade: {what}: {PLAN} (for root)" for what in ("added", "began", "ended")
    ]


def test_a_reservation_is_moved_and_called_off():
    moved = {"reservations": (UPGRADE._replace(start=NOON + HOUR + 1800),)}
    assert after({"reservations": (UPGRADE,)}, moved, FARM) == [
        f"reservation upgrade: {PLAN} -> {PLAN.replace('14:00', '14:30')}",
        f"reservation upgrade: removed: {PLAN.replace('14:00', '14:30')}",
    ]


@pytest.mark.parametrize("how", [{"floats": True}, {"recurrence": Recurrence(24, "UTC")}])
def test_a_reservation_that_moves_by_itself_does_not_change(how):
    later = (
        UPGRADE._replace(start=UPGRADE.start + n * DAY, end=UPGRADE.end + n * DAY, **how)
        for n in range(3)
    )
    assert after(*({"reservations": (one,)} for one in later), every=DAY) == []


def test_a_failed_collection_is_no_change_and_hides_none():
    collect(FARM, NOON)
    fail(sample_farm(nodes=(), queues=()), NOON + 60)
    collect(FARM, NOON + 120)
    assert lines() == []
    fail(FARM, NOON + 180)
    collect(sample_farm(**n2(usable=False)), NOON + DAY)
    assert lines() == ["node n2: up -> offline"]


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        (2, []),
        (6, ["2 nodes n[1-2]: up -> unknown", "2 nodes n[1-2]: unknown -> up"]),
    ],
)
def test_nodes_that_a_restarted_server_has_yet_to_hear_from(minutes, expected):
    nodes = tuple(one._replace(usable=False, told_state="unknown") for one in FARM.nodes)
    told = after(FARM, *[{"nodes": nodes}] * minutes, FARM)
    assert told[::2] == expected
    assert all("queues short, long" in line for line in told[1::2])


def test_what_an_incomplete_answer_lacks_has_neither_gone_nor_come():
    whole = {"reservations": (UPGRADE,)}
    part = {"nodes": (N1,), "queues": (Queue("short"),), "knows_rules": False, "problems": TROUBLE}
    assert after(part, whole, part, part, whole) == []


def test_reservations_that_cannot_be_read_have_neither_gone_nor_come():
    told, untold = {"reservations": (UPGRADE,)}, {"knows_reservations": False}
    assert after(untold, told, untold, told, untold) == []
    second = replace(FARM, reservations=(UPGRADE, UPGRADE._replace(name="second")))
    collect(second, NOON + 600)
    assert lines() == [f"reservation second: added: {PLAN}"]


def test_a_downtime_of_the_settings_is_known_whatever_the_batch_system_tells():
    none = {"knows_reservations": False}
    declared = {**none, "reservations": (UPGRADE._replace(is_declared=True),)}
    assert after(none, declared, none) == [
        f"reservation upgrade: {what}: {PLAN}" for what in ("added", "removed")
    ]


def test_a_recording_gives_no_change_and_no_sample(directory):
    collect(FARM, NOON)
    directory.gisfarm("publish", "--replay", RECORDING)
    with open_history(load_settings()) as history:
        assert sampled_clusters(history) == {"lab": (NOON, NOON)}
    assert lines() == []


def test_lasting_trouble_does_not_hide_a_removal_for_good():
    part = {"nodes": (N1,), "problems": TROUBLE}
    assert after(FARM, part, part, part, every=DAY) == ["node n2: removed"]


def test_another_cluster_behind_the_same_jobmanager_is_a_first_run():
    assert after(FARM, {"cluster_name": "new", "nodes": (), "queues": ()}) == []


def test_a_run_that_dies_loses_and_doubles_nothing(monkeypatch):
    def noted_and_died(*arguments):
        note_changes(*arguments)
        raise KeyboardInterrupt

    drained, note_changes = sample_farm(**n2(usable=False)), recorder.note_changes
    collect(FARM, NOON)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recorder, "note_changes", noted_and_died)
        collect(drained, NOON + 60)
    assert lines() == []
    collect(drained, NOON + 120)
    collect(drained, NOON + 180)
    assert lines() == ["node n2: up -> offline"]


def test_the_command():
    assert "second run" in gisfarm("history", "changes").stdout
    after(FARM, n2(usable=False, reason="fan\x1b[2J"), FARM)
    assert gisfarm("history", "changes").stdout.splitlines() == [
        "Seen              What     Change",
        "2026-12-25 13:01  node n2  up -> offline (fan\\x1b[2J)",
        "2026-12-25 13:02  node n2  offline -> up",
    ]
    (row,) = json.loads(gisfarm("history", "changes", "--json", "--since=2026-12-25T13:02").stdout)
    assert row.items() >= {"time": "2026-12-25T12:02:00Z", "names": ["n2"], "after": "up"}.items()
    assert "watched from 2026-12-25 13:00" in gisfarm("history", "changes", "--kind=queue").stdout
