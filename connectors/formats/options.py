"""The options that say how a source's bytes are decoded."""

import re
from typing import Annotated, Literal, Self

import duckdb
import pyarrow as pa
from pydantic import AfterValidator, AliasChoices, Field, field_validator, model_validator

from tailrace.connectors import OptionError, Options, Size
from tailrace.connectors.formats.values import fold
from tailrace.connectors.formats.values.parse_options import MICROSECONDS_PER_UNIT, ParseOptions
from tailrace.dataflow.kernels import duck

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
    """The options of the format debezium_json, which say what its events do not."""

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
        description="The encodings of individual columns in events without their schema, as in "
        "'made: millis, opens: micros, flags: bits'.",
    )
    debezium_null_for_long: Literal["null", "unchanged"] | None = Field(
        None,
        alias="debezium.null_for_long_value",
        description="What NULL means in an update, in place of a long value that Debezium has no "
        "placeholder for. By default it is bad data.",
    )
    debezium_whole_rows: bool = Field(
        False,
        alias="debezium.whole_rows",
        description="'true' promises that events never omit a value, as with MySQL or REPLICA "
        "IDENTITY FULL. All subtasks can then share the table's rows.",
    )

    @field_validator("debezium_encodings")
    @classmethod
    def _columns_with_encodings(cls, written: str) -> str:
        encodings_of(written)
        return written


class ValueOptions(DebeziumOptions):
    """The options for reading values, which files and messages share."""

    timestamp_format: str | None = Field(
        None,
        validation_alias=AliasChoices("timestamp_format", "json.timestamp_format"),
        description="How timestamps are written: 'unix_seconds', 'unix_millis', 'unix_micros' or "
        "a strptime pattern. 'rfc3339' is the same as leaving it out.",
    )
    date_format: str | None = Field(None, description="A strptime pattern, such as '%d/%m/%Y'.")
    max_record_size: Size = Field(
        8 << 20, gt=0, le=1 << 29, description="A record larger than this is bad data."
    )
    allow_missing_columns: bool = Field(
        False,
        description="'true': columns that the data does not have at all are NULL, not an error.",
    )
    json_unstructured: bool = Field(
        False,
        alias="json.unstructured",
        description="'true': the only column, value TEXT, holds each whole record.",
    )

    @property
    def parsing(self) -> ParseOptions:
        return ParseOptions(self.timestamp_format, self.date_format)

    @field_validator("timestamp_format")
    @classmethod
    def _unit_or_pattern(cls, written: str) -> str | None:
        if written == "rfc3339":
            return None
        if written in MICROSECONDS_PER_UNIT:
            return written
        if "%" not in written:
            units = ", ".join(map(repr, MICROSECONDS_PER_UNIT))
            raise ValueError(f"write {units} or a pattern like '%d/%m/%Y %H:%M:%S'")
        return cls._pattern(written)

    @field_validator("date_format")
    @classmethod
    def _pattern(cls, written: str) -> str:
        if "%" not in written:
            raise ValueError("write a pattern like '%d/%m/%Y'")
        try:
            sample = pa.record_batch([pa.array([""])], names=["text"])
            duck.query(f"SELECT try_strptime(text, {duck.quote_text(written)}) FROM input", sample)
        except duckdb.Error as error:
            raise ValueError(duck.plain_message(error)) from None
        return written


def _one_character(written: str) -> str:
    delimiter = "\t" if written in ("\\t", "tab") else written
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise ValueError("write one ASCII character, such as ';', or '\\t' for a tab")
    return delimiter


def _character_or_none(written: str) -> str:
    if len(written) > 1 or not written.isascii() or written in ("\r", "\n", "\0", " "):
        raise ValueError("write one ASCII character, or '' for none")
    return written


_Character = Annotated[str, AfterValidator(_character_or_none)]
Delimiter = Annotated[str, AfterValidator(_one_character)]
CSV_DELIMITER_NAMES = AliasChoices("csv.delimiter", "csv.field-delimiter")


class FieldOptions(ValueOptions):
    """The options for values, and those that say where the fields of a JSON or CSV record are."""

    json_root: str | None = Field(
        None,
        alias="json.root",
        min_length=1,
        description="The key, or dotted path, of the array or object that holds the records.",
    )
    json_keys: dict[str, str] = Field(
        {},
        alias="json.key.*",
        description="The exact key that a column is read from, as in 'json.key.trade_ms' = 'T'.",
    )
    csv_quote: _Character | None = Field(
        None,
        validation_alias=AliasChoices("csv.quote", "csv.quote-character"),
        description="The character that quotes a field, or '' for none. By default a double quote.",
    )
    csv_disable_quote: bool = Field(
        False, alias="csv.disable-quote-character", description="'true' means csv.quote = ''."
    )
    csv_escape: _Character = Field(
        "",
        validation_alias=AliasChoices("csv.escape", "csv.escape-character"),
        description="The character, such as '\\', that escapes a quote or a delimiter.",
    )
    csv_comment: _Character = Field(
        "", alias="csv.comment", description="Lines that start with this character are skipped."
    )
    csv_allow_comments: bool = Field(
        False, alias="csv.allow-comments", description="'true' means csv.comment = '#'."
    )
    csv_null_values: str | None = Field(
        None,
        alias="csv.null_values",
        description="The words that mean NULL besides an empty field, separated by commas.",
    )
    csv_decimal_separator: str | None = Field(
        None,
        alias="csv.decimal_separator",
        description="'.' or ','. By default it is detected from the values.",
    )

    def check_json_options(self, format_name: str | None) -> None:
        """Refuse the JSON options if this format would ignore them."""
        given = ["json.root"] * bool(self.json_root) + [f"json.key.{c}" for c in self.json_keys]
        if given and (format_name != "json" or self.json_unstructured):
            raise OptionError(given[0], f"{given[0]} needs format = 'json', read into columns.")

    @model_validator(mode="after")
    def _distinct_characters(self) -> Self:
        quote = '"' if self.csv_quote is None else self.csv_quote
        marks = [getattr(self, "csv_delimiter", None), self.csv_comment, *{quote, self.csv_escape}]
        if len(used := list(filter(None, marks))) > len(set(used)):
            raise ValueError("csv.delimiter, csv.quote, csv.escape and csv.comment must differ")
        return self

    @field_validator("json_root")
    @classmethod
    def _without_dollar(cls, written: str) -> str:
        return written.removeprefix("$.")

    @field_validator("csv_decimal_separator")
    @classmethod
    def _point_or_comma(cls, written: str) -> str:
        if written not in (".", ","):
            raise ValueError("write '.' or ','")
        return written


class DecodingOptions(FieldOptions):
    """All the options for decoding files."""

    csv_delimiter: Delimiter | None = Field(
        None,
        validation_alias=CSV_DELIMITER_NAMES,
        description="The field delimiter: one character, or '\\t' for a tab. By default the comma, "
        "semicolon, tab or pipe that the header uses.",
    )
    csv_header: bool = Field(
        True,
        alias="csv.header",
        description="'false': there is no header, and fields are in column order.",
    )
    csv_skip_empty_rows: bool = Field(
        True,
        alias="csv.skip_empty_rows",
        description="'false': a row of nothing but delimiters is a row of NULLs.",
    )
