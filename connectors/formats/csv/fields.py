"""Splits whole CSV records into the text of their fields, with Arrow's CSV reader."""

import codecs
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.connectors.formats.arrays import Mask, as_mask, bytes_of, spread, utf8_or_null
from tailrace.connectors.formats.csv.grammar import CsvGrammar
from tailrace.connectors.formats.errors import NOT_UTF8, RowErrors, error_where, first_error
from tailrace.connectors.formats.options import DecodingOptions


def split_fields(
    records: pa.Array, grammar: CsvGrammar, places: Sequence[int], options: DecodingOptions
) -> tuple[list[pa.Array], RowErrors, Mask]:
    """The text of the fields at these places, each record's error, and which are not empty."""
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
            null_values=chosen_null_words(options) or [""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if table.num_rows != len(rows):
        raise pa.ArrowInvalid("a carriage return was taken for the end of a record")
    texts = [table[name].combine_chunks() for name in wanted]
    return texts if usable.all() else [spread(text, rows, len(records)) for text in texts]


def chosen_null_words(options: DecodingOptions) -> list[str] | None:
    """The words that the table's options say mean NULL, or None if they do not say."""
    written = options.csv_null_values
    return None if written is None else ["", *map(str.strip, written.split(","))]
