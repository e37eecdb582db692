"""A base for sources whose messages each hold one record, in the format that the options name."""

from collections.abc import Mapping
from typing import ClassVar, TypeVar

import pyarrow as pa

from tailrace.connectors import Table
from tailrace.connectors.formats.debezium.source import DebeziumCapableSource
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_options import MessageSourceOptions

OptionsT = TypeVar("OptionsT", bound=MessageSourceOptions)


class MessageSource(DebeziumCapableSource[OptionsT]):
    """A source of messages, with a `decoder` for the table's format."""

    own_metadata_types: ClassVar[Mapping[str, pa.DataType]] = {}
    """The connector's metadata. The format may add more."""

    def __init__(self, options: OptionsT, table: Table) -> None:
        super().__init__(options, table)
        self.decoder = MessageDecoder(options, table)
        self.metadata_types = {**self.own_metadata_types, **self.decoder.metadata_types}

    @property
    def emits_changes(self) -> bool:
        return self.decoder.emits_changes

    def infer_schema(self) -> pa.Schema:
        return self.decoder.infer_schema()
