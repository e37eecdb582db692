"""Finds the schema that a table's options give, or that its registry holds."""

from functools import cached_property
from typing import TYPE_CHECKING

from tailrace.connectors import OptionError, Table, naming_errors, open_filesystem
from tailrace.connectors.formats.errors import NOT_UTF8, FormatError
from tailrace.connectors.formats.layout import bom_length
from tailrace.connectors.formats.message_options import SchemaOptions

if TYPE_CHECKING:
    from tailrace.connectors.formats.schemas.registry import SchemaRegistry

_MAX_FILE_BYTES = 16 << 20


class SchemaSource:
    """Where one table's schema comes from: an option, a file or a registry."""

    def __init__(self, options: SchemaOptions, table: Table, *, is_avro: bool) -> None:
        self._is_avro = is_avro
        self._options, self._table = options, table
        self.inline = options.avro_schema or options.protobuf_schema
        file = options.avro_schema_file or options.protobuf_schema_file
        self.url = table.resolve(file) if file else None
        self.is_given = bool(self.inline or self.url)

    @cached_property
    def registry(self) -> "SchemaRegistry":
        from tailrace.connectors.formats.schemas.registry import SchemaRegistry

        return SchemaRegistry(self._options, self._table, is_protobuf=not self._is_avro)

    def given(self) -> bytes:
        return read_schema_file(self.url) if self.url else (self.inline or "").encode()

    def refusal(self, error: FormatError) -> OptionError:
        """An error in the schema, as an error of the option that gives it."""
        family = "avro" if self._is_avro else "protobuf"
        option = f"{family}.schema_file" if self.url else f"{family}.schema"
        reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
        return OptionError(
            option if self.is_given else "format",
            f"Cannot use {self.url or f'the schema of {self._table.name}'}: {reason}",
        )


def read_schema_file(url: str) -> bytes:
    """The bytes of a schema file. Raises FormatError if it is too large to be one."""
    filesystem, path = open_filesystem(url)
    with naming_errors("read", url), filesystem.open(path, "rb") as file:
        data: bytes = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise FormatError("it is too large for a schema")
    return data


def schema_text(data: bytes, name: str = "it") -> str:
    """A schema file's text. Bytes that are not UTF-8 are an error, as a guess could change it."""
    try:
        return data[bom_length(data) :].decode()
    except UnicodeDecodeError:
        raise FormatError(f"{name} is {NOT_UTF8}") from None
