import contextlib
import json
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.monitor import apmon
from gisfarm.monitor.apmon import Datagram, MalformedError, Parameter, decode, encode

RECORDING = Path(__file__).parents[1] / "recordings/apmon-datagrams.json"
RECORDED = json.loads(RECORDING.read_text())["datagrams"]
WIRE = [bytes.fromhex(one["hex"]) for one in RECORDED]

names = st.text(min_size=1, max_size=20)
int32 = st.integers(-(2**31), 2**31 - 1)
parameters = st.one_of(
    st.builds(Parameter, names, st.just(0), st.text(max_size=50)),
    st.builds(Parameter, names, st.just(2), int32),
    st.builds(Parameter, names, st.just(3), st.integers(-(2**63), 2**63 - 1)),
    st.builds(Parameter, names, st.just(4), st.floats(width=32, allow_nan=False)),
    st.builds(Parameter, names, st.just(5), st.floats(allow_nan=False)),
)
datagrams = st.builds(
    Datagram,
    task=names,
    job=names,
    parameters=st.lists(parameters, max_size=20).map(tuple),
    timestamp=st.none() | st.integers(0, 2**32 - 1),
    version=st.just(apmon.VERSION),
    password=st.text(max_size=20),
    instance=int32,
    sequence=int32,
)


@st.composite
def damaged(draw):
    data = bytearray(draw(st.sampled_from(WIRE) | datagrams.map(encode)))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data)


@pytest.mark.parametrize("recorded", RECORDED, ids=lambda one: one["description"][:20])
def test_real_clients_datagrams_byte_for_byte(recorded):
    fields = recorded["decoded"]
    version, password = fields["header"].removeprefix("v:").split("p:", 1)
    expected = Datagram(
        fields["cluster"],
        fields["node"],
        tuple(Parameter(**one) for one in fields["parameters"]),
        fields["timestamp"],
        version,
        password,
        fields["instance_id"],
        fields["sequence"],
    )
    assert encode(expected).hex() == recorded["hex"]
    assert decode(bytes.fromhex(recorded["hex"])) == expected


@given(datagrams)
def test_round_trip(datagram):
    assert decode(encode(datagram)) == datagram


@given(st.binary(max_size=200) | damaged())
def test_any_bytes_are_read_or_refused(data):
    with contextlib.suppress(MalformedError):
        read = decode(data)
        assert all(one.name and one.type in (0, 2, 3, 4, 5) for one in read.parameters)


@pytest.mark.parametrize("version", [None, "2.1.9", "1.6_cpp", "odd"])
def test_old_clients_send_no_sequence_number(version):
    datagram = Datagram("t", "j", (Parameter("a", 2, 1),), version=version)
    assert decode(encode(datagram)) == datagram


def test_every_truncation_is_refused_unless_only_the_timestamp_is_missing():
    for size in set(range(len(WIRE[1]))) - {len(WIRE[1]) - 4}:
        with pytest.raises(MalformedError):
            decode(WIRE[1][:size])


@pytest.mark.parametrize("kind", [1, 6, -1])
def test_an_unknown_type_discards_the_datagram(kind):
    data = encode(Datagram("t", "j", (Parameter("a", 2, 7),)))
    with pytest.raises(MalformedError, match="unknown type"):
        decode(data[:-8] + struct.pack(">ii", kind, 7))


def test_reading_stops_at_an_empty_name():
    sent = (Parameter("a", 2, 1), Parameter("", 2, 2), Parameter("b", 2, 3))
    assert decode(encode(Datagram("t", "j", sent))).parameters == sent[:1]


@given(st.lists(parameters, max_size=20), st.integers(1, 30))
def test_splitting_keeps_everything_in_order_and_fits(some, times):
    parts = list(apmon.split(Datagram("t", "j", timestamp=1), some * times))
    assert [one for part in parts for one in part.parameters] == some * times
    assert all(part.parameters and len(encode(part)) <= 1440 for part in parts)


def test_a_text_too_long_for_a_datagram_is_cut_between_characters():
    (part,) = apmon.split(Datagram("t", "j"), [Parameter.of("a", "é" * 5000)])
    assert 1430 < len(encode(part)) <= 1440
    assert decode(encode(part)).parameters[0].value.strip("é") == "..."
