"""The options of a Kafka table, under Arroyo's names and Flink's."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr, field_validator

from tailrace.connectors import Duration, TlsOptions
from tailrace.connectors.formats.message_options import (
    MessageFormat,
    MessageSinkOptions,
    MessageSourceOptions,
    SchemaOptions,
)

_UPPER = BeforeValidator(str.upper)
_UNDERSCORED = BeforeValidator(lambda text: text.lower().replace("-", "_"))
_FLINKS_DEBEZIUM = BeforeValidator(lambda text: text.lower().replace("-json", "_json"))


class KafkaOptions(TlsOptions):
    """The options that a Kafka source and sink share."""

    bootstrap_servers: str = Field(
        validation_alias=AliasChoices("bootstrap_servers", "properties.bootstrap.servers"),
        min_length=1,
        description="Brokers as host:port, separated by commas.",
    )
    topic: str = Field(description="The topic's name.")
    format: Annotated[MessageFormat, _FLINKS_DEBEZIUM] = Field(
        "json",
        validation_alias=AliasChoices("format", "value.format"),
        description="The format of each message's value.",
    )
    key_format: Literal["json", "raw", "csv", "avro", "avro-confluent"] | None = Field(
        None,
        alias="key.format",
        description="The format of each message's key. By default 'json', or 'raw' with "
        "sink.key_field. If it is not set, a source with a schema registry also reads keys that "
        "start with a schema id, in the format of its values.",
    )
    key_fields: str | None = Field(
        None,
        alias="key.fields",
        description="The key's columns, separated by semicolons. By default the PRIMARY KEY.",
    )
    key_prefix: str = Field(
        "",
        alias="key.fields-prefix",
        description="A prefix that the key's columns have in the table, but not in the key.",
    )
    key_registry: str | None = Field(
        None,
        alias="key.avro-confluent.url",
        description="The schema registry for keys. By default the values', whose login it shares.",
    )
    key_subject: str | None = Field(
        None,
        alias="key.avro-confluent.subject",
        description="The subject for keys. By default TOPIC-key.",
    )
    value_fields: Annotated[Literal["ALL", "EXCEPT_KEY"], _UPPER] = Field(
        "ALL", alias="value.fields-include", description="The columns that make up the value."
    )
    auth_type: Literal["none", "sasl"] | None = Field(
        None, alias="auth.type", description="The login. By default 'sasl' with a user name."
    )
    protocol: (
        Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _UPPER] | None
    ) = Field(
        None,
        validation_alias=AliasChoices("auth.protocol", "properties.security.protocol"),
        description="By default SASL_SSL with SASL, SSL with a tls option, or else PLAINTEXT.",
    )
    mechanism: Annotated[str, _UPPER] | None = Field(
        None,
        validation_alias=AliasChoices("auth.mechanism", "properties.sasl.mechanism"),
        description="PLAIN (the default), SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.",
    )
    username: str | None = Field(
        None,
        validation_alias=AliasChoices("auth.username", "properties.sasl.username"),
        description="The SASL user name, or the OAuth client id.",
    )
    password: SecretStr | None = Field(
        None,
        validation_alias=AliasChoices("auth.password", "properties.sasl.password"),
        description="The SASL password, or the OAuth client secret. Write it as ${env:NAME}.",
    )
    token_endpoint: str | None = Field(
        None,
        alias="auth.token_endpoint",
        description="The URL that issues tokens, for OAUTHBEARER.",
    )
    scope: str | None = Field(None, alias="auth.scope", description="The OAuth scope to request.")
    timeout: Duration = Field(
        timedelta(seconds=30),
        ge=timedelta(seconds=1),
        le=timedelta(hours=1),
        description="How long an outage or a commit may last before the pipeline recovers.",
    )
    properties: Mapping[str, str] = Field(
        {}, alias="properties.*", description="Any other property of librdkafka."
    )
    client_configs: SecretStr | None = Field(
        None, description="Properties of librdkafka, written as 'name=value,name=value'."
    )

    @property
    def default_subject(self) -> str:
        return f"{self.topic}-value"

    @field_validator("key_registry")
    @classmethod
    def _key_registry_url(cls, written: str) -> str:
        return SchemaOptions.valid_url(written)

    @field_validator("topic")
    @classmethod
    def _one_topic(cls, written: str) -> str:
        # A reference to the environment is still there when a script is only checked.
        if not re.fullmatch(r"([A-Za-z0-9._-]|\$\{env:\w+\}){1,249}", written):
            raise ValueError(
                "write one name of letters, digits, '.', '_' and '-'. "
                "For several topics, declare a table for each and use UNION ALL"
            )
        return written


class KafkaSourceOptions(KafkaOptions, MessageSourceOptions):
    """The options of a Kafka source."""

    start: str = Field(
        "earliest",
        validation_alias=AliasChoices("source.offset", "scan.startup.mode"),
        description="Where a new pipeline starts: 'earliest', 'latest', 'group', a time, "
        "an offset, or offsets by partition such as '0:42,1:300'.",
    )
    end: str | None = Field(
        None,
        validation_alias=AliasChoices("source.end_offset", "scan.bounded.mode"),
        description="Where the table ends (exclusive), in the forms that source.offset takes.",
    )
    start_millis: int | None = Field(
        None, alias="scan.startup.timestamp-millis", description="The start, for mode 'timestamp'."
    )
    start_offsets: str | None = Field(
        None, alias="scan.startup.specific-offsets", description="The start for 'specific-offsets'."
    )
    end_millis: int | None = Field(
        None, alias="scan.bounded.timestamp-millis", description="The end, for mode 'timestamp'."
    )
    end_offsets: str | None = Field(
        None, alias="scan.bounded.specific-offsets", description="The end for 'specific-offsets'."
    )
    read_mode: Literal["read_committed", "read_uncommitted"] = Field(
        "read_committed",
        validation_alias=AliasChoices("source.read_mode", "properties.isolation.level"),
        description="Whether open and aborted transactions are read.",
    )
    group_id: str | None = Field(
        None,
        validation_alias=AliasChoices("source.group_id", "properties.group.id"),
        min_length=1,
        description="The consumer group to commit offsets to. By default PREFIX-PIPELINE-TABLE.",
    )
    group_id_prefix: str = Field(
        "tailrace", alias="source.group_id_prefix", description="The default group id's PREFIX."
    )
    group_fallback: Literal["earliest", "latest"] = Field(
        "earliest",
        alias="properties.auto.offset.reset",
        description="Where source.offset = 'group' starts if the group has no offset.",
    )
    on_data_loss: Literal["fail", "skip"] = Field(
        "fail",
        alias="source.on_data_loss",
        description="What to do if retention has removed unread records, or compaction "
        "unread tombstones.",
    )


class KafkaSinkOptions(KafkaOptions, MessageSinkOptions):
    """The options of a Kafka sink."""

    commit_mode: Annotated[Literal["exactly_once", "at_least_once"], _UNDERSCORED] = Field(
        "exactly_once",
        validation_alias=AliasChoices("sink.commit_mode", "sink.delivery-guarantee"),
        description="Whether rows wait for their checkpoint, or are sent at once.",
    )
    key_field: str | None = Field(
        None, alias="sink.key_field", description="The column that is the message's key."
    )
    timestamp_field: str | None = Field(
        None,
        alias="sink.timestamp_field",
        description="The TIMESTAMP column that is the message's time. By default, and for NULL, "
        "the time of sending.",
    )
    headers_field: str | None = Field(
        None,
        alias="sink.headers_field",
        description="A MAP(TEXT, TEXT) or MAP(TEXT, BLOB) column that is sent as headers "
        "instead of in the value.",
    )
    transactional_id_prefix: str = Field(
        "tailrace",
        alias="sink.transactional-id-prefix",
        description="The prefix of transactional ids and marker groups, for use in ACLs.",
    )
    unused_group_id: str | None = Field(
        None, alias="properties.group.id", description="Ignored. Accepted for Flink's tables."
    )
    unused_start: str | None = Field(None, alias="scan.startup.mode", description="Ignored.")
