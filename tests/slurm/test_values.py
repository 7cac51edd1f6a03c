import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.providers.slurm import values


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (values.parse_duration, "55:00", 3300),
        (values.parse_duration, "01:00:00", 3600),
        (values.parse_duration, "1-12:00:01", 129601),
        (values.parse_duration, "00:02.345", 2),
        (values.parse_duration, "Partition_Limit", None),
        (values.parse_instant, "4294967294", None),
        (values.parse_instant, "0", None),
        (values.parse_megabytes, "62.50G", 64000),
        (values.parse_megabytes, "2048K", 2),
        (values.parse_exit_code, "768", 3),
        (values.parse_exit_code, "3:0", 3),
        (values.parse_exit_code, "9", 137),
        (values.parse_exit_code, "0:15", 143),
        (values.parse_exit_code, "0:125", None),
        (values.parse_exit_code, "4294967294", None),
        (values.gpus_in_resources, "cpu=1,gres/gpu:a=1,gres/gpu=1,gres/gpumem=9", 1),
        (values.gpus_in_resources, "gres/gpu:a=1,gres/gpu:b=2", 3),
        (values.parse_hosts, "z1,n[08-10,12],z1", ("z1", "n08", "n09", "n10", "n12")),
        (values.parse_hosts, "n[9-10]", ("n9", "n10")),
        (values.parse_hosts, "n[7,2-3]", ("n7", "n2", "n3")),
        (values.parse_hosts, "r[1-2]n[1-2]-ib", ("r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib")),
        (values.parse_hosts, "n[1-99999999999]", ()),
        (values.parse_hosts, "n[1-9999]r[1-9999]", ()),
        (values.parse_job_ids, "12_[1-7:3%4]", ["12_1", "12_4", "12_7"]),
    ],
)
def test_notations(parse, text, expected):
    assert parse(text) == expected


@given(st.sets(st.integers(0, 9999), min_size=1))
def test_host_lists_as_clustershell_folds_them(numbers):
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    names = [f"n{number:03}" for number in sorted(numbers)]
    folded = NodeSet(",".join(names), resolver=RESOLVER_NOGROUP)
    assert values.parse_hosts(str(folded)) == tuple(names)
