"""The format options of connectors that carry one record in each message."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tailrace.connectors.formats.options import ValueOptions
from tailrace.connectors.table import Options

MessageFormat = Annotated[
    Literal["json", "debezium_json", "raw_string", "raw_bytes"], BeforeValidator(str.lower)
]


class MessageSourceOptions(ValueOptions):
    format: MessageFormat = Field("json", description="How each message is decoded.")


class MessageSinkOptions(Options):
    format: MessageFormat = Field("json", description="How each row is encoded.")
