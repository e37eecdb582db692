"""The checksum of only some columns of a Parquet file, so that the others are never read."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from tailrace.connectors.filesystem.content import Content

ALL_COLUMNS = 0
_MASK_BITS = 63  # One more is always set, which tells no column from all of them.
_TRAILER_BYTES = 8
_MATCHES_NONE = -1


def column_mask(places: Iterable[int]) -> int:
    """A mask of 64 bits that covers these leaf columns. In a wide file it covers some others."""
    return sum({1 << place % _MASK_BITS for place in places}, 1 << _MASK_BITS)


def checksum_of_columns(content: Content, start: int, end: int, mask: int) -> int:
    """The checksum of the bytes in a range that belong to these columns or to the footer."""
    from pyarrow import parquet

    trailer = content.read(max(content.size - _TRAILER_BYTES, 0), _TRAILER_BYTES)
    footer_start = max(content.size - _TRAILER_BYTES - int.from_bytes(trailer[:4], "little"), 0)
    try:
        footer = parquet.read_metadata(pa.BufferReader(content.read(footer_start, content.size)))
    except (OSError, pa.ArrowException):
        return _MATCHES_NONE
    checksum = 0
    for first, after in [*_chunks(footer, mask), (footer_start, content.size)]:
        checksum = content.checksum(max(first, start), min(after, end), checksum)
    return checksum


def first_byte(chunk: Any) -> int:
    """Where a column chunk starts."""
    return int(chunk.dictionary_page_offset or chunk.data_page_offset)


def _chunks(footer: Any, mask: int) -> Iterator[tuple[int, int]]:
    places = [place for place in range(footer.num_columns) if mask >> place % _MASK_BITS & 1]
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, places):
            yield first_byte(chunk), first_byte(chunk) + chunk.total_compressed_size
