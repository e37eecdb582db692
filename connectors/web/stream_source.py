"""What the web's sources share: one endless split of messages, each with its time of arrival."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, Source, Split, Table
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.message_options import MessageSourceOptions

OptionsT = TypeVar("OptionsT", bound=MessageSourceOptions)

RECEIVED = pa.field("timestamp", pa.timestamp("us"))


class StreamSource(Source[OptionsT]):
    event_time_metadata = RECEIVED.name
    text_metadata: ClassVar[Sequence[str]] = ()

    def __init__(self, options: OptionsT, table: Table) -> None:
        super().__init__(options, table)
        self.decoder = MessageDecoder(options, table)
        texts: Mapping[str, pa.DataType] = dict.fromkeys(self.text_metadata, pa.string())
        self.metadata_types = {RECEIVED.name: RECEIVED.type, **texts, **self.decoder.metadata_types}

    @property
    def bounded(self) -> bool:
        return False

    @property
    def emits_changes(self) -> bool:
        return self.decoder.emits_changes

    def infer_schema(self) -> pa.Schema:
        return self.decoder.infer_schema()

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        return [] if known else [Split("stream", self.first_position())]

    def first_position(self) -> bytes:
        return b""


def numbered(before: str, first: int, after: str = "") -> Callable[[Indices], pa.Array]:
    """A chunk's positions, where its record 0 has the number `first`."""

    def positions(records: Indices) -> pa.Array:
        numbers = pa.array(records + first).cast(pa.string())
        return pc.binary_join_element_wise(before, numbers, after, "")

    return positions
