"""Cuts JSON files into records: on lines, in top-level arrays, or simply one after another."""

import contextlib
import json
import re
from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import cut, matches, utf8_or_null
from tailrace.connectors.formats.errors import Decoded, FormatError
from tailrace.connectors.formats.json.decoder import Decoder, JsonDecoder
from tailrace.connectors.formats.json.framing import outline_of, trimmed
from tailrace.connectors.formats.json.unpacking import may_hold_several, unpack
from tailrace.connectors.formats.layout import (
    SAMPLE_BYTES,
    Layout,
    ReadBytes,
    bom_length,
    newline_of,
)
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values.nested import member_texts
from tailrace.connectors.formats.values.scalars import is_time
from tailrace.connectors.formats.values.times import evident_day_first

_ARRAY_START = re.compile(rb"\s*\[")
# A line that closes its own bracket and is followed by another is a line, not the whole file.
_BRACKETED_LINE = re.compile(rb"\s*\[[^\n]*\][ \t\r]*\n\s*[{\[]|\s*\[[^\n{]*[^\s{,][ \t\r]*\n\{")
_INDENTED_OBJECT = re.compile(rb'\s*\{[ \t\r]*\n\s*"')
_ONE_LINE_OBJECT = re.compile(rb"\s*\{[^\r\n}]*\}(?![ \t]*[^\s])")
_OBJECT_START = re.compile(rb"\s*\{")
_NEXT_ON_LINE = re.compile(r"[ \t]*\{")
_OPENS_ARRAY = re.compile(r"[^\n]*\[[ \t\r]*\n")
_NULLS = re.compile(rb"(?:\s*null)+\s*")
_UNDECIDED = re.compile(rb"\s*(?:\{\s*)?")
_YEAR_LAST_DATE = re.compile(rb'"\d\d?[-/]\d\d?[-/]\d{4}')


class JsonLayout(Layout):
    """The base of the layouts of JSON files."""

    day_first: bool | None = None

    def __init__(self, data_start: int, decoder: Decoder) -> None:
        self.data_start = data_start
        self.decoder = decoder

    @property
    def kind(self) -> Hashable:
        return type(self), self.day_first

    def decode(self, records: pa.Array, columns: Sequence[str]) -> Decoded:
        return self.decoder.decode(records, columns)

    def sample(self, head: bytes, final: bool, root: str | None = None) -> pa.Array:
        """The text of the records at the start of the file that look like objects."""
        data = head[self.data_start :]
        text = utf8_or_null(self.trim(cut(data, np.append(0, self.record_ends(data, final)))))
        if root is not None or may_hold_several(text).any():
            text, _, errors = unpack(text, root)
            if errors is not None and not errors.null_count:
                raise FormatError(errors[0].as_py())
            text = text if errors is None else text.filter(errors.is_null())
        return text.filter(matches(text, r"^\s*\{"))


class JsonLines(JsonLayout):
    """A JSON file with a record on each line."""

    def line_count(self, data: bytes | memoryview, record_count: int) -> int:
        return record_count - (data[-1] != self.newline[0])


class BracketedLines(JsonLines):
    """A file of JSON lines, of which the first is an array."""

    def at(self, read: ReadBytes, offset: int) -> Layout:
        # Until the second line was written, the file was read as one array.
        if offset <= self.data_start or read(offset - 1, 1) not in (b"[", b","):
            return self
        inside = ObjectArrays(self.data_start, self.decoder)
        inside.day_first = self.day_first
        return inside


class JsonObjects(JsonLayout):
    """A file of JSON objects that span lines. Only their brackets say where they end."""

    by_lines = False
    _may_end_in_nulls = True  # Debezium's tombstones, which no bracket ends.

    def record_ends(self, data: bytes, final: bool) -> Indices:
        ends = self._record_ends(data)
        if not len(ends) and final and data.strip():
            if self._may_end_in_nulls and _NULLS.fullmatch(data):
                return np.array([len(data)])
            raise FormatError("the JSON from here on is cut short, or has an unmatched bracket")
        return ends

    def _record_ends(self, data: bytes) -> Indices:
        outline = outline_of(data)
        ends: Indices = outline.places[(outline.depths == 0) & outline.is_any_of(b"}]")] + 1
        return ends

    def decode(self, records: pa.Array, columns: Sequence[str]) -> Decoded:
        return self.decoder.decode(self.trim(records), columns)

    def trim(self, records: pa.Array) -> pa.Array:
        return trimmed(records)

    def leading_lines(self, records: pa.Array) -> Indices:
        def count(text: pa.Array) -> Indices:
            return np.asarray(pc.count_substring(text.view(pa.binary()), "\n"), np.int64)

        return count(records) - count(pc.ascii_ltrim_whitespace(records.view(pa.string())))


class JsonArray(JsonObjects):
    """A file that is one JSON array. A record is an element with the comma or bracket after it."""

    _may_end_in_nulls = False

    def _record_ends(self, data: bytes) -> Indices:
        # Holding back a last comma is what shows that a file stops there.
        places, marks, depths, *_ = outline_of(data.rstrip().removesuffix(b","))
        closed = np.flatnonzero(depths < 0)[:1]
        commas = np.flatnonzero((depths == 0) & (marks == ord(",")))
        if len(closed):
            commas = commas[commas < closed[0]]
        ends: Indices = places[np.append(commas, closed)] + 1
        return ends

    def trim(self, records: pa.Array) -> pa.Array:
        return super().trim(pc.binary_replace_slice(records, -1, 2**31 - 1, b""))


class ObjectArrays(JsonArray):
    """A file of arrays of JSON objects. Any bracket outside an object only separates records."""

    def _record_ends(self, data: bytes) -> Indices:
        outline = outline_of(data.rstrip().removesuffix(b","), arrays_nest=False)
        ends: Indices = outline.places[(outline.depths == 0) & outline.is_any_of(b",]")] + 1
        return ends

    def trim(self, records: pa.Array) -> pa.Array:
        text = super().trim(records).view(pa.string())
        return pc.ascii_ltrim(text, "[ \t\r\n").view(pa.binary())


def json_layout(
    head: bytes,
    final: bool,
    schema: pa.Schema,
    options: DecodingOptions,
    decoder: Decoder | None = None,
) -> JsonLayout | None:
    """The layout of the file that starts with `head`, or None if that cannot be told yet."""
    start = bom_length(head)
    may_grow = not final and len(head) < SAMPLE_BYTES
    if may_grow and _UNDECIDED.fullmatch(head, start):
        return None
    decoder = decoder or JsonDecoder(schema, options)
    layout: JsonLayout
    if _BRACKETED_LINE.match(head, start):
        layout = BracketedLines(start, decoder)
        layout.newline = newline_of(head)
    elif bracket := _ARRAY_START.match(head, start):
        kind = JsonArray if options.json_unstructured else ObjectArrays
        layout = kind(bracket.end(), decoder)
    elif _INDENTED_OBJECT.match(head, start) or _ignores_lines(head, start):
        layout = JsonObjects(start, decoder)
    elif may_grow and _is_unfinished_object(head[start:]):
        return None
    else:
        layout = JsonLines(start, decoder)
        layout.newline = newline_of(head)
    if isinstance(decoder, JsonDecoder) and _YEAR_LAST_DATE.search(head, 0, SAMPLE_BYTES):
        keys = zip(decoder.keys, schema.types, strict=True)
        if times := [key for key, kind in keys if is_time(kind)]:
            is_whole = final and len(head) <= SAMPLE_BYTES
            with contextlib.suppress(FormatError):  # It is for the reader to report.
                sample = layout.sample(head[:SAMPLE_BYTES], is_whole, options.json_root)
                texts, _ = member_texts(sample, times, decoder.keys)
                layout.day_first = evident_day_first(pa.concat_arrays(texts))
                layout.decoder = decoder.for_dates(layout.day_first)
    return layout


def _ignores_lines(head: bytes, start: int) -> bool:
    """Whether the first object goes on past its line, or shares that with the next."""
    if _ONE_LINE_OBJECT.match(head, start) or not _OBJECT_START.match(head, start):
        return False
    text = head[start:].decode(errors="replace").lstrip()
    try:
        end = json.JSONDecoder().raw_decode(text)[1]
    except (ValueError, RecursionError):
        # Too large to end in the head, it may still be seen to open an array of records.
        return _OPENS_ARRAY.match(text) is not None and not _is_lines(text)
    return "\n" in text[:end] or _NEXT_ON_LINE.match(text, end) is not None


def _is_lines(text: str) -> bool:
    """Whether the second line is a whole record, with no comma after it."""
    return re.match(r"[^\n]*\n\s*\{[^\n]*\}[ \t\r]*\n\s*(?:\{|$)", text) is not None


def _is_unfinished_object(data: bytes) -> bool:
    """Whether the first object is still open, and no later line starts another."""
    if not _OBJECT_START.match(data) or b"\n{" in data.lstrip():
        return False
    return bool(outline_of(data).depths.all())
