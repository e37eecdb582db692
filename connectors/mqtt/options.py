"""The options of an MQTT table."""

import re
from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import SplitResult

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, SecretStr

from tailrace.connectors import Duration, Size, TlsOptions, require
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions
from tailrace.connectors.support.brokers import is_known_yet, parse_url

KEEPALIVE_SECONDS = 20

_PLAIN_PORT, _TLS_PORT = 1883, 8883
_PORTS = dict.fromkeys(("mqtt", "tcp"), _PLAIN_PORT) | dict.fromkeys(("mqtts", "ssl"), _TLS_PORT)
# A replay repeats messages anyway, and the client library confirms QoS 2 before we have stored it.
_LEVELS = {"0": 0, "atmostonce": 0, "1": 1, "atleastonce": 1, "2": 1, "exactlyonce": 1}
_LEVEL = r"[^/+#\x00-\x1f\x7f-\x9f]*"
_LONGEST_TOPIC_BYTES = 65_535


def _level(text: str) -> int:
    if (level := _LEVELS.get(text.lower().replace("_", ""))) is None:
        raise ValueError("write 0, 1, 2, 'AtMostOnce', 'AtLeastOnce' or 'ExactlyOnce'")
    return level


def _topic(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not 0 < len(text.encode()) <= _LONGEST_TOPIC_BYTES or not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


_FILTER = _topic(
    rf"(({_LEVEL}|\+)/)*({_LEVEL}|\+|#)",
    "write a filter such as 'sensors/+/heat', where + is a whole level and # the whole last one",
)
_ONE_TOPIC = _topic(rf"({_LEVEL}/)*{_LEVEL}", "write one topic, with no + or #")


class BrokerOptions(TlsOptions):
    """The options that an MQTT source and sink share."""

    url: str = Field(
        description="The broker, such as 'mqtt://localhost:1883' or 'tcp://localhost:1883'. "
        "'mqtts://' and 'ssl://' turn TLS on, as does any tls option."
    )
    qos: Annotated[int, BeforeValidator(_level)] = Field(
        1,
        description="The quality of service: 1 or 'AtLeastOnce', or 0 or 'AtMostOnce', which may "
        "lose messages. 2 or 'ExactlyOnce' is treated as 1.",
    )
    username: str | None = Field(None, description="The user's name, if it is not in the URL.")
    password: SecretStr | None = Field(None, description="The password, if it is not in the URL.")
    client_prefix: str = Field(
        "tailrace", pattern=r"^[[:graph:]]{0,100}$", description="The prefix of MQTT client ids."
    )

    def address(self) -> SplitResult:
        return parse_url(self.url, "url", _PORTS)

    @property
    def uses_tls(self) -> bool:
        return self.asks_for_tls or _PORTS[self.address().scheme] == _TLS_PORT

    def check(self) -> None:
        require("paho", "mqtt", "The connector 'mqtt'")
        if is_known_yet(self.url):
            self.address()


class MqttSourceOptions(BrokerOptions, MessageSourceOptions):
    """The options of an MQTT source."""

    topic: Annotated[str, _FILTER] = Field(
        description="The topic to subscribe to. It may have the wildcards + and #."
    )
    session_expiry: Duration = Field(
        timedelta(days=7),
        alias="source.session_expiry",
        ge=timedelta(minutes=1),
        le=timedelta(days=36_500),
        description="How long the broker keeps messages for a pipeline that is not running.",
    )
    max_backlog: Size = Field(
        1 << 30,
        alias="source.max_backlog",
        gt=0,
        description="The most unread data in checkpoint storage. The rest waits in the broker.",
    )
    on_data_loss: Literal["fail", "skip"] = Field(
        "fail",
        alias="source.on_data_loss",
        description="What to do when the broker has lost the session, or a rewind needs messages "
        "that are gone.",
    )


class MqttSinkOptions(BrokerOptions, MessageSinkOptions):
    """The options of an MQTT sink."""

    topic: Annotated[str, _ONE_TOPIC] = Field(description="The topic to publish to.")
    retain: bool = Field(
        False,
        validation_alias=AliasChoices("retain", "sink.retain"),
        description="'true': the broker keeps the latest message for later subscribers.",
    )
