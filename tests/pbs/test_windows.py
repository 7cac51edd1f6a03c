"""Prime, non-prime and dedicated time."""

from pathlib import Path

import pytest

from tests.pbs.servers import recorded, site

FILES = {
    name: recorded(f"openpbs/sched_priv/{name}")
    for name in ("holidays", "dedicated_time", "sched_config")
}
QUEUES = {"any": {}, "p_day": {}, "np_night": {}, "ded_maint": {}}


def queues_at(now, home="/var/spool/pbs", torque=False, zone="UTC", **changed):
    files = {f"{home}/sched_priv/{name}": text for name, text in {**FILES, **changed}.items()}
    return site(QUEUES, torque=torque, files=files, now=now, zone=zone).collect().queues


def dispatching(*args, **options):
    return " ".join(queue.name for queue in queues_at(*args, **options) if queue.dispatches)


@pytest.mark.parametrize(
    ("now", "names"),
    [
        ("2026-12-25 05:59", "any np_night"),
        ("2026-12-25 06:00", "any p_day"),
        ("2026-12-25 17:30", "any np_night"),
        ("2026-12-27 12:00", "any np_night"),
        ("2027-01-01 12:00", "any np_night"),
        ("2027-03-10 08:00", "ded_maint"),
        ("2027-03-10 18:00", "any np_night"),
    ],
)
def test_who_dispatches_when(now, names):
    assert dispatching(now) == names


def test_published_windows():
    anytime, day, night, dedicated = (
        list(map(str, queue.run_windows)) for queue in queues_at("2027-01-01 12:00")
    )
    assert anytime == []
    assert day == [f"{d} 06:00-{d} 17:30 UTC" for d in ("Mon", "Tue", "Wed", "Thu", "Fri")]
    assert night[0] == "Mon 17:30-Tue 06:00 UTC"
    assert night[4:] == ["Fri 17:30-Mon 06:00 UTC", "2027-01-01 00:00-2027-01-02 00:00 UTC"]
    assert dedicated == ["2027-03-10 08:00-2027-03-10 18:00 UTC"]
    assert queues_at("2027-03-11 12:00")[3].run_windows == ()


def test_the_files_are_in_the_servers_zone():
    assert dispatching("2026-12-25 05:30", zone="Europe/Rome") == "any p_day"


@pytest.mark.parametrize(
    ("holidays", "names"),
    [
        ("", "any p_day"),
        ("* YEAR 2026\nweekday none all\n", "any p_day"),
        ("YEAR 2026\nweekday none all\nfriday all none\n", "any p_day"),
        ("YEAR\xa02026\nweekday\xa00600\u20030800\n", "any np_night"),
        ("YEAR 2026\nweekday\ufffd0600 0800\n", "any np_night"),
        ("YEAR 2026\nweekday 2200 0600\n", "any np_night"),
        ("\ufeffyear 2026\r\n\r\n  Weekday\t0600\t0800\r\n", "any np_night"),
        ("YEAR 2026\nweekday all none\n  359 Dec 25 Christmas\n", "any np_night"),
    ],
)
def test_holidays_files(holidays, names):
    assert dispatching("2026-12-25 09:00", holidays=holidays) == names


def test_prefixes_are_the_sites():
    config = '#dedicated_prefix: p\nnonprimetime_prefix: "an"\n'
    assert dispatching("2026-12-25 09:00", sched_config=config) == "p_day np_night"


def test_unreadable_files_set_no_window():
    assert dispatching("2026-12-25 09:00", home="/elsewhere") == "any p_day np_night ded_maint"


def test_the_home_folder_comes_from_pbs_conf_or_the_configuration():
    files = {"/srv/pbs/sched_priv/dedicated_time": "", "/etc/pbs.conf": "PBS_HOME=/srv/pbs\n"}
    server = site({"ded": {}}, files=files)
    assert not server.collect().queues[0].dispatches
    assert server.collect(home=Path("/elsewhere")).queues[0].dispatches


def test_torque_has_dedicated_time_only_and_only_where_it_is_used():
    torque = {"home": "/var/spool/torque", "torque": True}
    short_years = "02/30/27 08:00 02/31/27 09:00\n03/10/27 08:00 03/10/27 18:00\n"
    assert dispatching("2027-03-10 09:00", dedicated_time=short_years, **torque) == "ded_maint"
    assert dispatching("2027-03-11 09:00", **torque) == "any p_day np_night"
    assert "ded_maint" in dispatching("2027-03-11 09:00", dedicated_time="# none\n", **torque)
