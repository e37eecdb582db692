"""The options of a Redis table."""

from typing import Annotated, Literal
from urllib.parse import SplitResult

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr

from tailrace.connectors import Duration, OptionError, Size, TlsOptions, require
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions
from tailrace.connectors.support.brokers import is_known_yet, parse_url


class RedisOptions(TlsOptions):
    """The options that a Redis lookup and sink share."""

    address: str = Field(
        validation_alias=AliasChoices("address", "url"),
        description="The server and database, such as 'redis://localhost:6379/0'. "
        "'rediss://' turns TLS on, as does any tls option.",
    )
    target: Annotated[Literal["string", "hash", "list"], BeforeValidator(str.lower)] = Field(
        "string", description="What each key holds. A list cannot be looked up."
    )
    key_prefix: str = Field(
        "",
        validation_alias=AliasChoices("target.key_prefix", "key_prefix"),
        description="The prefix of every key.",
    )
    key_column: str | None = Field(
        None,
        validation_alias=AliasChoices("target.key_column", "key_column"),
        description="The column that makes the rest of the key. By default, the PRIMARY KEY.",
    )
    field_column: str | None = Field(
        None,
        alias="target.field_column",
        description="For a hash: each row is one field, named by this column. "
        "Without it, each column is a field.",
    )
    username: str | None = Field(None, description="The user's name, if it is not in the address.")
    password: SecretStr | None = Field(None, description="The password, if not in the address.")

    def url(self) -> SplitResult:
        url = parse_url(self.address, "address", {"redis": 6379, "rediss": 6379})
        if url.query or not (url.path.strip("/") or "0").isdecimal():
            raise OptionError("address", "Only a database's number may follow the host and port.")
        return url

    def check(self) -> None:
        require("redis", "redis", "The connector 'redis'")
        if is_known_yet(self.address):
            self.url()
        if self.field_column and self.target != "hash":
            raise OptionError("target.field_column", "target.field_column needs target = 'hash'.")


class RedisLookupOptions(RedisOptions, MessageSourceOptions):
    """The options of a Redis table that is looked up."""

    cache_ttl: Duration | None = Field(
        None, alias="lookup.cache.ttl", description="Ignored, since nothing is cached. From Arroyo."
    )
    cache_bytes: Size | None = Field(None, alias="lookup.cache.max_bytes", description="Ignored.")


class RedisSinkOptions(RedisOptions, MessageSinkOptions):
    """The options of a Redis sink."""

    ttl_seconds: int | None = Field(
        None,
        alias="target.ttl_secs",
        gt=0,
        le=2**32,
        description="A key expires this many seconds after it was last written.",
    )
    operation: Literal["append", "prepend"] = Field(
        "append", alias="target.operation", description="For a list: which end takes new rows."
    )
    max_length: int | None = Field(
        None,
        alias="target.max_length",
        gt=0,
        le=2**32,
        description="For a list: keep only this many of the newest rows.",
    )
