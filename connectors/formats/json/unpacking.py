"""Takes the objects out of JSON texts that hold several: in a row, in an array, or under a key."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, as_mask, concat_text, evaluate, matches, only
from tailrace.connectors.formats.errors import RowErrors, error_where
from tailrace.connectors.formats.values.nested import (
    LONG_NUMBER,
    has_long_number,
    is_json,
    pointer_to,
)
from tailrace.dataflow.kernels.duck import quote_text

_STRING = r'"(?:[^"\\]|\\.)*"'
_JOINT = r"[}\]]\s*[{\[]"
_ARRAY_OF_OBJECTS = r"^\s*\[\s*[{\]]"
_NUMBER_TAG = r"\\u0000#"


class Unpacked(NamedTuple):
    """The values that some texts hold. A text that cannot be taken apart is its own one value."""

    values: pa.Array
    sources: Indices
    """For each value, the number of its text."""
    errors: RowErrors = None


def may_hold_several(texts: pa.Array) -> Mask:
    """A mask of the texts that may be an array of objects, or several values in a row."""
    return matches(texts, f"{_ARRAY_OF_OBJECTS}|{_JOINT}")


def unpack(texts: pa.Array, root: str | None) -> Unpacked:
    """Take the records out of each text. `root` is the dotted path of what holds them, if any."""
    # A control character makes JSON invalid, and would be taken for one of our marks.
    is_markable = ~matches(texts, r"[\x01\x02]")
    is_long = is_markable & has_long_number(texts)
    if is_long.any():  # As strings, they keep all their digits on their way through the parser.
        tagged = _rewrite(only(texts, is_long), LONG_NUMBER, "(.+?)", rf'"{_NUMBER_TAG}\1"')
        texts = pc.coalesce(tagged, texts)
    found = Unpacked(texts, np.arange(len(texts)))
    is_valid = is_json(texts)
    if not is_valid.all():
        joined = only(texts, ~is_valid & is_markable & matches(texts, _JOINT))
        listed = concat_text("[", _rewrite(joined, _JOINT, r"(.)\s*(.)", r"\1,\2"), "]")
        found = _with_items(found, only(listed, is_json(listed)))
    if root is not None:
        found = _under_root(_with_arrays_opened(found, _ARRAY_OF_OBJECTS), root)
    found = _with_arrays_opened(found, _ARRAY_OF_OBJECTS if root is None else r"^\[")
    if not is_long.any():
        return found
    untagged = pc.replace_substring_regex(found.values, f'"{_NUMBER_TAG}({LONG_NUMBER})"', r"\1")
    return found._replace(values=untagged)


def _rewrite(texts: pa.Array, pattern: str, parts: str, replacement: str) -> pa.Array:
    """Where `pattern` matches outside strings, replace it, taken as `parts`."""
    marked = pc.replace_substring_regex(texts, f"({_STRING})|({pattern})", "\\1\x01\\2\x02")
    marked = pc.replace_substring(marked, "\x01\x02", "")
    return pc.replace_substring_regex(marked, rf"\x01{parts}\x02", replacement)


def _with_arrays_opened(found: Unpacked, start: str) -> Unpacked:
    is_array = matches(found.values, start)
    if not is_array.any():
        return found
    arrays = only(found.values, is_array)
    return _with_items(found, only(arrays, is_json(arrays)))


def _with_items(found: Unpacked, arrays: pa.Array) -> Unpacked:
    """Replace each value by the items of its array, unless that is NULL."""
    lists = evaluate("json_extract(value, '$[*]')::VARCHAR[]", arrays)
    counts = np.asarray(pc.list_value_length(lists).fill_null(1))
    owners = np.repeat(np.arange(len(counts)), counts)
    is_item = as_mask(lists.is_valid())[owners]
    values = lists.flatten().fill_null("null")
    if not is_item.all():
        places = np.where(is_item, len(counts) + np.cumsum(is_item) - 1, owners)
        values = pa.concat_arrays([found.values, values]).take(places)
    return Unpacked(values, found.sources[owners], found.errors and found.errors.take(owners))


def _under_root(found: Unpacked, root: str) -> Unpacked:
    is_valid = is_json(found.values)
    sql = f"json_extract(value, {quote_text(pointer_to(*root.split('.')))})::VARCHAR"
    inner = evaluate(sql, only(found.values, is_valid))
    is_missing = is_valid & as_mask(inner.is_null())
    inner = pc.if_else(pc.equal(inner, "null"), "[]", inner)
    errors = error_where(is_missing, f'it has no "{root}", which the option json.root names')
    return Unpacked(pc.coalesce(inner, found.values), found.sources, errors)
