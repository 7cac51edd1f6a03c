from datetime import datetime, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.providers.lsf.values import Calendar


def utc(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp())


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("Dec 31 23:50", "2027-01-01 00:05", "2026-12-31 23:50"),
        ("Dec 31 23:50:07 2026", "2027-01-01 00:05", "2026-12-31 23:50:07"),
        ("Thu Dec 31 23:50:07", "2027-01-01 00:05", "2026-12-31 23:50:07"),
        ("Jan  1 00:02", "2026-12-31 23:59", "2027-01-01 00:02"),
        ("Jan  7 09:59 L", "2026-12-25 10:00", "2026-01-07 09:59"),
        ("Fri Jan  1 00:00:02", "2026-12-25 10:00", "2027-01-01 00:00:02"),
        ("Fri Jan  1 00:00:02", "2030-06-01 10:00", "2027-01-01 00:00:02"),
        ("Feb 29 12:00", "2029-03-01 00:00", "2028-02-29 12:00"),
        ("Tue Feb 29 12:00:00", "2031-03-01 00:00", "2028-02-29 12:00"),
    ],
)
def test_the_year(text, now, expected):
    assert Calendar(utc(now), "UTC").instant(text) == utc(expected)


def test_dates_that_share_a_minute_or_an_hour():
    calendar = Calendar(utc("2026-12-01"), "UTC")
    for clock in ("12:00:07", "12:00:59", "12:01", "12:02", "12:00:07"):
        assert calendar.instant(f"Jul  1 {clock}") == utc(f"2026-07-01 {clock}")
    assert calendar.instant("Jul  1 12:00:07 2020") == utc("2020-07-01 12:00:07")


def test_summer_time():
    calendar = Calendar(utc("2026-12-01"), "Europe/Berlin")
    assert calendar.instant("Jul  1 12:00") == utc("2026-07-01 10:00")
    assert calendar.instant("Nov  1 12:00") == utc("2026-11-01 11:00")


@pytest.mark.parametrize("text", ["", "-", "Feb 30 12:00", "Foo  1 12:00", "Jan  1 25:00"])
def test_nonsense_is_refused(text):
    with pytest.raises(ValueError):
        Calendar(utc("2026-12-01"), "UTC").instant(text)


@given(st.integers(10**9, 3 * 10**9), st.integers(-3600, 4 * 365 * 86400))
def test_a_weekday_gives_the_year_of_a_job_up_to_four_years_old(now, age):
    calendar = Calendar(now, "Asia/Kolkata")
    assert calendar.instant(calendar.text(now - age)[:-5]) == now - age
