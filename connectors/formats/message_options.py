"""The format options of connectors that carry one record in each message."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from tailrace.connectors.formats.options import CSV_DELIMITER_NAMES, Delimiter, FieldOptions
from tailrace.connectors.formats.schemas.options import SchemaOptions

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
    format: MessageFormat = Field("json", description="How each row is encoded.")
    csv_delimiter: Delimiter = Field(
        ",", validation_alias=CSV_DELIMITER_NAMES, description="One character; '\\t' for a tab."
    )
    avro_timestamp_format: Literal["unix_millis", "unix_micros"] = Field(
        "unix_micros",
        alias="avro.timestamp_format",
        description="The unit of times in a schema that is derived from the columns.",
    )
