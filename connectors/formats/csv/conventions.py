"""Tells from a small CSV file's fields how it writes numbers and dates.

Many small files repeat the same shapes of values, so the answers are cached by shape.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from itertools import filterfalse

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.values.numbers import evident_separator
from tailrace.connectors.formats.values.times import evident_day_first

_LATER_DIGIT = re.compile(rb"(?<=[0-9])[0-9]|[1-9]")
_DAY_AND_MONTH = re.compile(rb"[^0-9]*[0-9][0-9]?[-/.]")


@lru_cache(4096)
def _separator_shown_by(fields: frozenset[bytes]) -> str | None:
    return evident_separator(_unquoted(fields))


@lru_cache(4096)
def _order_shown_by(fields: frozenset[bytes]) -> bool | None:
    return evident_day_first(_unquoted(fields))


def _unquoted(fields: Collection[bytes]) -> pa.Array:
    text = pa.array(fields, pa.string())
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(text, '(?s)^"(.*)"$', r"\1"))


def separator_shown_by(fields: Iterable[bytes]) -> str | None:
    """The decimal separator that these numbers show, if they show one."""
    marked = filterfalse(bytes.isdigit, fields)
    return _separator_shown_by(frozenset(map(partial(_LATER_DIGIT.sub, b"1"), marked)))


def day_first_shown_by(fields: Iterable[bytes]) -> bool | None:
    """Whether these dates have the day before the month, if they show it."""
    return _order_shown_by(frozenset(filter(_DAY_AND_MONTH.match, fields)))
