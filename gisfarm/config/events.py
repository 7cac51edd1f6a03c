"""Settings of job lifecycle events."""

import re
from pathlib import Path
from typing import Annotated, Optional

from gisfarm.config.values import (
    Kind,
    Name,
    PositiveDuration,
    Zone,
    parse_name,
    parse_port,
    setting,
)
from gisfarm.frozen import frozen

_STANDARD_PORTS = {"mqtt": "1883", "mqtts": "8883"}
_HOST = r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|\[[0-9a-f:.]+\]"
_BROKER = re.compile(rf"(?:(mqtts?)://)?({_HOST})(?::(\d+))?/?")


def parse_broker(text: str) -> str:
    """A broker's URL in one spelling, with its scheme and port."""
    if not (url := _BROKER.fullmatch(text.strip().lower())):
        raise ValueError("expected mqtt://HOST:PORT or mqtts://HOST:PORT")
    scheme = url[1] or "mqtt"
    return f"{scheme}://{url[2]}:{parse_port(url[3] or _STANDARD_PORTS[scheme])}"


def parse_topic_filter(text: str) -> str:
    if not re.fullmatch(r"((\+|[^/+#]*)/)*(\+|#|[^/+#]*)", topic := parse_name(text)):
        raise ValueError("in a topic, + must be a whole level, and # the whole last one")
    return topic


BrokerUrl = Annotated[str, Kind("URL", parse_broker)]
TopicFilter = Annotated[str, Kind("topic", parse_topic_filter)]


@frozen
class EventSettings:
    broker: Optional[BrokerUrl] = setting(
        None,
        "The MQTT broker, as mqtt:// or, with TLS, mqtts://. There is none by default.",
        example="mqtts://broker.example.org",
    )
    username: Optional[Name] = setting(None, "Who to be at the broker.", example="gisfarm")
    password_file: Optional[Path] = setting(
        None,
        "A file whose first line is that user's password.",
        example="/etc/gisfarm/mqtt.password",
    )
    ca_file: Optional[Path] = setting(
        None,
        "The authorities to verify an mqtts:// broker with. By default the system's.",
        example="/etc/gisfarm/ca.pem",
    )
    emit: bool = setting(
        True, "Whether publish sends events to the broker. Set false where hooks send them."
    )
    org: Optional[Name] = setting(
        None, "The organisation in the topics that are sent. By default the site.", example="cineca"
    )
    topics: tuple[TopicFilter, ...] = setting(
        (),
        "What to listen to. By default the three job events of every organisation and cluster.",
        example="org/cineca/cluster/galileo/+",
    )
    clusters: dict[str, Name] = setting(
        dict,
        "The history's name for each cluster that topics call otherwise.",
        example="{galileo: io01}",
    )
    timezone: Optional[Zone] = setting(
        None,
        "The zone of the times in events. By default the jobmanagers', else this machine's.",
        example="Europe/Rome",
    )
    timeout: PositiveDuration = setting(
        30 * 86400, "How long after its start a job without a time limit is given up."
    )
    keep_environment: bool = setting(
        False, "Store each job's environment in the history. It may hold secrets."
    )
    trust_network: bool = setting(
        False, "Send the password and jobs' owners to an mqtt:// broker on another machine."
    )

    def __post_init__(self) -> None:
        if self.password_file and not self.username:
            raise ValueError("'password_file' needs a 'username'")
