"""Values, expressions, calendars, access lists and the XML, against plain models of them."""

from datetime import date, datetime, timedelta, timezone
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.errors import CollectionError
from gisfarm.model.queues import ways_in
from gisfarm.providers.gridengine.access import Guard
from gisfarm.providers.gridengine.calendars import Calendar
from gisfarm.providers.gridengine.configuration import Configuration
from gisfarm.providers.gridengine.environment import own_job
from gisfarm.providers.gridengine.provider import GridEngineProvider
from gisfarm.providers.gridengine.reservations import closures
from gisfarm.providers.gridengine.values import amount, matches, whole
from gisfarm.runner.replay import ReplayRunner
from tests.providers.systems import Tampering
from tests.support.standins import RECORDINGS

RECORDING = RECORDINGS / "gridengine"
MONDAY = date(2027, 1, 4)


def collect(*replacements):
    """The recording, with pairs of old and new text replaced in every answer."""

    def edit(output):
        for old, new in zip(replacements[::2], replacements[1::2]):
            output = output.replace(old.encode(), new.encode())
        return output, 0

    runner = Tampering(ReplayRunner(RECORDING), None, edit)
    return GridEngineProvider(runner, JobManagerSettings()).collect()


@pytest.mark.parametrize(
    ("text", "value"),
    {"4": 4, "1k": 1000, "1.5K": 1536, "2G": 2**31, "1::": 3600, "168:00:00": 604800}.items(),
)
def test_amounts(text, value):
    assert amount(text) == value


@given(st.text("0123456789.:eE-+kGINFTY", max_size=30))
def test_any_text_is_a_whole_number_or_none(text):
    assert (whole(text) or 0) >= 0 and whole("INFINITY") is None


EXPRESSIONS = st.recursive(
    st.sampled_from([("ab", True), ("a*", True), ("[ab]?", True), ("b*", False), ("a", False)]),
    lambda inner: st.one_of(
        inner.map(lambda one: (f"!({one[0]})", not one[1])),
        st.tuples(inner, inner).map(lambda p: (f"({p[0][0]})&({p[1][0]})", p[0][1] and p[1][1])),
        st.tuples(inner, inner).map(lambda p: (f"{p[0][0]}|{p[1][0]}", p[0][1] or p[1][1])),
    ),
)


@given(EXPRESSIONS, st.text("ab*()|&![]", max_size=12))
def test_expressions(case, garbled):
    assert matches(case[0], "ab") == case[1]
    assert matches(garbled, "ab") in (True, False)


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).filter(lambda t: "%" not in t))
@settings(max_examples=30)
def test_a_name_stays_a_name(name):
    whole_farm = collect()
    written = escape(name, {'"': "&quot;"}).replace("&lt;", "%lt;")
    farm = collect(">job2<", f">{written}<")
    renamed = [job._replace(name=name) if job.name == "job2" else job for job in whole_farm.jobs]
    assert list(farm.jobs) == renamed and name in {job.name for job in farm.jobs}


@given(st.data())
@settings(max_examples=50)
def test_a_listing_that_is_cut_anywhere_is_a_failure(data):
    runner = ReplayRunner(RECORDING)
    argv = data.draw(st.sampled_from([one for one in runner.answers if "-xml" in one[:2]]))
    size = len(runner.answers[argv].stdout_file.read_bytes().rstrip())
    end = data.draw(st.integers(0, size - 1))
    provider = GridEngineProvider(
        Tampering(runner, argv, lambda output: (output[:end], 0)), JobManagerSettings()
    )
    if argv[0] == "qrstat":
        assert provider.collect().problems
    else:
        with pytest.raises(CollectionError, match="cut off"):
            provider.collect()


def test_one_odd_job_costs_only_itself():
    farm = collect("<tasks>2,3<", "<tasks>1-4000000000:1<")
    assert len(farm.jobs) == len(collect().jobs) - 2
    assert "unreadable: 1" in farm.problems[0].public


def test_slots_that_no_listed_job_holds_are_partial_sight():
    farm = collect("<slots_used>5<", "<slots_used>6<")
    assert farm.job_counts() is None and "fewer jobs" in farm.problems[0].public


@pytest.mark.parametrize(
    ("letters", "state", "total", "reason"),
    [
        ("E", "draining", 20, "in an error state"),
        ("adu", "down", 20, "unreachable and disabled"),
        ("a", "busy", 24, "over a load threshold"),
        ("D", "busy", 24, "disabled by its calendar"),
    ],
)
def test_states_of_a_host_with_one_queue(letters, state, total, reason):
    (name,) = (node.name for node in collect().nodes if node.state == "draining")
    farm = collect("<state>d<", f"<state>{letters}<")
    (node,) = (one for one in farm.nodes if one.name == name)
    assert (node.state, node.reason, node.free_cpus) == (state, reason, 0)
    assert farm.capacity()[:2] == (total, 7)


def test_queues_that_refuse_an_ordinary_job():
    farm = collect("qtype BATCH INTERACTIVE", "qtype INTERACTIVE")
    told = {queue.name: (queue.accepts, queue.status_info) for queue in farm.queues}
    assert told["long.q"] == (False, "it takes only parallel jobs")
    assert told["shut.q"] == (False, "it takes no batch jobs; its run window is shut")


def calendar(week, year="NONE"):
    return Calendar.parse({"week": week, "year": year}, MONDAY)


@pytest.mark.parametrize(
    ("week", "windows"),
    [
        ("NONE", []),
        ("6-20", ["20:00-06:00 UTC"]),
        ("mon-fri=0-24 sat=0-8:30=suspended", ["Sat 08:30-Mon 00:00 UTC"]),
        ("sat-mon=off tue-fri wed=20-6=on", ["Wed 00:00-Wed 06:00 UTC", "Wed 20:00-Thu 00:00 UTC"]),
    ],
)
def test_windows(week, windows):
    assert list(map(str, calendar(week).windows("UTC"))) == windows


DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
HOURS = st.lists(st.integers(0, 24), min_size=2, max_size=2, unique=True)


@given(st.lists(st.tuples(st.sampled_from(DAYS), HOURS, st.booleans()), min_size=1, max_size=5))
def test_windows_are_open_when_the_calendar_is(entries):
    text = " ".join(f"{day}={a}-{b}={'on' if on else 'off'}" for day, (a, b), on in entries)
    windows = calendar(text).windows("UTC")
    for hours in range(168):
        day, hour = divmod(hours, 24)
        states = [
            on
            for name, (a, b), on in entries
            if name == DAYS[day] and (a <= hour < b if a < b else not b <= hour < a)
        ]
        now = datetime(2027, 1, 4, tzinfo=timezone.utc) + timedelta(hours=hours)
        is_open = not windows or any(one.is_open(now.timestamp()) for one in windows)
        assert is_open == (any(states) or not states)


def test_dates_open_windows_and_announce_maintenance():
    holiday = calendar("mon-fri=6-20", "1.1.1999,6.jan.2027=on")
    assert str(holiday.windows("UTC")[-1]) == "2027-01-06 06:00-2027-01-06 20:00 UTC"
    shut = calendar("NONE", "10.3.2027-11.3.2027=off 12.3.2027=0-12=suspended")
    (one,) = closures({"a.q": shut, "b.q": shut, "c.q": holiday}, "Europe/Rome", 0)
    start = datetime(2027, 3, 9, 23, tzinfo=timezone.utc).timestamp()
    assert one[1:4] == ("maintenance", start, start + 60 * 3600)
    assert one.stopped_queues == ("a.q", "b.q")


LISTS = {"a": ("ann", "@staff"), "b": ("bo",), "c": ("@guests", "ann"), "empty": ()}
NAMES = st.lists(st.sampled_from(list(LISTS)), max_size=2).map(tuple)


@given(st.lists(st.tuples(NAMES, NAMES), max_size=3))
def test_the_published_lists_admit_whom_grid_engine_admits(levels):
    configuration = Configuration({}, {}, {}, {}, {}, LISTS, {}, {}, {}, [])
    guard = Guard((*level, (), ()) for level in levels)
    for user in ("ann", "bo", "cy"):
        for group in ("staff", "guests", "users"):
            passes = any(
                all(one.admits([user if one.kind == "user" else group]) for one in way)
                for way in ways_in(guard.access(configuration))
            )
            assert passes == guard.admits(configuration, user, group, None)


def test_a_job_id_alone_is_not_grid_engines():
    assert own_job({"JOB_ID": "7"}) is None
    variables = {"JOB_ID": "7", "SGE_TASK_ID": "undefined", "SGE_CLUSTER_NAME": "lab"}
    assert own_job(variables) == ("7", "lab", None, None)


@pytest.mark.parametrize("day", ["1.1." + "9" * 25, "30.2.2027", "1.foo.2027", "1.1"])
def test_a_date_that_is_none_is_refused(day):
    with pytest.raises(ValueError):
        calendar("NONE", day)
