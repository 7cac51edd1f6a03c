"""A real Mosquitto on loopback, with its own command-line clients."""

import getpass
import json
import shutil
import socket
import subprocess
import uuid

import pytest

from tests.support.command import free_port, wait_for

_LAST = "org/end/cluster/end/end"


class Mosquitto:
    def __init__(self, folder, config="allow_anonymous true"):
        self.folder, self.port = folder, free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        folder.mkdir()
        (folder / "conf").write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {folder}/\n"
            f"max_queued_messages 0\nlistener {self.port} 127.0.0.1\n{config}\n"
        )

    def start(self):
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([program, "-c", self.folder / "conf"], stderr=log)
        wait_for(self._answers)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def publish(self, topic, *payloads):
        lines = "".join(f"{one if isinstance(one, str) else json.dumps(one)}\n" for one in payloads)
        self._client("mosquitto_pub", "-t", topic, "-l", input=lines)

    def start_recording(self):
        self._client("mosquitto_sub", "-c", "-i", "recorder", "-t", "org/#", "-E")

    def recorded(self):
        """The lines of `mosquitto_sub -v` since the last call."""
        from paho.mqtt.client import CallbackAPIVersion, Client

        # A broker that was restarted may send the last call's mark again.
        mark = uuid.uuid4().hex
        self.publish(_LAST, mark)
        lines = []
        client = Client(CallbackAPIVersion.VERSION2, "recorder", clean_session=False)
        client.on_message = lambda _c, _d, one: lines.append(f"{one.topic} {one.payload.decode()}")
        client.connect("127.0.0.1", self.port)
        while f"{_LAST} {mark}" not in lines:
            assert not client.loop()
        client.loop(0)
        client.disconnect()
        return [line for line in lines if not line.startswith(_LAST)]

    def _client(self, program, *arguments, input=None):
        command = [program, "-h", "127.0.0.1", "-p", str(self.port), "-q", "1", *arguments]
        return subprocess.run(
            command, input=input, stdout=subprocess.PIPE, text=True, check=True, timeout=120
        ).stdout

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def brokers(tmp_path):
    """Starts a broker with some lines of configuration."""
    started = []

    def start(*config):
        started.append(Mosquitto(tmp_path / f"mosquitto-{len(started)}", *config))
        started[-1].start()
        return started[-1]

    yield start
    for one in started:
        one.stop()


@pytest.fixture
def broker(brokers):
    return brokers()
