"""Access lists, by the subjects that come out as authorized."""

import pytest

from tests.grid.conftest import completed, name_service  # noqa: F401
from tests.pbs.servers import site

# ann's primary group is physics, and she is also in gpu.
EVERYONE = "ann atlas001 cms01"


def users(entries):
    return {"acl_user_enable": True, "acl_users": entries}


def groups(entries):
    return {"acl_group_enable": True, "acl_groups": entries}


@pytest.fixture
def admitted(completed, name_service, tmp_path):  # noqa: F811
    (tmp_path / "map").write_text("".join(f"/CN={name} {name}\n" for name in EVERYONE.split()))

    def of_first_queue(queues, **options):
        farm = completed("grid: {mapfile: map}", queues=site(queues, **options).collect().queues)
        return " ".join(subject[4:] for subject in farm.queues[0].authorized_subjects)

    return of_first_queue


@pytest.mark.parametrize("torque", [False, True])
@pytest.mark.parametrize(
    ("queue", "server", "expected"),
    [
        (users("+,-cms01"), {}, "ann atlas001"),
        (users("-,ann"), {}, "ann"),
        (users("-"), {}, ""),
        (users("-cms01"), {}, ""),
        (groups("+,-cms"), {}, "ann atlas001"),
        (groups("-,+cms"), {}, "cms01"),
        ({}, users("+,-ann@*"), "atlas001 cms01"),
        (users("ann,cms01"), users("ann,atlas001"), "ann"),
    ],
)
def test_signs_and_the_servers_list(admitted, torque, queue, server, expected):
    assert admitted({"q": queue}, server=server, torque=torque) == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [("gpu", "ann"), ("-gpu,physics", ""), ("gpu,-physics", "ann"), ("+,-gpu", "atlas001 cms01")],
)
def test_in_pro_the_first_entry_for_any_group_decides(admitted, entries, expected):
    assert admitted({"q": groups(entries)}) == expected


SLOPPY, EITHER = {"acl_group_sloppy": True}, {"acl_logic_or": True}
BOTH = {**users("cms01"), **groups("physics")}


@pytest.mark.parametrize(
    ("queue", "server", "expected"),
    [
        (groups("gpu"), {}, ""),
        (groups("-gpu,physics"), {}, "ann"),
        ({**groups("gpu"), **SLOPPY}, {}, "ann"),
        (groups("gpu"), SLOPPY, "ann"),
        ({**groups("gpu"), "acl_group_sloppy": False}, SLOPPY, ""),
        (groups("+,-physics"), SLOPPY, "atlas001 cms01"),
        (BOTH, {}, ""),
        ({**BOTH, **EITHER}, {}, "ann cms01"),
        (BOTH, EITHER, "ann cms01"),
        ({**BOTH, "acl_logic_or": False}, EITHER, ""),
        (BOTH, {**EITHER, **users("ann")}, "ann"),
        (users("cms01"), EITHER, "cms01"),
    ],
)
def test_torques_groups(admitted, queue, server, expected):
    assert admitted({"q": queue}, server=server, torque=True) == expected


@pytest.mark.parametrize(
    ("own", "destinations", "expected"),
    [
        ({}, "a,b", "ann cms01"),
        ({}, "a,open", EVERYONE),
        (users("+,-ann"), "a,b", "cms01"),
        ({}, "a,q@elsewhere", EVERYONE),
    ],
)
def test_a_routed_job_must_get_into_some_destination(admitted, own, destinations, expected):
    entry = {"queue_type": "Route", "route_destinations": destinations, **own}
    queues = {"entry": entry, "a": users("ann"), "b": groups("cms"), "open": {}}
    assert admitted(queues) == expected
