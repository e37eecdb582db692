"""The base of the web sources."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, Split
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.formats.message_source import MessageSource

OptionsT = TypeVar("OptionsT", bound=MessageSourceOptions)

RECEIVED = pa.field("timestamp", pa.timestamp("us"))


class StreamSource(MessageSource[OptionsT]):
    """A source with one endless split of messages, each with its time of arrival."""

    event_time_metadata = RECEIVED.name
    own_metadata_types: ClassVar[Mapping[str, pa.DataType]] = {RECEIVED.name: RECEIVED.type}
    bounded = False
    polls_block = False

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        return [] if known else [Split("stream", self.first_position())]

    def first_position(self) -> bytes:
        return b""


def numbered(before: str, first: int, after: str = "") -> Callable[[Indices], pa.Array]:
    """A function that names a chunk's records by number, where record 0 is number `first`."""

    def positions(records: Indices) -> pa.Array:
        numbers = pa.array(records + first).cast(pa.string())
        return pc.binary_join_element_wise(before, numbers, after, "")

    return positions
