"""The format options of connectors that carry one record in each message."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr, field_validator

from tailrace.connectors import OptionError, Options
from tailrace.connectors.formats.options import CSV_DELIMITER_NAMES, Delimiter, FieldOptions
from tailrace.dataflow.secrets import references


def _option(description: str, *names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names), description=description)


class SchemaOptions(Options):
    """The options that say where the schema of Avro or Protobuf messages is."""

    registry_endpoint: str | None = _option(
        "The URL of a schema registry. With one, each message starts with its schema's id.",
        "schema_registry.endpoint",
        "avro-confluent.url",
        "value.avro-confluent.url",
    )
    registry_api_key: str | None = _option("The registry's user.", "schema_registry.api_key")
    registry_api_secret: SecretStr | None = _option(
        "The user's password.", "schema_registry.api_secret"
    )
    registry_user_info: SecretStr | None = _option(
        "The login, as 'user:password'.", "avro-confluent.basic-auth.user-info"
    )
    registry_credentials_source: Literal["USER_INFO", "URL"] | None = _option(
        "Accepted from Flink, and ignored.", "avro-confluent.basic-auth.credentials-source"
    )
    registry_bearer_token: SecretStr | None = _option(
        "A token for the registry, in place of a user.",
        "schema_registry.bearer_token",
        "avro-confluent.bearer-auth.token",
    )
    registry_ca_file: str | None = _option(
        "The PEM file of the authority that signed the registry's certificate.",
        "schema_registry.ca_file",
    )
    registry_cert_file: str | None = _option(
        "A client certificate for the registry, as PEM.", "schema_registry.cert_file"
    )
    registry_key_file: str | None = _option(
        "The certificate's PEM key, unless cert_file holds it.", "schema_registry.key_file"
    )
    registry_headers: SecretStr | None = _option(
        "More HTTP headers for the registry, as 'Name: value, Name: value'.",
        "schema_registry.headers",
    )
    registry_subject: str | None = _option(
        "The subject that a source infers its columns from, or that a sink registers "
        "its schema under. For Kafka, TOPIC-value by default.",
        "value.subject",
        "avro-confluent.subject",
        "value.avro-confluent.subject",
    )
    uses_registry: bool | None = _option(
        "Whether messages start with a schema id. By default, if a registry is set.",
        "avro.confluent_schema_registry",
        "protobuf.confluent_schema_registry",
        "json.confluent_schema_registry",
    )
    avro_schema: str | None = _option(
        "An Avro schema, as JSON.", "avro.schema", "avro-confluent.schema"
    )
    avro_schema_file: str | None = _option("The path or URL of an Avro schema.", "avro.schema_file")
    avro_raw_datums: bool | None = _option(
        "Without a registry, whether a message is a bare record or a container file. "
        "By default, bare records are written and both are read.",
        "avro.raw_datums",
    )
    protobuf_schema: str | None = _option("The text of a .proto file.", "protobuf.schema")
    protobuf_schema_file: str | None = _option(
        "The path or URL of a .proto file, or of a descriptor set with its imports.",
        "protobuf.schema_file",
        "protobuf.descriptor_file",
    )
    protobuf_message_name: str | None = _option(
        "The message type to use, if the schema has several.", "protobuf.message_name"
    )

    @property
    def default_subject(self) -> str | None:
        """The subject if none is set. A connector that has a name for its stream overrides this."""
        return None

    @property
    def chosen_subject(self) -> str | None:
        return self.registry_subject or self.default_subject

    @property
    def is_framed(self) -> bool:
        """Whether each message starts with a schema's id."""
        return bool(self.registry_endpoint) if self.uses_registry is None else self.uses_registry

    @property
    def registry_login(self) -> tuple[str, str] | None:
        if self.registry_user_info:
            user, _, password = self.registry_user_info.get_secret_value().partition(":")
            return user, password
        if self.registry_api_key and self.registry_api_secret:
            return self.registry_api_key, self.registry_api_secret.get_secret_value()
        return None

    @field_validator("registry_headers")
    @classmethod
    def _valid_headers(cls, written: SecretStr) -> SecretStr:
        if not references.ENV_REFERENCE.search(written.get_secret_value()):
            headers_of(written)
        return written

    @field_validator("registry_endpoint")
    @classmethod
    def valid_url(cls, written: str) -> str:
        if references.ENV_REFERENCE.search(written):  # Not set here, but perhaps where it runs.
            return written
        try:
            parts = urlsplit(written)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return written
        except ValueError:
            pass
        raise ValueError("write one URL, such as 'https://registry:8081'")

    def check_schema_options(self, format_name: str) -> None:
        """Refuse the options that the format would ignore, or that contradict each other."""
        family = format_name.removesuffix("-confluent")
        for name in sorted(self.model_fields_set & SchemaOptions.model_fields.keys()):
            own, option = name.partition("_")[0], _usual_name(name)
            formats = (own,) if own in ("avro", "protobuf") else ("avro", "protobuf", "json")
            if family not in formats:
                raise OptionError(option, f"'{option}' is not for the format '{format_name}'.")
        for one, other in (
            ("avro_schema", "avro_schema_file"),
            ("protobuf_schema", "protobuf_schema_file"),
            ("registry_user_info", "registry_api_key"),
        ):
            if getattr(self, one) and getattr(self, other):
                names = _usual_name(one), _usual_name(other)
                raise OptionError(names[1], "Set only one of '{}' and '{}'.".format(*names))
        if bool(self.registry_api_key) != bool(self.registry_api_secret):
            raise OptionError(
                "schema_registry.api_key",
                "schema_registry.api_key and schema_registry.api_secret go together.",
            )
        if self.registry_key_file and not self.registry_cert_file:
            raise OptionError("schema_registry.key_file", "Set schema_registry.cert_file too.")
        needs_registry = format_name == "avro-confluent" or (self.is_framed and family != "json")
        if needs_registry and not self.registry_endpoint:
            raise OptionError("format", "Set schema_registry.endpoint to the registry's URL.")


def headers_of(written: SecretStr | None) -> dict[str, str]:
    """The headers that the option names. A comma is a value's unless a name and ':' follow it."""
    pairs = re.split(r",\s*(?=[\w-]+:)", written.get_secret_value().strip()) if written else []
    found = [re.fullmatch(r"([\w-]+): *([!-~](?:[ -~]*[!-~])?) *", p, re.ASCII) for p in pairs]
    if not all(found):
        raise ValueError("write 'Name: value, Name: value', in printable ASCII")
    return {each[1]: each[2] for each in found if each}


def _usual_name(field: str) -> str:
    names = SchemaOptions.model_fields[field].validation_alias
    assert isinstance(names, AliasChoices)
    return str(names.choices[0])


MessageFormat = Annotated[
    Literal[
        "json",
        "debezium_json",
        "avro",
        "avro-confluent",
        "protobuf",
        "csv",
        "raw_string",
        "raw_bytes",
    ],
    BeforeValidator(str.lower),
]
SCHEMA_FORMATS = ("avro", "avro-confluent", "protobuf")


class MessageSourceOptions(FieldOptions, SchemaOptions):
    """The format options of a source of messages. A connector's options subclass them."""

    format: MessageFormat = Field("json", description="How each message is decoded.")
    json_unstructured: bool = Field(
        False,
        validation_alias=AliasChoices(
            "json.unstructured", "avro.into_unstructured_json", "protobuf.into_unstructured_json"
        ),
        description="'true': the only column, value TEXT, holds each whole record as JSON.",
    )
    csv_delimiter: Delimiter = Field(
        ",", validation_alias=CSV_DELIMITER_NAMES, description="One character; '\\t' for a tab."
    )


class MessageSinkOptions(SchemaOptions):
    """The format options of a sink of messages. A connector's options subclass them."""

    format: MessageFormat = Field("json", description="How each row is encoded.")
    csv_delimiter: Delimiter = Field(
        ",", validation_alias=CSV_DELIMITER_NAMES, description="One character; '\\t' for a tab."
    )
    avro_timestamp_format: Literal["unix_millis", "unix_micros"] = Field(
        "unix_micros",
        alias="avro.timestamp_format",
        description="The unit of times in a schema that is derived from the columns.",
    )
