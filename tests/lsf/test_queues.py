import pytest

from gisfarm.errors import CollectionError
from tests.lsf.cluster import Cluster


@pytest.mark.parametrize(
    ("name", "windows"),
    [
        ("arm", ["18:00-07:00", "22:00-05:00"]),
        ("lastyear", ["Thu 08:00-Fri 00:00", "Sat 08:00-Sun 20:00"]),
        ("weekend", ["Fri 19:00-Mon 08:30", "12:00-13:00"]),
    ],
)
def test_windows(name, windows):
    found = Cluster("openlava").queue(name).run_windows
    assert list(map(str, found)) == [f"{window} Europe/Berlin" for window in windows]


def test_a_window_of_bare_hours():
    (window,) = Cluster().replace("20:00-6:00", "20-6").queue("night").run_windows
    assert str(window) == "20:00-06:00 UTC"


def test_limits_are_unscaled_maxima_and_the_checkup_says_so():
    cluster = Cluster("openlava")
    queue = cluster.queue("mcore")
    assert (queue.max_wall_seconds, queue.max_memory_mb) == (36000, 3906)
    assert "range from 1 to 4" in next(cluster.provider.checkup()).message
    assert list(Cluster().provider.checkup()) == []


def test_a_default_limit_is_not_a_maximum():
    cluster = Cluster().replace(
        " RUNLIMIT                \n 15.0", "DEFAULT LIMITS:\n RUNLIMIT\n 15.0"
    )
    queue = cluster.queue("short")
    assert (queue.default_wall_seconds, queue.max_wall_seconds) == (900, None)


def test_a_status_cut_to_its_cell():
    assert Cluster().replace("Open:Inact_Adm", "Closed:Inact_A").queue("paused").status == "closed"


@pytest.mark.parametrize(
    ("hosts", "count"),
    [
        ("none", 0),
        ("all hosts used by the LSF Batch system", 6),
        ("all ~big/ ~lsfmaster", 3),
        ("node01+2 others+1", 6),
        ("small/+2 node01! far@other", 2),
    ],
)
def test_host_lists(hosts, count):
    assert (
        len(Cluster().replace("HOSTS:  node02", f"HOSTS: {hosts}").queue("retired").node_names)
        == count
    )


@pytest.mark.parametrize(
    ("users", "admitted"),
    [
        ("all ~bob", {"alice", "carol", "dan"}),
        ("all ~physics/", {"carol", "dan"}),
        ("science/ ~alice", {"bob", "carol"}),
        ("nested/", {"alice", "bob", "dan"}),
        ("most/", {"alice", "bob", "carol"}),
    ],
)
def test_user_lists(users, admitted):
    cluster = Cluster().replace("USERS: science/", f"USERS: {users}")
    cluster.answers["bugroup -w -r"] += (
        "nested dan physics/ nested/ [dan, 2] ( - )\nmost all ~dan\n"
    )
    (access,) = cluster.queue("retired").access
    assert {user for user in ("alice", "bob", "carol", "dan") if access.admits([user])} == admitted


def test_an_unknown_user_group_admits_nobody_and_is_not_named_in_public():
    cluster = Cluster().replace("USERS: science/", "USERS: secret/")
    (problem,) = cluster.collect().problems
    assert "secret" not in problem.public
    assert problem.detail == "secret"
    assert not cluster.queue("retired").access[0].admits(["alice"])


def test_groups_are_not_asked_for_where_there_are_none():
    cluster = Cluster().replace("/ ", " ", "bqueues -l")
    cluster.collect()
    assert not [call for call in cluster.calls if "group" in call]


@pytest.mark.parametrize(
    ("status", "total", "free"),
    [
        ("closed_Excl", 4, 0),
        ("closed_Busy", 4, 0),
        ("closed_Lock", 0, 0),
        ("closed_LIM", 0, 0),
        ("unreach", 0, 0),
    ],
)
def test_host_states(status, total, free):
    cluster = Cluster().replace("node02             ok", f"node02 {status}")
    assert cluster.collect().capacity(cluster.queue("retired"))[:2] == (total, free)


@pytest.mark.parametrize(
    "command", ["lsid", "bqueues -l", "bhosts -w", "lshosts -w", "bmgroup -w -r"]
)
@pytest.mark.parametrize("output", ["", "\n", "Something else\nentirely\n"])
def test_an_unknown_shape_names_the_command(command, output):
    cluster = Cluster()
    cluster.answers[command] = output
    with pytest.raises(CollectionError, match=f"`{command}`"):
        cluster.collect()


@pytest.mark.parametrize("command", ["bqueues -l", "bhosts -w", "bmgroup -w -r"])
def test_output_cut_at_any_line_or_inside_one_is_a_failure(command):
    cluster = Cluster()
    whole = cluster.answers[command].rstrip()
    for end in [n for n, letter in enumerate(whole) if letter == "\n"]:
        for cut in (end, end + 1):
            cluster.answers[command] = whole[:cut]
            with pytest.raises(CollectionError, match=f"`{command.split()[0]}"):
                cluster.collect()


def test_a_host_missing_from_lshosts_is_reported():
    cluster = Cluster("openlava").replace("wn3 ", "other ", "lshosts -w")
    farm = cluster.collect()
    assert "`lshosts -w` lacks 1" in farm.problems[0].public
    assert farm.capacity().total_cpus is None


@pytest.mark.parametrize("line_end", ["\r\n", "  \n"])
def test_waiting_messages_and_line_ends_change_nothing(line_end):
    cluster = Cluster()
    for line, text in cluster.answers.items():
        waiting = "\ufeffCannot connect to LSF. Please wait ...\n"
        cluster.answers[line] = (waiting + text).replace("\n", line_end)
    assert cluster.collect(0) == Cluster().collect(0)
