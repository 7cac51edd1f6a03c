"""`events listen` and `doctor` against a real Mosquitto."""

import json
import subprocess
import sys
import threading

import pytest

from gisfarm import JobManager
from gisfarm.config import load_settings
from gisfarm.errors import StateError
from gisfarm.events import manager
from gisfarm.events.checkup import check_events
from gisfarm.history.store import History
from tests.events.helpers import BEGIN, END, RUNJOB, Watched, lifecycle, topic
from tests.history.helpers import stored
from tests.support.certificates import Authority
from tests.support.command import GISFARM, gisfarm, wait_for


@pytest.fixture
def listen(tmp_path):
    """Starts a listener, and waits until it has said something."""
    started = []

    def start(*options, until="listening to"):
        log = tmp_path / f"listener-{len(started)}"
        with log.open("w") as file:
            command = [*GISFARM, "events", "listen", *options]
            started.append(process := subprocess.Popen(command, stdout=file, stderr=file))
        process.said = log.read_text
        wait_for(lambda: until in log.read_text() or process.poll() is not None)
        assert until in log.read_text()
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def send(broker, events):
    for kind in (RUNJOB, BEGIN, END):
        if payloads := [payload for one, payload in events if one == kind]:
            broker.publish(topic(kind), *payloads)


def test_killing_the_listener_in_mid_stream_loses_and_repeats_nothing(broker, listen):
    ids = [f"{number}.io01" for number in range(1500)]
    listeners = [listen("--broker", broker.url)]
    events = [event for job_id in ids for event in lifecycle(job_id, ["n1", "n2"])]
    sender = threading.Thread(target=send, args=(broker, events))
    sender.start()
    counts_at_kills = []
    for _ in range(4):
        wait_for(lambda: "Stored" in listeners[-1].said() or len(stored()) == len(ids))
        listeners[-1].kill()
        listeners[-1].wait()
        counts_at_kills.append(len(stored()))
        listeners.append(listen("--broker", broker.url))
    sender.join()
    wait_for(lambda: len(stored()) >= len(ids))
    listeners[-1].terminate()
    assert listeners[-1].wait() == 0
    assert 0 < counts_at_kills[0] < len(ids)
    assert sorted(job.local_id for job in stored()) == sorted(ids)
    told = [line for one in listeners for line in one.said().splitlines() if "Stored" in line]
    assert len(told) == len(set(told))


def test_what_could_not_be_stored_is_not_acknowledged(broker, listen, configure, monkeypatch):
    def full(*_):
        raise StateError("full")

    configure(f"events: {{broker: '{broker.url}'}}")
    first = listen()
    first.terminate()
    first.wait()
    send(broker, lifecycle())
    with monkeypatch.context() as patch, pytest.raises(StateError):
        patch.setattr(History, "add", full)
        JobManager().listen()
    listen(until="Stored job 1.io01 of galileo.")


def test_it_waits_for_the_broker_and_reconnects(broker, listen):
    broker.stop()
    listener = listen("--broker", broker.url, until="Connection refused; trying again")
    for count, events in enumerate((lifecycle()[:2], lifecycle()[2:]), start=1):
        broker.stop()
        broker.start()
        wait_for(lambda count=count: listener.said().count("listening to") == count)
        broker.publish(topic(END), "not an event")
        send(broker, events)
    wait_for(lambda: "Stored job 1.io01" in listener.said())
    assert f"{topic(END)}: the payload cannot be read" in listener.said()
    second = gisfarm("events", "listen", "--broker", broker.url, expect=1)
    assert "another listener" in second.stderr


def test_a_listener_times_jobs_out_and_stops_from_a_callback(broker, configure, monkeypatch):
    configure(f"events: {{broker: '{broker.url}'}}")
    monkeypatch.setattr(manager, "_EXPIRY_SECONDS", 0)
    watched = Watched().feed(lifecycle()[:2])
    watched.on_fail = lambda failure: (watched.failed.append(failure), watched.stop())
    watched.listen()
    assert [failure.local_id for failure in watched.failed] == ["1.io01"]


def test_tls_and_password(brokers, listen, configure, tmp_path):
    authority = Authority(tmp_path / "ca")
    server = authority.issue()
    subprocess.run(
        ["mosquitto_passwd", "-c", "-b", tmp_path / "users", "ann", "s3cret"], check=True
    )
    broker = brokers(
        f"certfile {server.cert_file}\nkeyfile {server.key_file}\npassword_file {tmp_path}/users"
    )

    def use(password="s3cret", host="127.0.0.1", ca_file=authority.ca_file):
        (tmp_path / "password").write_text(f"{password}\r\n")
        events = {"broker": f"mqtts://{host}:{broker.port}", "username": "ann"}
        events["password_file"] = str(tmp_path / "password")
        configure(json.dumps({"events": {**events, "ca_file": str(ca_file)}}))

    for mistake, cause in (
        ({"password": "wrong"}, "refuses the connection: not authorized"),
        ({"ca_file": Authority(tmp_path / "other").ca_file}, "certificate is not trusted"),
        ({"host": "localhost"}, "certificate is not trusted"),
    ):
        use(**mistake)
        assert cause in gisfarm("events", "listen", expect=1).stderr
        assert cause in check_events(load_settings())[0].message
    use()
    assert {finding.level for finding in check_events(load_settings())} == {"ok"}
    listen()
    client = [
        "mosquitto_pub",
        "-h",
        "127.0.0.1",
        "-p",
        str(broker.port),
        "-u",
        "ann",
        "-P",
        "s3cret",
    ]
    for kind, payload in lifecycle():
        message = ["-q", "1", "-t", topic(kind), "-m", json.dumps(payload)]
        subprocess.run([*client, "--cafile", authority.ca_file, *message], check=True)
    assert wait_for(stored)[0].local_id == "1.io01"


def test_there_is_no_default_broker(state_dir):
    assert check_events(load_settings()) == []
    assert not state_dir.exists()
    assert "no broker is set" in gisfarm("events", "listen", expect=2).stderr


def test_doctor_names_the_missing_extra(broker, configure, monkeypatch):
    configure(f"events: {{broker: '{broker.url}'}}")
    monkeypatch.setitem(sys.modules, "paho.mqtt.client", None)
    (finding,) = check_events(load_settings())
    assert "'mqtt' extra" in finding.message
