"""A pull's messages as arrays."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import concat_text, matches, only, printable

if TYPE_CHECKING:
    from tailrace.connectors.nats.client import Delivery

METADATA_TYPES = {
    "subject": pa.string(),
    "sequence": pa.int64(),
    "timestamp": pa.timestamp("us"),
    "headers": pa.map_(pa.string(), pa.string()),
}

# $JS.ACK.[domain.account.]stream.consumer.tries.sequence.number.time.pending
_OLD_REPLY_TOKENS = 9


class Messages:
    """The messages of one pull, at least one, with their sequences and metadata."""

    def __init__(self, deliveries: Sequence["Delivery"]) -> None:
        self._deliveries = deliveries
        self._subjects, replies, self._payloads, self._headers = zip(*deliveries, strict=True)
        tokens = pc.split_pattern(pa.array(replies, pa.binary()), b".")
        first = 5 if len(tokens[0]) == _OLD_REPLY_TOKENS else 7
        numbers = pc.list_slice(tokens, first, first + 4).flatten().cast(pa.int64())
        columns: Indices = np.asarray(numbers).reshape(-1, 4).T
        self.sequences: Indices = columns[0]
        self.numbers: Indices = columns[1]
        """Each message's number among the consumer's deliveries, from 1."""
        self.times_ns: Indices = columns[2]

    def before(self, sequence: int) -> "Messages | None":
        count = int(np.searchsorted(self.sequences, sequence))
        return Messages(self._deliveries[:count]) if count else None

    def payloads(self, subjects: Sequence[str]) -> pa.Array:
        """The payloads. Those outside these subjects are NULL, which gives no row."""
        payloads = pa.array(self._payloads, pa.binary())
        if not subjects:
            return payloads
        pattern = "|".join(map(_pattern_of, subjects))
        return only(payloads, matches(self.metadata("subject"), f"^(?:{pattern})$"))

    def positions(self, stream: str, records: Indices) -> pa.Array:
        sequences = pa.array(self.sequences[records]).cast(pa.string())
        return concat_text(f"stream {stream} sequence ", sequences)

    def metadata(self, key: str) -> pa.Array:
        if key == "subject":
            return printable(pa.array(self._subjects, pa.binary()))
        if key == "headers":
            return _header_maps(printable(pa.array(self._headers, pa.binary())))
        numbers = self.sequences if key == "sequence" else self.times_ns // 1000
        return pa.array(numbers, METADATA_TYPES[key])


def _pattern_of(subject: str) -> str:
    wildcards = {"*": r"[^.]+", ">": ".+"}
    return r"\.".join(wildcards.get(token) or re.escape(token) for token in subject.split("."))


def _header_maps(blocks: pa.Array) -> pa.Array:
    """Parse header blocks into maps. The values of a repeated header are joined by commas."""
    lines = pc.list_slice(pc.split_pattern(blocks.fill_null(""), "\r\n"), 1)
    pairs = pc.extract_regex(lines.flatten(), r"^(?P<name>[^:]+):\s*(?P<value>.*?)\s*$")
    table = pa.table(
        [pc.list_parent_indices(lines), *pairs.flatten()], ["message", "name", "value"]
    )
    grouped = table.drop_null().group_by(["message", "name"], use_threads=False)
    headers = grouped.aggregate([("value", "list")]).sort_by("message")
    messages, names, values = (column.combine_chunks() for column in headers.columns)
    offsets = np.searchsorted(np.asarray(messages), np.arange(len(blocks) + 1))
    return pa.MapArray.from_arrays(offsets.astype(np.int32), names, pc.binary_join(values, ", "))
