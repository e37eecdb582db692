"""Finds the header of a CSV file, and with it the delimiter, among the file's first rows."""

import io
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from tailrace.connectors.formats.csv.grammar import Quoting
from tailrace.connectors.formats.errors import FormatError
from tailrace.connectors.formats.layout import FILE_NOT_UTF8, bom_length, newline_of
from tailrace.connectors.formats.options import DecodingOptions
from tailrace.connectors.formats.values import fold, locate

DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 50


@dataclass(frozen=True)
class Row:
    """One of the first rows of a file, if it is read with this delimiter."""

    delimiter: str
    fields: list[str]
    start: int
    end: int

    @cached_property
    def names(self) -> list[str]:
        return [field.strip() or f"column{place}" for place, field in enumerate(self.fields)]

    @property
    def is_directive(self) -> bool:
        return len(self.fields) == 1 and self.fields[0].startswith("#")


def header_row(
    head: bytes, final: bool, columns: Collection[str], options: DecodingOptions
) -> Row | None:
    """The first row, with any delimiter, that names the most of these columns."""
    wanted = set(map(fold, columns))
    return best_row(head, final, options, lambda row: len(wanted - set(map(fold, row.names))))


def best_row(
    head: bytes, final: bool, options: DecodingOptions, distance: Callable[[Row], int]
) -> Row | None:
    """The earliest of the file's first rows, under any delimiter, with the least `distance`."""
    best, least = None, (math.inf, 0)
    for delimiter in options.csv_delimiter or DELIMITERS:
        for row in first_rows(head, final, delimiter, options):
            if (rank := (distance(row), row.start)) < least:
                best, least = row, rank
            if not rank[0]:
                break
        if least == (0, 0):
            break
    return best


def first_rows(head: bytes, final: bool, delimiter: str, options: DecodingOptions) -> Iterator[Row]:
    """The first whole rows that are neither empty nor comments."""
    import csv

    newline, quoting = newline_of(head), Quoting.of(options)
    if delimiter in (quoting.quote, quoting.escape, quoting.comment):
        return
    start = end = bom_length(head)

    def lines() -> Iterator[str]:
        nonlocal start, end
        for line in io.BytesIO(head[end:].replace(newline, b"\n")):
            if quoting.comment and start == end and line.startswith(quoting.comment.encode()):
                start = end = end + len(line)
            elif final or line.endswith(b"\n"):
                end += len(line)
                yield line.decode(errors="replace")

    def rows() -> Iterator[Row]:
        nonlocal start
        reader = csv.reader(
            lines(),
            delimiter=delimiter,
            quotechar=quoting.quote or None,
            escapechar=quoting.escape or None,
            quoting=csv.QUOTE_MINIMAL if quoting.quote else csv.QUOTE_NONE,
            skipinitialspace=delimiter != " ",
        )
        for fields in reader:
            if any(map(str.strip, fields)):
                yield Row(delimiter, fields, start, end)
            start = end

    try:
        yield from islice(rows(), _ROWS_SEARCHED_FOR_HEADER)
    except csv.Error:  # No header is this malformed, so the search is over.
        return


def refuse_missing_header(head: bytes, final: bool, name: str, options: DecodingOptions) -> None:
    """Raise the FormatError for a file in which no row names the column `name`."""
    delimiters = options.csv_delimiter or DELIMITERS
    firsts = [
        row for each in delimiters for row in islice(first_rows(head, final, each, options), 1)
    ]
    names = max(firsts, key=lambda row: len(row.fields)).names
    if "\ufffd" in "".join(names):
        raise FormatError(f"its header is {FILE_NOT_UTF8}")
    try:
        locate(name, names)
    except FormatError as error:
        raise FormatError(
            f"{error} If it has no header, set 'csv.header' = 'false'; "
            "for an unusual delimiter, set 'csv.delimiter'"
        ) from None
