"""One connection to the MQTT broker, driven by the calling thread."""

from __future__ import annotations

import contextlib
import ssl
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gisfarm.config.events import EventSettings, parse_broker
from gisfarm.config.ldap import is_loopback
from gisfarm.config.settings import Settings
from gisfarm.errors import ConfigError, GisfarmError, MissingExtraError
from gisfarm.textfiles import read_secret

if TYPE_CHECKING:
    from paho.mqtt.client import Client, MQTTMessage
    from paho.mqtt.reasoncodes import ReasonCode

_KEEPALIVE_SECONDS = 60
STEP_SECONDS = 0.1


class BrokerError(GisfarmError):
    """The broker is down or slow, or the connection was lost."""


class RefusedError(BrokerError):
    """Trying again will not help until a setting changes, here or at the broker."""


def require_privacy(settings: EventSettings, what: str, other_way: str = "") -> None:
    """Raise ConfigError if what is sent to the broker could be overheard."""
    url = parse_broker(settings.broker or "")
    is_clear = url.startswith("mqtt:") and not is_loopback(urlsplit(url).hostname or "")
    if is_clear and not settings.trust_network:
        raise ConfigError(
            f"{url}: {what} would cross the network in clear",
            remedy=f"use an mqtts:// broker, or set {other_way}events.trust_network: true",
        )


def require_privacy_of_jobs(settings: Settings) -> None:
    if settings.personal_data:
        require_privacy(settings.events, "jobs' owners and names", "personal_data: false or ")


@contextlib.contextmanager
def connected(settings: EventSettings, seconds: float, session: str = "") -> Iterator[Connection]:
    """Connect within `seconds`. The broker keeps the messages of a named `session` meanwhile."""
    connection = Connection(settings, session)
    connection.open(seconds)
    try:
        yield connection
    finally:
        connection.close()


class Connection:
    def __init__(self, settings: EventSettings, session: str) -> None:
        if not settings.broker:
            raise ConfigError("no broker is set", remedy="set events.broker, or give --broker")
        self.url = parse_broker(settings.broker)
        if settings.password_file:
            require_privacy(settings, "the password")
        # What has come in. The caller takes from it.
        self.messages: list[MQTTMessage] = []
        self._answers: list[list[ReasonCode]] = []
        self.client = client = _new_client(settings, self.url, session)
        # The callbacks must not refer to `self`, or the client's sockets would outlive it.
        messages, answers = self.messages, self._answers
        client.on_connect = lambda _client, _data, _flags, code, _more: answers.append([code])
        client.on_subscribe = lambda _client, _data, _id, codes, _more: answers.append(codes)
        client.on_message = lambda _client, _data, message: messages.append(message)

    def open(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._dial(seconds)
        (code,) = self._answer(deadline)
        if code == "Server unavailable":
            raise self.down("it is not available")
        if code.is_failure:
            raise RefusedError(
                f"{self.url}: the broker refuses the connection: {str(code).lower()}",
                remedy="check events.username and events.password_file",
            )

    def subscribe(self, topics: tuple[str, ...], seconds: float) -> None:
        self.client.subscribe([(topic, 1) for topic in topics])
        for topic, code in zip(topics, self._answer(time.monotonic() + seconds)):
            if code.is_failure:
                raise RefusedError(
                    f"{self.url}: the broker refuses a subscription to {topic}",
                    remedy="let this user read it, or set events.topics",
                )

    def step(self, seconds: float) -> None:
        """Send and receive what is due, waiting at most `seconds` for anything to happen."""
        if self.client.loop(seconds):
            raise self.down("the connection was lost")

    def close(self) -> None:
        self.client.disconnect()

    def _dial(self, seconds: float) -> None:
        """In a thread, since neither a name's look-up nor a TLS handshake heeds our time limit."""
        address, failures = urlsplit(self.url), []

        def dial() -> None:
            try:
                self.client.connect(address.hostname or "", address.port or 0, _KEEPALIVE_SECONDS)
            except OSError as error:
                failures.append(error)

        self.client.connect_timeout = seconds + 1
        thread = threading.Thread(target=dial, daemon=True)
        thread.start()
        thread.join(seconds)
        if thread.is_alive():
            raise self.down("no answer in time")
        if failures and isinstance(failures[0], ssl.SSLCertVerificationError):
            raise RefusedError(
                f"{self.url}: its certificate is not trusted: {failures[0].verify_message}",
                remedy="set events.ca_file, and call the broker by a name in its certificate",
            )
        if failures:
            raise self.down(failures[0].strerror or str(failures[0]))

    def _answer(self, deadline: float) -> list[ReasonCode]:
        while not self._answers:
            if time.monotonic() > deadline:
                raise self.down("no answer in time")
            # A refusal both answers and ends the connection.
            if self.client.loop(STEP_SECONDS) and not self._answers:
                raise self.down("the connection was lost")
        return self._answers.pop()

    def down(self, cause: str) -> BrokerError:
        return BrokerError(
            f"{self.url}: {cause}",
            remedy="start the broker, or check the scheme, host and port of events.broker",
        )


def _new_client(settings: EventSettings, url: str, session: str) -> Client:
    try:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion
    except ImportError:
        raise MissingExtraError("mqtt", "paho-mqtt 2") from None

    client = Client(
        CallbackAPIVersion.VERSION2,
        session,
        clean_session=not session,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    if settings.username:
        file = settings.password_file
        client.username_pw_set(settings.username, read_secret(file, ConfigError) if file else None)
    if url.startswith("mqtts:"):
        try:
            client.tls_set_context(ssl.create_default_context(cafile=settings.ca_file))
        except OSError as error:
            raise ConfigError(f"{settings.ca_file}: cannot be read: {error.strerror}") from None
    elif settings.ca_file:
        raise ConfigError(
            f"events.ca_file is set, but {url} does not use TLS", remedy="write mqtts://"
        )
    return client
