import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.job_ids import TypedId

IDS = ["7", "70", "7.srv", "7.srv.org", "7.other", "7_1", "7_3", "7_30", "7+1", "7[1]", "7[3].srv"]
IDS += ["7-1.srv", "7.0", "7.3", "x7"]


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        (" 7 ", "7 7.srv 7.srv.org 7.other 7_1 7_3 7_30 7+1 7[1] 7[3].srv 7-1.srv 7.0 7.3"),
        ("7.SRV", "7.srv 7.srv.org 7[3].srv 7-1.srv"),
        ("7.oth*", "7.other"),
        ("7[].srv", "7[3].srv 7-1.srv"),
        ("7_[2-10%2]", "7_3 7[3].srv 7.3"),
        ("7[0-99:3]%4", "7_3 7_30 7[3].srv 7.0 7.3"),
        ("7_[0,30-999999999999]", "7_30 7.0"),
        ("7_30", "7_30"),
        ("x7", "x7"),
        ("7_[", ""),
        ("", ""),
    ],
)
def test_what_an_id_names(typed, named):
    assert list(filter(TypedId(typed).names, IDS)) == named.split()


@given(st.text("07_[]-:,%.+*s", max_size=12), st.sampled_from(IDS))
def test_the_prefixes_miss_nothing_that_is_named(text, local_id):
    typed = TypedId(text)
    if typed.names(local_id):
        assert local_id == text or local_id.startswith(tuple(typed.prefixes))
