"""Finds JSON objects that are no rows of the table at all, and would give nothing but NULLs."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import Mask, as_mask, concat_text, evaluate, matches, only
from tailrace.connectors.formats.errors import (
    Column,
    FormatError,
    RowErrors,
    error_where,
    first_error,
)

_ENVELOPE_KEYS = {"schema", "payload", "op", "before", "after", "source", "transaction"}
_ENVELOPE_KEYS |= {"ts_ms", "ts_us", "ts_ns"}
_KEYS_SHOWN, _KEYS_SOUGHT = 10, 32
_TYPES_SQL = "json_type(value, ['$.op', '$.before', '$.after', '$.payload.op', '$.payload.before', \
'$.payload.after', '$.schema.type', '$.payload'])"
_DEBEZIUM = "it is a Debezium change event; set format = 'debezium_json'"
_CONNECT = "it is in Kafka Connect's schema and payload wrapper; set 'json.root' = 'payload'"
_IF_RARE = "If the columns are only rare, set allow_missing_columns = 'true'"
_WRAPPER = (
    "it has the table's columns only in an inner object; set 'json.root' to the key that holds the "
    f"records. {_IF_RARE}"
)


class MismatchCheck:
    """Refuses an object that has none of the table's columns, but wraps a row that has them.

    Any other is a row of NULLs, as in a stream of mixed events. Each object is judged by itself, so
    that the answer is the same in any task and after any restart.
    """

    def __init__(self, keys: Sequence[str], *, allows_missing: bool) -> None:
        self._keys = pc.utf8_lower(pa.array(keys, pa.string()))
        own = [key for key in self._keys.to_pylist() if key not in _ENVELOPE_KEYS]
        self._own_keys = pa.array(own, pa.string())
        self._allows_missing = allows_missing or not keys
        # Most objects are seen to have a key of their own, which spares parsing them again.
        self._is_row = rf"^\s*\{{{_members_pattern(3)}{_key_pattern((own or keys)[:_KEYS_SOUGHT])}"

    def errors(
        self, objects: pa.Array, fields: Sequence[pa.Field], columns: Sequence[Column]
    ) -> RowErrors:
        """`objects` are valid JSON or NULL, and `columns` were read from them."""
        filled = [
            column.values
            for field, column in zip(fields, columns, strict=True)
            if field.name.lower() not in _ENVELOPE_KEYS
        ]
        if not len(self._keys) or any(not values.null_count for values in filled):
            return None
        is_empty = np.logical_and.reduce(
            [as_mask(objects.is_valid()), *(as_mask(values.is_null()) for values in filled)]
        )
        if (objects := self._suspects(only(objects, is_empty))) is None:
            return None
        objects = only(objects, matches(objects, r"\{[^{]*\{"))
        if objects.null_count == len(objects):
            return None
        return first_error([self._envelopes(objects), self._wrappers(objects)])

    def without_any_column(self, objects: pa.Array) -> RowErrors:
        """Errors for the objects with none of the columns, where each should be a whole row."""
        if self._allows_missing or (objects := self._suspects(objects)) is None:
            return None
        keys = _keys_of(objects)
        has_no_column = as_mask(pc.greater(pc.list_value_length(keys), 0))
        has_no_column = has_no_column & ~_has_any(keys, self._keys)
        if not has_no_column.any():
            return None
        shown = pc.binary_join(pc.list_slice(only(keys, has_no_column), 0, _KEYS_SHOWN), ", ")
        return concat_text(
            "it has none of the table's columns; its keys are: ",
            pc.utf8_slice_codeunits(shown, 0, 400),
            f". Name the columns after them. {_IF_RARE}",
        )

    def check_sample(self, samples: Iterable[pa.Array]) -> None:
        """Raise if these objects have keys, and none is that of a column."""
        found: dict[str, None] = {}
        for objects in () if self._allows_missing else samples:
            if _has_any(keys := _keys_of(objects), self._keys).any():
                return
            found |= dict.fromkeys(pc.unique(keys.flatten())[:_KEYS_SHOWN].to_pylist())
            # An envelope is a bad row, with a better message.
            if (errors := self._envelopes(objects)) is not None and errors.null_count < len(errors):
                return
        if found:
            shown = ", ".join(key[:80] for key in list(found)[:_KEYS_SHOWN])
            raise FormatError(
                f"no sampled record has any of the table's columns; their keys are: {shown}. Name "
                "the columns after them, or set 'json.root' to the key that holds the records. "
                f"{_IF_RARE}"
            )

    def _suspects(self, objects: pa.Array) -> pa.Array | None:
        objects = only(objects, ~matches(objects, self._is_row))
        return None if objects.null_count == len(objects) else objects

    def _wrappers(self, objects: pa.Array) -> RowErrors:
        if self._allows_missing:
            return None
        objects = only(objects, ~_has_any(_keys_of(objects), self._keys))
        if objects.null_count == len(objects):
            return None
        sought = self._keys[:_KEYS_SOUGHT].to_pylist()
        inside = np.sum([matches(objects, _key_pattern([key])) for key in sought], axis=0)
        return error_where(2 * inside > len(sought), _WRAPPER)

    def _envelopes(self, objects: pa.Array) -> RowErrors:
        if not len(self._own_keys):  # The table is made for envelopes.
            return None
        is_suspect = matches(objects, r'"(?:payload|before|after)"')
        if not is_suspect.any():
            return None
        keys = _keys_of(only(objects, is_suspect))
        objects = only(objects, as_mask(keys.is_valid()) & ~_has_any(keys, self._own_keys))
        kinds = evaluate(_TYPES_SQL, objects)

        def has(place: int, kind: str) -> Mask:
            return as_mask(pc.equal(pc.list_element(kinds, place), kind))

        def is_event(op: int) -> Mask:
            return has(op, "VARCHAR") & (has(op + 1, "OBJECT") | has(op + 2, "OBJECT"))

        is_wrapped = has(6, "VARCHAR") & has(7, "OBJECT")
        return first_error(
            [error_where(is_event(0) | is_event(3), _DEBEZIUM), error_where(is_wrapped, _CONNECT)]
        )


def _members_pattern(depth: int) -> str:
    """Matches JSON that closes each object that it opens, to this depth."""
    inner = rf"|\{{{_members_pattern(depth - 1)}\}}" if depth else ""
    return rf'(?:[^{{}}"]|"(?:[^"\\]|\\.)*"{inner})*'


def _key_pattern(keys: Sequence[str]) -> str:
    return rf'"(?i:{"|".join(map(re.escape, keys))})"\s*:'


def _keys_of(objects: pa.Array) -> pa.Array:
    return evaluate("json_keys(try_cast(value AS JSON))", objects)


def _has_any(key_lists: pa.Array, wanted: pa.Array) -> Mask:
    is_wanted = as_mask(pc.is_in(pc.utf8_lower(key_lists.flatten()), wanted))
    owners = np.asarray(pc.list_parent_indices(key_lists))[is_wanted]
    return np.bincount(owners, minlength=len(key_lists)) > 0
