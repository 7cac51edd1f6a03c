import pytest
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.hostlists import fold, matcher

NAMES = st.builds(
    "{}{:0{}}{}".format,
    st.sampled_from(["n", "r1n", "r2n"]),
    st.sampled_from([0, 1, 2, 8, 9, 10, 11, 99, 100]),
    st.integers(1, 3),
    st.sampled_from(["", "-ib"]),
)


def test_folding():
    names = ["wn009", "wn010", "wn012", "gpu9", "gpu10", "login", "cn1[0]", "cn1[1]", "a1"]
    assert fold(names) == "a1,cn1[0],cn1[1],gpu[9-10],login,wn[009-010,012]"


@given(st.sets(NAMES, min_size=1, max_size=30), NAMES)
def test_a_folded_list_has_just_its_names(names, other):
    assert set(NodeSet(fold(names), resolver=RESOLVER_NOGROUP)) == names
    assert all(map(matcher(fold(names)), names))
    assert matcher(fold(names))(other) == (other in names)


@pytest.mark.parametrize(
    ("hosts", "name"),
    [("GPU*", "gpu7"), ("a, b", "b"), ("n[1-999999999999]", "n77"), ("cn1[0]", "cn1[0]")],
)
def test_lists_as_people_type_them(hosts, name):
    assert matcher(hosts)(name)
    assert not matcher(hosts)("other1")


@pytest.mark.parametrize("hosts", ["n[1-", "n[4-1]", "n[a]", "n[]", "*a*a*a*a*b", "[1]" * 20])
def test_a_bad_list_is_refused(hosts):
    with pytest.raises(ValueError, match=r"lacks a \]|expected a number|more than"):
        matcher(hosts)
