"""Finds where CSV records begin and end, and which are well formed.

Arrow's reader splits the fields. It cannot say at which byte a record ends, which a position needs,
and it lets one unclosed quote swallow the rest of the file.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    bytes_of,
    concat_text,
    cut,
    matches,
    only,
)
from tailrace.connectors.formats.errors import RowErrors, error_where, first_error
from tailrace.connectors.formats.layout import SAMPLE_BYTES, ReadBytes, line_ends
from tailrace.connectors.formats.options import FieldOptions

_NOTHING = r"[^\s\S]"


@dataclass(frozen=True)
class Quoting:
    """How one table's CSV sets text apart. An empty character is not in use."""

    quote: str = '"'
    escape: str = ""
    """Takes the meaning from a quote, a delimiter or itself. Before anything else it is text."""
    comment: str = ""
    """Starts a line that is no record."""

    @classmethod
    def of(cls, options: FieldOptions) -> "Quoting":
        quote = '"' if options.csv_quote is None else options.csv_quote
        quote = "" if options.csv_disable_quote else quote
        escape = "" if options.csv_escape == quote else options.csv_escape
        return cls(quote, escape, options.csv_comment or "#" * options.csv_allow_comments)


def pattern_of(character: str) -> str:
    """A regular expression for this character, which matches nothing if there is none."""
    return members_of(character) or _NOTHING


def members_of(characters: str) -> str:
    """Escape characters for use between the brackets of a regular expression's class."""
    return "".join(rf"\x{ord(character):02x}" for character in characters)


_END = r"\r?\n?$"
FEW_BYTES = 4096


@dataclass(frozen=True)
class CsvGrammar:
    """The syntax of one CSV file's records, as regular expressions over whole arrays.

    A quote that opens a field carries its record over line ends, if that gives a well-formed record
    within the size limit. Otherwise its line is a bad record on its own.
    """

    delimiter: str
    is_padded: bool
    """Whether spaces after a delimiter are a part of it."""
    newline: bytes
    width: int
    max_record_size: int
    quoting: Quoting

    def record_ends(self, data: bytes, final: bool) -> Indices:
        ends = line_ends(data, self.newline, final)
        if not self._has_quote(data):
            return ends
        if (columns := self.columns_of(data)) and len(columns[0]) == len(ends):
            return ends  # Each line is a whole record.
        bounds = np.append(0, ends)
        lines = cut(data, bounds)
        firsts = np.flatnonzero(self._opens_quote(lines))
        if not len(firsts):
            return ends
        stops = np.append(np.flatnonzero(~self._stays_in_quote(lines)), len(lines))
        lasts = stops[np.searchsorted(stops, firsts, side="right")]
        undecided = lasts == len(lines)
        starts, finishes = bounds[firsts], np.append(ends, len(data))[lasts]
        spans = finishes - starts <= self.max_record_size
        checked = spans & ~undecided
        spans[checked] = self._whole_records(lines, firsts[checked], lasts[checked])
        if final:
            spans &= ~undecided
        firsts, lasts = _without_overlaps(firsts[spans], lasts[spans])
        record_ends: Indices = ends[~_covered(firsts, lasts, len(lines))]
        return record_ends

    def resume_point(self, read: ReadBytes, offset: int, data_start: int) -> int:
        """Look back for a line end that no quoted field can span."""
        reach = SAMPLE_BYTES
        while True:
            start = max(offset - reach, data_start)
            data = read(start, offset - start)
            is_out_of_reach = reach > self.max_record_size
            could_be_open = self._has_quote(data)
            if could_be_open:
                # The first line may be a part of one, so it proves nothing.
                ends = line_ends(data, self.newline, False)
                lines = cut(data, ends if len(ends) else np.zeros(1, np.int64))
                opens = self._opens_quote(lines)
                if len(certain := np.flatnonzero(~opens & ~self._stays_in_quote(lines))):
                    return start + int(ends[certain[-1] + 1]) - 1
                could_be_open = bool(opens.any()) or start == data_start
            if not could_be_open and (start == data_start or is_out_of_reach):
                if (last_end := data.rfind(self.newline)) >= 0:
                    return start + last_end
                if start > data_start:  # Inside a line that is too long to be a record.
                    return offset - 1
            if start == data_start:
                return data_start - 1
            just_enough = self.max_record_size + 1
            reach = min(reach * 16, just_enough) if reach < just_enough else reach * 4

    def columns_of(self, data: bytes) -> list[tuple[bytes, ...]] | None:
        """The fields of each column as written, in less time than Arrow takes to start.

        None unless the records are few, are all well formed, and end in line feeds.
        """
        if len(data) > min(FEW_BYTES, self.max_record_size) or self.newline != b"\n":
            return None
        if self.quoting.comment or self.quoting.escape:
            return None
        found = _record_pattern(self._delimiter, self._field, self.width).findall(data)
        if not found:
            return None if data else [()] * self.width
        records, *columns = zip(*found, strict=True)
        return columns if sum(map(len, records)) == len(data) else None

    def is_empty(self, records: pa.Array, skip_empty_rows: bool) -> Mask:
        """Which records are blank, or are comments."""
        if skip_empty_rows:
            blank = rf"[ \t]|{self._delimiter}|{self._quote * 2}{self._delimiter}"
            is_blank = matches(records, f"^(?:{blank})*{_END}")
        else:
            is_blank = matches(records, f"^{_END}") & (self.width > 1)
        return is_blank | self._is_comment(records) if self.quoting.comment else is_blank

    def is_plain(self, records: pa.Array) -> bool:
        """Whether every delimiter in these records ends a field."""
        data, marks = bytes_of(records), self.quoting.quote + self.quoting.escape
        return not any((data == ord(mark)).any() for mark in marks)

    def as_separate_lines(self, records: pa.Array) -> tuple[pa.Array, Indices]:
        """The lines of those records that would also be whole records if each stood alone.

        Their quotes may be stray ones. With each line comes the number of its record.
        """
        spans = as_mask(pc.greater(pc.count_substring(records, self.newline), 1))
        if len(records) and not pc.all(pc.ends_with(records, self.newline)).as_py():
            spans = spans | matches(records, rf"{members_of(self.newline.decode())}.")
        lists = pc.split_pattern(only(records, spans & (self.width > 1)), self.newline)
        lines, owners = lists.flatten(), np.asarray(pc.list_parent_indices(lists), np.int64)
        is_filled = ~matches(lines, r"^\s*$")
        lines, owners = lines.filter(is_filled), owners[is_filled]
        if len(lines):
            loose = rf"(?:{self._quoted}|[^{self._mark}]*)"
            fits = matches(lines, f"^{self._mark.join([loose] * self.width)}{_END}")
            is_kept = ~np.isin(owners, owners[~fits])
            lines, owners = lines.filter(is_kept), owners[is_kept]
        return lines, owners

    def is_well_formed(self, records: pa.Array) -> Mask:
        # Written out, since a counted repetition is limited to 1,000.
        return matches(records, f"^{self._delimiter.join([self._field] * self.width)}{_END}")

    def errors(self, records: pa.Array, malformed: Mask) -> RowErrors:
        if not malformed.any():
            return None
        records = only(records, malformed)
        fields = f"^{self._field}(?:{self._delimiter}{self._field})*{_END}"
        counts = pa.array(self._delimiters_outside_quotes(records) + 1).cast(pa.string())
        miscounted = concat_text(f"expected {self.width} fields, but found ", counts)
        reasons = first_error(
            [
                only(miscounted, matches(records, fields)),
                error_where(self._opens_quote(records), "a quote is opened and never closed"),
                error_where(malformed, "a field has a stray quote or carriage return"),
            ]
        )
        advice = first_error(
            error_where(matches(records, pattern), words) for pattern, words in self._advice()
        )
        return reasons if advice is None else concat_text(reasons, advice.fill_null(""))

    def for_arrow(self, records: pa.Array) -> pa.Array:
        """The records without padding, and with each escape that is only text doubled."""
        if escape := members_of(self.quoting.escape):
            pair = f"({escape}[{escape}{self._mark}{members_of(self.quoting.quote)}])|({escape})"
            records = pc.replace_substring_regex(records, pair, r"\1\2\2")
        if not self.is_padded:
            return records
        field_start = f"(^|{self._mark}) *({self._quoted})|({self._mark}) +"
        return pc.replace_substring_regex(records, field_start, r"\1\2\3")

    def _advice(self) -> Iterator[tuple[str, str]]:
        """What a malformed record may show, and the option that would then fix it."""
        if not self.quoting.comment:
            yield "^#", "; if it is a comment, set 'csv.comment' = '#'"
        if not self.quoting.escape:
            yield (
                rf"\\(?:{self._quote}|{self._mark})",
                "; if a backslash escapes, set 'csv.escape' = '\\'",
            )
        if self.quoting.quote == '"':
            yield f"(?:^|{self._delimiter})'", "; if ' quotes fields, set 'csv.quote' = ''''"
        text_after = rf"{self._quote}[^{members_of(self.delimiter + self.quoting.quote)}\r\n]"
        stray = f"(?:^|{self._delimiter}){self._quote}{self._inside}(?:$|{text_after})"
        yield stray, "; if quotes are only text, set 'csv.quote' = ''"

    def _has_quote(self, data: bytes) -> bool:
        return bool(self.quoting.quote) and self.quoting.quote.encode() in data

    def _is_comment(self, lines: pa.Array) -> Mask:
        return as_mask(pc.starts_with(lines, self.quoting.comment))

    @cached_property
    def _mark(self) -> str:
        return members_of(self.delimiter)

    @cached_property
    def _quote(self) -> str:
        return pattern_of(self.quoting.quote)

    @cached_property
    def _delimiter(self) -> str:
        return f"{self._mark} *" if self.is_padded else self._mark

    @cached_property
    def _inside(self) -> str:
        """The text between a field's quotes."""
        quote, escape = self.quoting.quote, self.quoting.escape
        escaped = rf"|{members_of(escape)}[\s\S]" if escape else ""
        return f"(?:[^{members_of(quote + escape)}]|{self._quote * 2}{escaped})*" if quote else ""

    @cached_property
    def _quoted(self) -> str:
        return f"{self._quote}{self._inside}{self._quote}"

    @cached_property
    def _field(self) -> str:
        escape = members_of(self.quoting.escape)
        ends = rf"{self._mark}{escape}\r\n"
        first = f"[^{members_of(self.quoting.quote + ' ' * self.is_padded)}{ends}]"
        other = f"[^{ends}]"
        if escape:
            first, other = (rf"(?:{each}|{escape}[^\r\n])" for each in (first, other))
        return f"(?:{self._quoted}|{first}{other}*|)"

    @cached_property
    def _ends_in_quote(self) -> str:
        return f"(?:{self._field}{self._delimiter})*{self._quote}{self._inside}$"

    def _opens_quote(self, lines: pa.Array) -> Mask:
        opens = matches(lines, f"^{self._ends_in_quote}")
        return opens & ~self._is_comment(lines) if self.quoting.comment else opens

    def _stays_in_quote(self, lines: pa.Array) -> Mask:
        reopens = f"{self._quote}{self._delimiter}{self._ends_in_quote}"
        return matches(lines, f"^{self._inside}(?:$|{reopens})")

    def _whole_records(self, lines: pa.Array, firsts: Indices, lasts: Indices) -> Mask:
        """Whether each run of lines is one well-formed record, judged without joining them."""
        closing = f"^{self._inside}{self._quote}(?:{self._delimiter}{self._field})*{_END}"
        opened = self._delimiters_outside_quotes(lines.take(firsts))
        continuing = only(lines, _covered(firsts + 1, lasts + 1, len(lines)))
        reopened = pc.binary_replace_slice(continuing, 0, 0, self.quoting.quote.encode())
        running = np.cumsum(self._delimiters_outside_quotes(reopened))
        delimiters = opened + running[lasts] - running[firsts]
        whole: Mask = matches(lines.take(lasts), closing) & (delimiters == self.width - 1)
        return whole

    def _delimiters_outside_quotes(self, records: pa.Array) -> Indices:
        if escape := members_of(self.quoting.escape):
            records = pc.replace_substring_regex(records, rf"{escape}[\s\S]", "_")
        quoted = f"(^|{self._delimiter}){self._quote}{self._inside}(?:{self._quote}|$)"
        unquoted = pc.replace_substring_regex(records, quoted, r"\1")
        return np.asarray(pc.count_substring(unquoted, self.delimiter).fill_null(0), np.int64)


@lru_cache(64)
def _record_pattern(delimiter: str, field: str, width: int) -> re.Pattern[bytes]:
    fields = delimiter.join([f"({field})"] * width)
    return re.compile(rf"(?m)^({fields}\r?\n)".encode())


def _covered(starts: Indices, stops: Indices, length: int) -> Mask:
    steps = np.bincount(starts, minlength=length + 1) - np.bincount(stops, minlength=length + 1)
    return np.cumsum(steps[:length]) > 0


def _without_overlaps(firsts: Indices, lasts: Indices) -> tuple[Indices, Indices]:
    """The first span, then the first that starts after it, and so on, by doubling the stride."""
    count = len(firsts)
    following = np.append(np.searchsorted(firsts, lasts, side="right"), count)
    chosen = np.zeros(1, np.int64)
    while chosen[-1] < count:
        chosen = np.append(chosen, following[chosen])
        following = following[following]
    chosen = chosen[chosen < count]
    return firsts[chosen], lasts[chosen]
