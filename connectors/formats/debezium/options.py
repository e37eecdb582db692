"""The options that say what Debezium's events do not."""

import re
from typing import Literal

from pydantic import Field, field_validator

from tailrace.connectors.api.table import Options
from tailrace.connectors.formats.values.columns import fold

_ENTRY = re.compile(
    r"\s*(?P<column>\S.*?)\s*:\s*(?P<encoding>seconds|millis|micros|nanos|days|bits|base64|hex|plain"
    r"|decimal\([0-3]?\d\))\s*"
)


def encodings_of(written: str | None) -> dict[str, str]:
    """The option debezium.encodings, by each column's folded name."""
    entries = [_ENTRY.fullmatch(each) for each in written.split(",")] if written else []
    if not all(entries):
        raise ValueError(
            "write 'column: encoding, ...' with seconds, millis, micros, nanos, days, bits, "
            "base64, hex, decimal(SCALE) or plain"
        )
    return {fold(each["column"]): each["encoding"] for each in entries if each}


class DebeziumOptions(Options):
    """Those of the format debezium_json."""

    debezium_decimals: Literal["precise", "string"] | None = Field(
        None,
        alias="debezium.decimal_handling",
        description="Debezium's decimal.handling.mode, for events without their schema. "
        "'precise' reads Base64 at the column's declared scale.",
    )
    debezium_times: (
        Literal["adaptive", "adaptive_time_microseconds", "connect", "microseconds", "nanoseconds"]
        | None
    ) = Field(
        None,
        alias="debezium.time_precision",
        description="Debezium's time.precision.mode, for events without their schema.",
    )
    debezium_binary: Literal["bytes", "base64", "base64-url-safe", "hex"] | None = Field(
        None, alias="debezium.binary_handling", description="Debezium's binary.handling.mode."
    )
    debezium_encodings: str | None = Field(
        None,
        alias="debezium.encodings",
        description="How single columns are written in events without their schema, as in "
        "'made: millis, opens: micros, flags: bits'.",
    )
    debezium_null_for_long: Literal["null", "unchanged"] | None = Field(
        None,
        alias="debezium.null_for_long_value",
        description="What an update means by NULL in place of a long value that Debezium has no "
        "placeholder for. By default it is bad data.",
    )
    debezium_whole_rows: bool = Field(
        False,
        alias="debezium.whole_rows",
        description="Says that no change of key leaves a value out, as with MySQL or REPLICA "
        "IDENTITY FULL, so that all subtasks can share the table's rows.",
    )

    @field_validator("debezium_encodings")
    @classmethod
    def _columns_with_encodings(cls, written: str) -> str:
        encodings_of(written)
        return written
