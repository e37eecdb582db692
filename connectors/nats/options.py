"""The options of a NATS table."""

import re
from typing import Annotated, Literal
from urllib.parse import SplitResult

from pydantic import AfterValidator, AliasChoices, Field, SecretStr

from tailrace.connectors import Moment, OptionError, TlsOptions, require
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions
from tailrace.connectors.support.brokers import is_known_yet, parse_url

_NAME = r"[^\x00-\x20\x7f.*>]+"
_FILTER = rf"(({_NAME}|\*)\.)*({_NAME}|\*|>)"
# A server closes the connection on a control line of more than 4096 bytes.
_LONGEST_NAME = 512


def _stream_name(text: str) -> str:
    if not re.fullmatch(_NAME, text) or len(text) > _LONGEST_NAME:
        raise ValueError("a stream's name has no space, dot, * or >")
    return text


def _one_subject(text: str) -> str:
    if not re.fullmatch(rf"({_NAME}\.)*{_NAME}", text) or len(text) > _LONGEST_NAME:
        raise ValueError("write one subject such as 'orders.new', with no space or wildcard")
    return text


def _filters(text: str) -> str:
    if not all(re.fullmatch(_FILTER, each.strip()) for each in text.split(",")):
        raise ValueError("write subjects such as 'orders.new' or 'orders.>', separated by commas")
    return text


StreamName = Annotated[str, AfterValidator(_stream_name)]


class ServerOptions(TlsOptions):
    """The options that a NATS source and sink share."""

    servers: str = Field(
        description="Addresses such as 'nats://localhost:4222', separated by commas. "
        "'tls://' turns TLS on, as does any tls option."
    )
    auth_type: Literal["none", "credentials", "jwt"] | None = Field(
        None, alias="auth.type", description="Optional, since the other auth options imply it."
    )
    username: str | None = Field(None, alias="auth.username", description="The user's name.")
    password: SecretStr | None = Field(
        None, alias="auth.password", description="The user's password."
    )
    token: SecretStr | None = Field(None, alias="auth.token", description="The server's token.")
    nkey_seed: SecretStr | None = Field(
        None, alias="auth.nkey_seed", description="The seed of the user's NKey."
    )
    jwt: SecretStr | None = Field(
        None, alias="auth.jwt", description="The user's JWT, which needs auth.nkey_seed."
    )

    def urls(self) -> list[SplitResult]:
        ports = {"nats": 4222, "tls": 4222}
        return [parse_url(each, "servers", ports) for each in self.servers.split(",")]

    def check(self) -> None:
        require("nats", "nats", "The connector 'nats'")
        if self.nkey_seed:
            require("nkeys", "nats", "An NKey", "auth.nkey_seed")
        if is_known_yet(self.servers):
            self.urls()
        if (self.username is None) != (self.password is None) or (
            self.auth_type == "credentials" and not self.username
        ):
            raise OptionError("auth.username", "Give both auth.username and auth.password.")
        if (self.jwt or self.auth_type == "jwt") and not (self.jwt and self.nkey_seed):
            raise OptionError("auth.jwt", "Give both auth.jwt and auth.nkey_seed.")


class NatsSourceOptions(ServerOptions, MessageSourceOptions):
    """The options of a NATS source."""

    stream: StreamName | None = Field(
        None, description="The stream to read. By default, the one that holds the subject."
    )
    subject: Annotated[str, AfterValidator(_filters)] | None = Field(
        None,
        validation_alias=AliasChoices("subject", "consumer.filter_subjects"),
        description="Read only these subjects, separated by commas. They may have wildcards.",
    )
    offset: Literal["earliest", "latest"] = Field(
        "earliest", alias="source.offset", description="Where a new pipeline starts."
    )
    start_sequence: int | None = Field(
        None, alias="source.start_sequence", ge=1, description="The sequence number to start at."
    )
    start_time: Moment | None = Field(
        None,
        alias="source.start_time",
        description="Start at the first message stored at or after this time, in ISO 8601.",
    )
    on_data_loss: Literal["fail", "skip"] = Field(
        "fail",
        alias="source.on_data_loss",
        description="What to do if unread messages are gone, or the stream was created again.",
    )

    @property
    def subjects(self) -> list[str]:
        return [each.strip() for each in self.subject.split(",")] if self.subject else []

    @property
    def servers_filter(self) -> str | None:
        """The subject that the server filters by. Before 2.10 it takes one, and ignores a list."""
        return self.subjects[0] if len(self.subjects) == 1 else None

    @property
    def own_filters(self) -> list[str]:
        """The subjects that the source has to filter by itself."""
        return [] if self.servers_filter else self.subjects


class NatsSinkOptions(ServerOptions, MessageSinkOptions):
    """The options of a NATS sink."""

    subject: Annotated[str, AfterValidator(_one_subject)] = Field(
        description="The subject to publish to. A stream must take it."
    )
    stream: StreamName | None = Field(
        None, description="Fail unless this is the stream that takes the subject."
    )
