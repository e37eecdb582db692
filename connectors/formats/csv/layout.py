"""Decodes the records of a CSV file into the table's columns."""

import codecs
import copy
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    bytes_of,
    cut,
    only,
    spread,
    utf8_or_null,
)
from tailrace.connectors.formats.csv.grammar import CsvGrammar, Quoting
from tailrace.connectors.formats.csv.header import (
    Row,
    best_row,
    first_rows,
    header_row,
    refuse_missing_header,
)
from tailrace.connectors.formats.errors import (
    NOT_UTF8,
    Decoded,
    FormatError,
    RowErrors,
    assemble,
    error_where,
    first_error,
)
from tailrace.connectors.formats.layout import (
    SAMPLE_BYTES,
    Layout,
    ReadBytes,
    count_lines,
    newline_of,
)
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.sampling import (
    INFERRED,
    UNSEEN_ADVICE,
    has_mark,
    is_settled,
    wants_every_column,
)
from tailrace.connectors.formats.values import ParseOptions, fold, locate, read_values, warn_once
from tailrace.connectors.formats.values.binary_values import join_bytes
from tailrace.connectors.formats.values.numbers import evident_separator, is_number
from tailrace.connectors.formats.values.scalars import is_time
from tailrace.connectors.formats.values.times import evident_day_first

_NULL_WORDS = ("", "NA", "N/A", "NULL", "\\N", "n/a", "null", "#N/A")
_MAY_BE_ROWS = (
    "a quoted field spans lines that each look like a row; set 'csv.quote' = '' if quotes are "
    "only text, or 'csv.quote' = '\"' if this is one row"
)
_LATER_DIGIT = re.compile(rb"(?<=[0-9])[0-9]|[1-9]")
_DAY_AND_MONTH = re.compile(rb"[^0-9]*[0-9][0-9]?[-/.]")


class CsvLayout(Layout):
    """The delimiter and columns of one CSV file, and how it writes numbers and dates."""

    header = b""
    """The file's first line, if that alone decides all but how numbers and dates are written."""

    def __init__(
        self, head: bytes, first_row: Row, schema: pa.Schema, options: DecodingOptions
    ) -> None:
        self._schema = schema
        self._options = options
        self._numbers = [field.name for field in schema if is_number(field.type)]
        self._times = [field.name for field in schema if is_time(field.type)]
        self.newline = newline_of(head)
        self.skips_blank_lines = options.csv_skip_empty_rows
        self.data_start = first_row.end if options.csv_header else first_row.start
        names = first_row.names if options.csv_header else schema.names
        self._places = {name: locate(name, names) for name in schema.names}
        read = set(self._places.values())
        written_names = enumerate(map(str.strip, first_row.fields)) if options.csv_header else ()
        self._unread = next((name for at, name in written_names if name and at not in read), None)
        if self._unread and any(has_mark(field, INFERRED) for field in schema):
            warn_once(
                f'A file has the column "{self._unread}", which the table lacked when its columns '
                "were inferred. Declare the columns to read it."
            )
        # 'a, b, c' in the first row shows that the spaces belong to the delimiter.
        delimiter, written = first_row.delimiter, head[first_row.start : first_row.end]
        is_padded = written.count(f"{delimiter} ".encode()) >= max(len(first_row.fields) - 1, 1)
        self._grammar = CsvGrammar(
            delimiter,
            is_padded,
            self.newline,
            len(names),
            options.max_record_size,
            Quoting.of(options),
        )
        self._parsing = replace(
            options.parsing, decimal_separator=options.csv_decimal_separator, local_numbers=True
        )

    @property
    def kind(self) -> Hashable:
        return self._grammar, self._parsing, self._unread, *self._places.items()

    def join(self, pieces: Sequence[pa.Array]) -> pa.Array:
        records = super().join(pieces)
        if len(pieces) == 1:
            return records
        # Arrow's reader takes them end to end, and a file's last record may have no line end.
        is_ended = pc.ends_with(records, self.newline)
        if is_ended.false_count:
            ended = pc.binary_join_element_wise(records, self.newline, b"")
            records = pc.if_else(is_ended, records, ended)
        return records

    def record_ends(self, data: bytes, final: bool) -> Indices:
        return self._grammar.record_ends(data, final)

    def resume_point(self, read: ReadBytes, offset: int) -> int:
        return self._grammar.resume_point(read, offset, self.data_start)

    def decode(self, records: pa.Array, columns: Sequence[str]) -> Decoded:
        held = [name for name in columns if name in self._places]
        if self._unread and wants_every_column(self._schema, held) and not is_settled(self._schema):
            raise FormatError(f'its column "{self._unread}" {UNSEEN_ADVICE}')
        schema = pa.schema(map(self._schema.field, held))
        texts, errors, present = self._split(records, held)
        if self._options.csv_quote is None and self._spans_lines(records):
            errors = first_error([errors, error_where(self._may_be_rows(records), _MAY_BE_ROWS)])
        decoded = [
            read_values(
                text if field.type in (pa.string(), pa.binary()) else self.without_null_words(text),
                field.type,
                field.name,
                self._parsing,
            )
            for text, field in zip(texts, schema, strict=True)
        ]
        return assemble(decoded, schema, errors, present)

    def sample(self, head: bytes, final: bool, columns: Sequence[str]) -> list[pa.Array]:
        """The text of these columns in the well-formed records at the start of the file."""
        data = head[self.data_start :]
        return self._split(cut(data, np.append(0, self.record_ends(data, final))), columns)[0]

    def for_another_file(self, head: bytes, final: bool) -> "CsvLayout | None":
        """The layout of a file that starts with the same header, found without a search."""
        if not (self.header and head.startswith(self.header)):
            return None
        layout = copy.copy(self)
        layout.detect_conventions(head, final)
        return layout

    def detect_conventions(self, head: bytes, final: bool) -> None:
        """Let the first rows decide how to read values like 1,234 and 03/04/2024."""
        numbers, times = self._numbers, self._times
        if (parsing := self._parsing_of_few(head, final, numbers, times)) is not None:
            self._parsing = parsing
            return
        limit = self.data_start + SAMPLE_BYTES
        texts = self.sample(head[:limit], final and len(head) <= limit, numbers + times)
        self._parsing = self.parsing_of(texts[: len(numbers)], texts[len(numbers) :])

    def parsing_of(self, numbers: Sequence[pa.Array], times: Sequence[pa.Array]) -> ParseOptions:
        def joined(texts: Sequence[pa.Array]) -> pa.Array:
            text = pa.chunked_array(texts, pa.string()).combine_chunks()
            return pc.utf8_trim_whitespace(pc.unique(text))

        separator = self._options.csv_decimal_separator or evident_separator(joined(numbers))
        day_first = evident_day_first(joined(times))
        return replace(self._parsing, decimal_separator=separator, day_first=day_first)

    def _parsing_of_few(
        self, head: bytes, final: bool, numbers: Sequence[str], times: Sequence[str]
    ) -> ParseOptions | None:
        """A quick way for a small, well-formed file: its values have shapes that recur."""
        data, options = head[self.data_start :], self._options
        if len(data) > SAMPLE_BYTES or self.newline != b"\n":
            return None
        if not data.endswith(b"\n"):
            data = data + b"\n" if final and data else data[: data.rfind(b"\n") + 1]
        if (columns := self._grammar.columns_of(data)) is None or not _is_utf8(data):
            return None
        nulls = set(map(str.encode, _chosen_null_words(self._options) or ()))

        def values_of(names: Sequence[str]) -> set[bytes]:
            return set().union(*(columns[self._places[name]] for name in names)) - nulls

        separator = options.csv_decimal_separator or _separator_shown_by(values_of(numbers))
        parsing, day_first = self._parsing, _day_first_shown_by(values_of(times))
        if (parsing.decimal_separator, parsing.day_first) == (separator, day_first):
            return parsing
        return replace(parsing, decimal_separator=separator, day_first=day_first)

    def without_null_words(self, text: pa.Array) -> pa.Array:
        words = pa.array(_chosen_null_words(self._options) or _NULL_WORDS)
        return only(text, ~as_mask(pc.is_in(pc.ascii_trim_whitespace(text), words)))

    def _split(
        self, records: pa.Array, columns: Sequence[str], grammar: CsvGrammar | None = None
    ) -> tuple[list[pa.Array], RowErrors, Mask]:
        """The text of these columns, each record's error, and which records are not empty."""
        grammar, options = grammar or self._grammar, self._options
        places = [self._places[name] for name in columns]
        read = partial(_read_fields, records, grammar, places, options)
        present = ~grammar.is_empty(records, options.csv_skip_empty_rows)
        present &= as_mask(records.is_valid())
        is_utf8 = as_mask(utf8_or_null(records).is_valid())
        usable = present & is_utf8
        # Without quotes, Arrow's own check of the field count is enough.
        if grammar.is_plain(records):
            try:
                texts = read(usable)
                return texts, error_where(~is_utf8, NOT_UTF8), present
            except pa.ArrowInvalid:
                pass
        well_formed = grammar.is_well_formed(records)
        malformed = grammar.errors(records, usable & ~well_formed)
        errors = first_error([error_where(~is_utf8, NOT_UTF8), malformed])
        return read(usable & well_formed), errors, present

    def _spans_lines(self, records: pa.Array) -> bool:
        """Whether any record has a line end before its last byte."""
        return count_lines(bytes_of(records)[:-1].data, self.newline) >= max(len(records), 1)

    def _may_be_rows(self, records: pa.Array) -> Mask:
        """Which records may be several rows between two stray quotes, by their values too."""
        lines, owners = self._grammar.as_separate_lines(records)
        if len(lines) and (typed := self._numbers + self._times):
            literal = replace(self._grammar, quoting=Quoting(quote=""))
            texts, errors, _ = self._split(join_bytes(lines, self.newline), typed, literal)
            is_row = np.zeros(len(lines), np.bool_)
            is_no_row = is_row.copy()
            for text, name in zip(texts, typed, strict=True):
                bare = self.without_null_words(pc.ascii_trim(text, '"'))
                column = read_values(bare, self._schema.field(name).type, name, self._parsing)
                is_row |= as_mask(column.values.is_valid())
                is_no_row |= as_mask(bare.is_valid()) & as_mask(column.values.is_null())
            if errors is not None:  # Its other quotes hold delimiters, which hides its values.
                is_row |= as_mask(errors.is_valid())
            owners = np.setdiff1d(owners, owners[is_no_row | ~is_row])
        return np.bincount(owners, minlength=len(records)) > 0


def csv_layout(
    head: bytes,
    final: bool,
    schema: pa.Schema,
    options: DecodingOptions,
    optional: Collection[str] = (),
    check_missing: Callable[[Sequence[str], Sequence[str]], None] | None = None,
) -> CsvLayout | None:
    """The layout of the file that starts with `head`, or None if it has no whole row yet.

    The header is the first row that names the columns, which settles the delimiter too.
    Columns that the file lacks are left out of what is decoded. Unless they are `optional`, that
    is an error, or else for `check_missing` to judge from their names and those in the header.
    """
    required = [name for name in schema.names if name not in optional]
    declared = set(map(fold, required))

    if options.csv_header:
        best = header_row(head, final, required, options)
    else:
        widths = len(declared), len(schema)
        best = best_row(head, final, options, lambda r: min(abs(len(r.fields) - w) for w in widths))
    if best is None:
        return None
    names = set(map(fold, best.names))
    if not options.csv_header:
        rows = first_rows(head, final, best.delimiter, options)
        # A log's directives, such as '#Version: 1.0', may come before its first row.
        best = next((row for row in rows if len(schema) == 1 or not row.is_directive), None)
        if best is None:
            return None
    elif declared - names and not final and len(head) < SAMPLE_BYTES and len(best.fields) == 1:
        return None  # Only a title so far, in a file that is being written.
    elif required and names.isdisjoint(declared):
        refuse_missing_header(head, final, required[0], options)
    elif check_missing:
        check_missing([name for name in required if fold(name) not in names], best.names)
        declared &= names
    if options.csv_header or (optional and len(best.fields) < len(schema)):
        held = declared | names if options.csv_header else declared
        schema = pa.schema([field for field in schema if fold(field.name) in held], schema.metadata)
    layout = CsvLayout(head, best, schema, options)
    if options.csv_header and best.end == head.find(b"\n") + 1:
        layout.header = head[: best.end]
    layout.detect_conventions(head, final)
    return layout


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _read_fields(
    records: pa.Array,
    grammar: CsvGrammar,
    places: Sequence[int],
    options: DecodingOptions,
    usable: Mask,
) -> list[pa.Array]:
    from pyarrow import csv

    rows = np.flatnonzero(usable)
    if not len(rows):
        return [pa.nulls(len(records), pa.string()) for _ in places]
    kept = records if usable.all() else records.take(rows)
    data = pa.py_buffer(bytes_of(grammar.for_arrow(kept)))
    if data[:3].to_pybytes() == codecs.BOM_UTF8:  # Arrow drops one, but this one is data.
        data = pa.py_buffer(codecs.BOM_UTF8 + data.to_pybytes())
    wanted = list(map(str, places))
    included = sorted(set(wanted)) or ["0"]
    names = list(map(str, range(grammar.width)))
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=grammar.delimiter,
            quote_char=grammar.quoting.quote or False,
            escape_char=grammar.quoting.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
            null_values=_chosen_null_words(options) or [""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if table.num_rows != len(rows):
        raise pa.ArrowInvalid("a carriage return was taken for the end of a record")
    texts = [table[name].combine_chunks() for name in wanted]
    return texts if usable.all() else [spread(text, rows, len(records)) for text in texts]


def _chosen_null_words(options: DecodingOptions) -> list[str] | None:
    """The words that the table's options say mean NULL, or None if they do not say."""
    written = options.csv_null_values
    return None if written is None else ["", *map(str.strip, written.split(","))]


# Many small files repeat the same shapes of values, so the answers are cached by shape.
@lru_cache(4096)
def _separator_of_shapes(fields: frozenset[bytes]) -> str | None:
    return evident_separator(_unquoted(fields))


@lru_cache(4096)
def _day_first_of_shapes(fields: frozenset[bytes]) -> bool | None:
    return evident_day_first(_unquoted(fields))


def _unquoted(fields: Collection[bytes]) -> pa.Array:
    text = pa.array(fields, pa.string())
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(text, '(?s)^"(.*)"$', r"\1"))


def _separator_shown_by(fields: Iterable[bytes]) -> str | None:
    """The decimal separator that these numbers show, if they show one."""
    marked = filterfalse(bytes.isdigit, fields)
    return _separator_of_shapes(frozenset(map(partial(_LATER_DIGIT.sub, b"1"), marked)))


def _day_first_shown_by(fields: Iterable[bytes]) -> bool | None:
    """Whether these dates have the day before the month, if they show it."""
    return _day_first_of_shapes(frozenset(filter(_DAY_AND_MONTH.match, fields)))
