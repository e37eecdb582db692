"""JSON files: one object a line, a top-level array, or indented objects one after another."""

import codecs
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.json.decoder import Decoder, JsonDecoder, member_texts
from tailrace.connectors.formats.layout import SAMPLE_BYTES, FormatError, Layout, newline_of
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values.arrays import cut, matches, only, utf8_or_null
from tailrace.connectors.formats.values.faults import Decoded
from tailrace.connectors.formats.values.scalars import is_time
from tailrace.connectors.formats.values.times import evident_day_first
from tailrace.connectors.source import Indices

_ARRAY_START = re.compile(rb"\s*\[")
# A line that closes its own bracket and is followed by another is a bad line, not the whole file.
_BRACKETED_LINE = re.compile(rb"\s*\[[^\n]*\][ \t\r]*\n\s*[{\[]|\s*\[[^\n{]*[^\s{,][ \t\r]*\n\{")
_INDENTED_OBJECT = re.compile(rb'\s*\{[ \t\r]*\n\s*"')
_NULLS = re.compile(rb"(?:\s*null)+\s*")
_UNDECIDED = re.compile(rb"\s*(?:\{\s*)?")
_YEAR_LAST_DATE = re.compile(rb'"\d\d?[-/]\d\d?[-/]\d{4}')

_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"{[")] = 1
_DEPTH_STEP[list(b"}]")] = -1
_IS_PUNCTUATION = np.isin(np.arange(256), list(b'{}[],"'))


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

    def sample(self, head: bytes, final: bool) -> pa.Array:
        """The text of the records at the start of the file that look like objects."""
        data = head[self.data_start :]
        text = utf8_or_null(self.trim(cut(data, np.append(0, self.record_ends(data, final)))))
        return only(text, matches(text, r"^\s*\{")).drop_null()


class JsonLines(JsonLayout):
    def line_count(self, data: bytes | memoryview, record_count: int) -> int:
        return record_count - (data[-1] != self.newline[0])


class JsonObjects(JsonLayout):
    """Objects that span lines. Only their brackets say where they end."""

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
        places, marks, depths = _punctuation(data)
        ends: Indices = places[(depths == 0) & (_DEPTH_STEP[marks] < 0)] + 1
        return ends

    def decode(self, records: pa.Array, columns: Sequence[str]) -> Decoded:
        return self.decoder.decode(self.trim(records), columns)

    def trim(self, records: pa.Array) -> pa.Array:
        return pc.ascii_trim_whitespace(records.view(pa.string())).view(pa.binary())

    def leading_lines(self, records: pa.Array) -> Indices:
        def count(text: pa.Array) -> Indices:
            return np.asarray(pc.count_substring(text.view(pa.binary()), "\n"), np.int64)

        return count(records) - count(pc.ascii_ltrim_whitespace(records.view(pa.string())))


class JsonArray(JsonObjects):
    """A record is an element with the comma or bracket that follows it."""

    _may_end_in_nulls = False

    def _record_ends(self, data: bytes) -> Indices:
        # Holding back a last comma is what shows that a file stops there.
        places, marks, depths = _punctuation(data.rstrip().removesuffix(b","))
        closed = np.flatnonzero(depths < 0)[:1]
        commas = np.flatnonzero((depths == 0) & (marks == ord(",")))
        if len(closed):
            commas = commas[commas < closed[0]]
        ends: Indices = places[np.append(commas, closed)] + 1
        return ends

    def trim(self, records: pa.Array) -> pa.Array:
        return super().trim(pc.binary_replace_slice(records, -1, 2**31 - 1, b""))


def json_layout(
    head: bytes,
    final: bool,
    schema: pa.Schema,
    options: DecodingOptions,
    special_decoder: Decoder | None = None,
) -> JsonLayout | None:
    """The layout of the file that starts with `head`, or None if that cannot be told yet.

    `special_decoder` is for records that are not plain rows.
    """
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if not final and len(head) < SAMPLE_BYTES and _UNDECIDED.fullmatch(head, start):
        return None
    decoder = special_decoder or JsonDecoder(schema, options.spelling)
    layout: JsonLayout
    if (bracket := _ARRAY_START.match(head, start)) and not _BRACKETED_LINE.match(head, start):
        layout = JsonArray(bracket.end(), decoder)
    elif _INDENTED_OBJECT.match(head, start):
        layout = JsonObjects(start, decoder)
    else:
        layout = JsonLines(start, decoder)
        layout.newline = newline_of(head)
    times = [field.name for field in schema if is_time(field.type)]
    if times and not special_decoder and _YEAR_LAST_DATE.search(head, 0, SAMPLE_BYTES):
        texts, _ = member_texts(layout.sample(head[:SAMPLE_BYTES], False), times, schema.names)
        layout.day_first = evident_day_first(pa.concat_arrays(texts))
        layout.decoder = JsonDecoder(schema, replace(options.spelling, day_first=layout.day_first))
    return layout


def _punctuation(data: bytes) -> tuple[Indices, Indices, Indices]:
    """The brackets and commas outside strings: their places, bytes, and the depth after each."""
    unescaped = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    view = np.frombuffer(unescaped, np.uint8)
    places = np.flatnonzero(_IS_PUNCTUATION[view])
    is_quote = view[places] == ord('"')
    places = places[~is_quote & ~np.logical_xor.accumulate(is_quote)]
    marks = view[places].astype(np.int64)
    return places, marks, np.cumsum(_DEPTH_STEP[marks], dtype=np.int64)
