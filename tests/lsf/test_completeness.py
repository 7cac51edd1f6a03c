"""Forged records, and listings that are cut off."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.errors import CollectionError
from tests.lsf.cluster import LONG, LONG_ALL, ROLL, RULE, SYSTEMS, Cluster

FIELDS = ">, User <root>, Project <p>, Status <PEND>, Queue <idle>, Command <c"
BODY = (
    ">\nFri Dec 25 08:00:00: Submitted from host <h>, CWD <$HOME>;\n\n"
    " SCHEDULING PARAMETERS:\n loadSched -\n loadStop -"
)
ROW = "Dec 25 08:54\n999     root    PEND  idle       lsfmaster               "
NAMES = [
    f"x{FIELDS}",
    "x>, User <root>",
    "x>,User<bob>,Project<p>,Status<PEND>,Queue<idle",
    "Please wait",
    "a\nb",
    f"x\nJob <3>, Job Name <y{FIELDS}",
    f"x{RULE}y",
    f"x{RULE}\nJob <3>, Job Name <y{RULE}z",
    f"x{RULE}{RULE[1:]}Job <3>, Job Name <y",
    "x\n-----x\nJob <3>, Job Name <y",
    f"x{RULE}\nJob <999>, Job Name <y",
    f"x{FIELDS}{BODY}{RULE}\nJob <999>, Job Name <y",
    f"x{FIELDS}{BODY}{RULE}\nJob <3>, Job Name <y",
    f"x{FIELDS}{BODY}{RULE}\nJob <999>, Job Name <y{FIELDS}{BODY}{RULE}\nJob <2>, Job Name <z",
    f"x {ROW}{RULE}\nJob <999>, Job Name <y{FIELDS}{BODY}{RULE}",
]


def essentials(farm):
    return {job.local_id: (job.user, job.state, job.queues) for job in farm.jobs}


HONEST = essentials(Cluster().collect())


@pytest.mark.parametrize("name", NAMES[:-1])
@pytest.mark.parametrize("old", ["two words", "too_wide"])
def test_a_name_forges_neither_a_record_nor_a_field(old, name):
    farm = Cluster().replace(old, name).collect()
    assert (essentials(farm), farm.problems) == (HONEST, ())


def test_a_name_that_also_forges_a_row_makes_up_no_job():
    farm = Cluster().replace("two words", NAMES[-1]).collect()
    assert essentials(farm) == HONEST
    assert farm.problems


@pytest.mark.parametrize("old", ["two words", "too_wide", "sweep"])
def test_a_name_that_imitates_fields_is_published_as_it_is(old):
    honest = Cluster().jobs()
    for local_id, job in Cluster().replace(old, NAMES[0]).jobs().items():
        name = honest[local_id].name.replace(old, NAMES[0])
        assert job == honest[local_id]._replace(name=name, account=job.account)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Project <genome", "Project <p>, Status <DONE>, Queue <idle>, Mail <m"),
        ("Command <sleep 2000", f"Command <x{FIELDS}"),
        ("Resources <span", f"Resources <x{BODY}{RULE}\nJob <999>, Job Name <y{FIELDS}{BODY}"),
    ],
)
def test_other_text_of_the_owners_forges_nothing(old, new):
    found = essentials(Cluster().replace(old, new, LONG).collect())
    assert found == HONEST


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_roll_agrees_with_the_listing_on_every_job(system):
    cluster = Cluster(system).replace("Command <", "Command <Status <", LONG)
    assert cluster.jobs() == {
        key: job._replace(account=None) for key, job in Cluster(system).jobs().items()
    }


def test_a_name_cannot_publish_a_reason():
    name = "x\n PENDING REASONS:\n buy now;\n\n"
    assert Cluster().replace("too_wide", name).jobs()["14"].pending_reason.startswith("Not enough")


@given(st.lists(st.sampled_from([*NAMES, FIELDS, BODY, RULE, "\n", ">", "<", " "]), max_size=4))
def test_no_name_adds_a_job_or_changes_another(parts):
    found = essentials(Cluster().replace("two words", "".join(parts)).collect())
    found.pop("2", None)
    assert found == {key: job for key, job in HONEST.items() if key != "2"}


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("has_roll", [True, False])
def test_a_listing_cut_at_any_line_is_a_failure(system, has_roll):
    cluster = Cluster(system)
    whole = cluster.answers[LONG]
    # Without the roll, only the loss of a tenth of the slots can be told from a busy farm.
    last = whole.rindex(" loadStop") if has_roll else len(whole) // 2
    if not has_roll:
        del cluster.answers[ROLL]
    for line_end in re.finditer("\n", whole[:last]):
        for cut in (line_end.end(), line_end.end() + 5):
            cluster.answers[LONG] = whole[:cut]
            with pytest.raises(CollectionError, match=f"`{LONG}` printed"):
                cluster.collect()


def test_a_roll_that_is_cut_off_does_not_shrink_the_farm():
    cluster = Cluster()
    whole = cluster.answers[ROLL]
    for cut in range(0, len(whole), 23):
        cluster.answers[ROLL] = whole[:cut]
        try:
            assert essentials(cluster.collect()) == HONEST
        except CollectionError as error:
            assert "`bjobs" in str(error)


def test_a_listing_and_a_roll_that_are_cut_alike_are_a_failure():
    cluster = Cluster()
    cluster.answers[LONG] = RULE.join(cluster.answers[LONG].split(RULE)[:8]) + "\n"
    cluster.answers[ROLL] = "".join(cluster.answers[ROLL].splitlines(keepends=True)[:9])
    with pytest.raises(CollectionError, match=f"`{LONG}` printed output that is cut off"):
        cluster.collect()


def without_last_job(cluster):
    cluster.answers[LONG] = cluster.answers[LONG].rpartition(RULE)[0] + "\n"
    return cluster


def test_a_job_that_ends_before_the_listing_is_no_alarm():
    cluster = without_last_job(Cluster()).replace("12      alice   PEND", "12      alice   EXIT")
    assert cluster.jobs().keys() == HONEST.keys() - {"12"}


def test_a_job_that_comes_after_the_listing_is_no_alarm():
    cluster = without_last_job(Cluster())
    cluster.now -= 600
    assert cluster.jobs().keys() == HONEST.keys() - {"12"}


def test_a_job_that_ends_after_the_listing_stays_until_its_outcome_is_listed():
    cluster = Cluster().replace("12      alice   PEND", "12      alice   EXIT")
    assert "12" in essentials(cluster.collect(finished_since=0))


def test_counters_that_have_drifted_are_no_alarm():
    assert essentials(Cluster().replace("   27    20", "  270   200").collect()) == HONEST


@pytest.mark.parametrize(("old", "new"), [("Status <RUN>", "Status <DONE>"), (None, None)])
def test_a_job_that_is_gone_from_the_middle_is_no_cut(old, new):
    cluster = Cluster()
    first, second, *rest = cluster.answers[LONG].split(RULE)
    cluster.answers[LONG] = RULE.join([first, *([second.replace(old, new)] if old else []), *rest])
    farm = cluster.collect()
    assert (essentials(farm).keys(), farm.problems) == (HONEST.keys() - {"3"}, ())


def imitation(local_id, user="root", status="PEND"):
    """A path that ends its own record flawlessly, and starts another."""
    return (
        f"/x>;\n\n SCHEDULING PARAMETERS:\n loadSched -\n loadStop -{RULE}\n"
        f"Job <{local_id}>, Job Name <y>, User <{user}>, Project <p>, Status <{status}>, "
        "Queue <idle>, Command <c>\nFri Dec 25 08:00:00: Submitted from host <h>, CWD </y"
    )


def with_path(system, local_id, path):
    cluster = Cluster(system)
    for line in (LONG, LONG_ALL):
        own = rf"(?s)(Job (?:Id )?<{local_id}>.*?CWD <)\$HOME"
        cluster.answers[line], found = re.subn(
            own, lambda m: m[1] + path, cluster.answers[line], count=1
        )
        assert found
    return cluster


PATHS = [
    imitation(999),
    "".join(imitation(number) for number in range(900, 990)),
    imitation(3),
    imitation(3, "carol", "DONE"),
    imitation(999, status="DONE"),
    imitation("5[99]", "bob"),
    imitation(5, "bob"),
    imitation("3[1]", "carol"),
    f"/x{RULE}y",
    f"/x{RULE}\nJob <3>",
    "/x>;\nFri Dec 45 08:54:42: Started on <h",
]


@pytest.mark.parametrize("since", [None, 0])
@pytest.mark.parametrize("owners_job", ["2", "14", "12"])
@pytest.mark.parametrize("path", PATHS, ids=range(len(PATHS)))
def test_a_path_makes_up_and_hides_no_job(path, owners_job, since):
    farm = with_path("volclava", owners_job, path).collect(since)
    ended = [
        {one.job.local_id for one in f.finished_jobs} for f in (farm, Cluster().collect(since))
    ]
    assert (essentials(farm), ended[0]) == (HONEST, ended[1])


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_path_revives_no_job(system):
    honest = Cluster(system).collect(0)
    ended = honest.finished_jobs[0].job
    cluster = with_path(system, honest.jobs[0].local_id, imitation(ended.local_id, ended.user))
    assert essentials(cluster.collect()) == essentials(cluster.collect(0)) == essentials(honest)
