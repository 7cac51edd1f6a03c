import random
import socket
import sqlite3
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.config.monitor import MonitorSettings
from gisfarm.errors import GisfarmError
from gisfarm.monitor import apmon
from gisfarm.monitor.admission import Admission, Counters, RateLimit
from gisfarm.monitor.database import store_path, writing
from gisfarm.monitor.queries import open_reports
from gisfarm.monitor.receiver import Receiver
from gisfarm.monitor.reporter import Reporter
from gisfarm.monitor.store import Store
from tests.monitor.test_apmon import WIRE, damaged, datagrams
from tests.support.command import wait_for
from tests.support.reports import datagram, details_of, values_of, wait_for_state


def send(receiver, *payloads):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for payload in payloads:
            sender.sendto(payload, receiver.address)


def numbered(sequence, **values):
    return apmon.encode(datagram("j", values, instance=1, sequence=sequence))


def test_real_clients_datagrams_are_stored(receiver):
    send(receiver, *WIRE)
    receiver.stop()
    values = values_of(details_of("1_job-0001", "task_demo"))
    expected = {"User": "Zoë", "Load": 0.97, "JobExitCode": -1, "WorkerNode": "node239"}
    assert expected.items() <= values.items()
    assert (receiver.counters.stored, receiver.is_running) == (3, False)


def test_garbage_is_counted_and_the_receiver_lives_on(receiver):
    noise = random.Random(1)
    nameless = apmon.encode(datagram("", {"a": 1}))
    send(receiver, b"", nameless, bytes(20_000), *(noise.randbytes(n) for n in range(1, 51)))
    Reporter("task", "j").send(status="Submitted")
    wait_for_state("j", "submitted")
    receiver.stop()
    assert receiver.counters == Counters(received=54, stored=1, malformed=52, oversized=1)


def test_loss_duplicates_and_reordering(receiver):
    send(receiver, *(numbered(n, n=n) for n in (1, 2, 2, 7, 4, 4)))
    receiver.stop()
    counters, details = receiver.counters, details_of("j")
    assert (counters.lost, counters.duplicates, counters.reordered) == (3, 2, 1)
    assert (details.job.lost_datagrams, values_of(details)["n"]) == (3, 7)


@pytest.mark.parametrize(
    ("sequences", "lost"),
    [((1_999_999_999, 2_000_000_000, 2), 1), ((50, 51), 0), ((5000, 1, 2), 0), ((2, 1, 3), 0)],
    ids=["wrapping", "joined late", "sender began anew", "first two swapped"],
)
def test_counting_losses(sequences, lost):
    counters = Counters()
    admission = Admission(None, counters)
    assert all(admission.admit(numbered(n), "127.0.0.1", 0) for n in sequences)
    assert counters.lost == lost


def test_the_password(configure, tmp_path, monkeypatch):
    (tmp_path / "password").write_text("sésame\r\n", encoding="utf-8")
    configure(f"monitor: {{password_file: {tmp_path / 'password'}}}")
    with Receiver(load_settings(), port=0) as receiver:
        Reporter("task", "right", to=str(receiver.address)).send({"a": 1})
        monkeypatch.setenv("GISFARM_MONITOR_PASSWORD", "guess")
        Reporter("task", "wrong", to=str(receiver.address)).send({"a": 1})
        send(receiver, numbered(1, a=1))
    assert receiver.counters == Counters(received=3, stored=1, wrong_password=2)
    assert details_of("right")


def test_one_sender_cannot_use_up_the_rate():
    limit = RateLimit(MonitorSettings(max_rate=3, max_sender_rate=2))
    assert [limit.allows(address, 1) for address in "aaabb"] == [True, True, False, True, False]
    assert limit.allows("a", 2)


def test_several_senders_cannot_use_up_the_rate():
    limit = RateLimit(MonitorSettings())
    assert sum(limit.allows(address, 1) for address in "abc" * 4000) == 7200
    assert limit.allows("d", 1)


def test_the_receiver_applies_the_rate(configure):
    configure("monitor: {max_sender_rate: 1}")
    started = int(time.time())
    with Receiver(load_settings(), port=0) as receiver:
        send(receiver, *(numbered(n, a=n) for n in range(1, 101)))
    counters = receiver.counters
    assert 1 <= counters.stored <= int(time.time()) - started + 1
    assert counters.stored + counters.rate_limited == 100


def test_a_store_that_refuses_writes_costs_only_those_reports(receiver):
    database = sqlite3.connect(store_path(load_settings()))
    database.execute("CREATE TRIGGER t BEFORE INSERT ON samples BEGIN SELECT RAISE(FAIL, 'x'); END")
    send(receiver, numbered(1, a=1))
    wait_for(lambda: receiver.counters.unwritable == 1)
    database.execute("DROP TRIGGER t")
    database.close()
    send(receiver, numbered(2, a=2))
    receiver.stop()
    assert values_of(details_of("j"))["a"] == 2


def test_a_port_in_use_is_a_clear_error_and_leaves_no_lock(udp_listener):
    with pytest.raises(GisfarmError, match=r"cannot receive job reports on 127\.0\.0\.1:.*in use"):
        Receiver(load_settings(), udp_listener.getsockname()[1]).start()
    with Receiver(load_settings(), port=0), pytest.raises(GisfarmError, match="held by another"):
        Receiver(load_settings(), port=0).start()


special = st.sampled_from(["Status", "JobExitCode", "ReportInterval", "LocalJobID", "Memory"])
odd_values = st.dictionaries(special, st.floats() | st.integers() | st.text(max_size=5))
odd_reports = st.builds(datagram, st.just("j"), odd_values)


@given(st.lists(damaged() | (datagrams | odd_reports).map(apmon.encode), max_size=5))
def test_whatever_is_admitted_can_be_stored_and_read(payloads):
    settings, admission = load_settings(), Admission(None, Counters())
    arrivals = [one for data in payloads if (one := admission.admit(data, "127.0.0.1", 10**9))]
    with writing(store_path(settings)) as database:
        Store(database, settings.monitor, Counters()).add(arrivals)
    with open_reports(settings) as reports:
        assert all(reports.details(one.datagram.task, one.datagram.job) for one in arrivals)
