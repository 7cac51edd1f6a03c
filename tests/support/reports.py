"""Job reports for tests: a real receiver, a bare socket, and a store filled without either."""

import socket
import time

import pytest

from gisfarm.config import load_settings
from gisfarm.monitor import apmon
from gisfarm.monitor.admission import Arrival, Counters
from gisfarm.monitor.database import store_path, writing
from gisfarm.monitor.keys import STATISTICS
from gisfarm.monitor.queries import open_reports
from gisfarm.monitor.receiver import Receiver
from gisfarm.monitor.store import Store
from tests.support.command import wait_for


def datagram(job, values, *, task="task", at=None, **envelope):
    parameters = tuple(apmon.Parameter.of(name, value) for name, value in values.items())
    return apmon.Datagram(task, job, parameters, at, **envelope)


def store_reports(datagrams, settings=None, *, prune_at=None):
    """Store datagrams as if each arrived at its timestamp, or else now. Returns the counters."""
    settings, counters = settings or load_settings(), Counters()
    with writing(store_path(settings)) as database:
        store = Store(database, settings.monitor, counters)
        store.add(Arrival(one, one.timestamp or int(time.time())) for one in datagrams)
        while prune_at and store.prune(prune_at):
            pass
    return counters


def statistics(name, low, mean, high):
    return {name + ending: value for ending, value in zip(STATISTICS, (low, mean, high))}


def details_of(job, task="task", now=None):
    with open_reports(load_settings(), now) as reports:
        return reports.details(task, job)


def values_of(details):
    return {name: reading.value for name, reading in details.values.items()}


def wait_for_state(job, state, task="task"):
    """The job's details once it is in this state."""
    return wait_for(lambda: (found := details_of(job, task)) and found.job.state == state and found)


@pytest.fixture
def receiver(monkeypatch):
    """A receiver on a free port, to which commands of the test send."""
    with Receiver(load_settings(), port=0) as running:
        monkeypatch.setenv("GISFARM_MONITOR_TO", str(running.address))
        yield running


@pytest.fixture
def udp_listener(monkeypatch):
    """A socket to which commands of the test send."""
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(60)
        monkeypatch.setenv("GISFARM_MONITOR_TO", f"127.0.0.1:{listener.getsockname()[1]}")
        yield listener
