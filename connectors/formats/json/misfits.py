"""Finds JSON objects that are no rows of the table at all, and would give nothing but NULLs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.values.arrays import Mask, as_mask, evaluate, matches, only
from tailrace.connectors.formats.values.faults import (
    Column,
    Faults,
    fault_where,
    first_fault,
)

_ENVELOPE_KEYS = {"schema", "payload", "op", "before", "after", "source", "transaction"}
_ENVELOPE_KEYS |= {"ts_ms", "ts_us", "ts_ns"}
_KEYS_SHOWN = 10
_TYPES_SQL = "json_type(value, ['$.op', '$.before', '$.after', '$.payload.op', '$.payload.before', \
'$.payload.after', '$.schema.type', '$.payload'])"
_DEBEZIUM = "it is a Debezium change event; set format = 'debezium_json'"
_CONNECT = "it is in Kafka Connect's schema and payload wrapper; set 'json.root' = 'payload'"


class MisfitCheck:
    """Refuses envelopes, and all objects until one has had a key of the table's.

    After that, an object with none of those keys is a row of NULLs, as in a stream of mixed events.
    """

    def __init__(self, keys: Sequence[str], *, allows_missing: bool) -> None:
        self._keys = pc.utf8_lower(pa.array(keys, pa.string()))
        self._own_keys = pa.array(set(self._keys.to_pylist()) - _ENVELOPE_KEYS, pa.string())
        self._has_matched = allows_missing or not keys

    def faults(
        self, objects: pa.Array, fields: Sequence[pa.Field], columns: Sequence[Column]
    ) -> Faults:
        """`objects` are valid JSON or NULL, and `columns` were read from them."""
        filled = [
            column.values
            for field, column in zip(fields, columns, strict=True)
            if field.name.lower() not in _ENVELOPE_KEYS
        ]
        if any(values.null_count < len(values) for values in filled):
            self._has_matched = True
        if any(not values.null_count for values in filled) or (self._has_matched and not fields):
            return None
        is_empty = np.logical_and.reduce(
            [as_mask(objects.is_valid()), *(as_mask(values.is_null()) for values in filled)]
        )
        objects = only(objects, is_empty)
        return first_fault([self._envelopes(objects), self.strangers(objects)])

    def _envelopes(self, objects: pa.Array) -> Faults:
        if not len(self._own_keys):  # The table is made for envelopes.
            return None
        is_suspect = matches(objects, r'"(?:payload|before|after)"')
        if not is_suspect.any():
            return None
        objects = only(objects, is_suspect)
        objects = only(objects, ~_has_any(evaluate("json_keys(value)", objects), self._own_keys))
        kinds = evaluate(_TYPES_SQL, objects)

        def has(place: int, kind: str) -> Mask:
            return as_mask(pc.equal(pc.list_element(kinds, place), kind))

        def is_event(op: int) -> Mask:
            return has(op, "VARCHAR") & (has(op + 1, "OBJECT") | has(op + 2, "OBJECT"))

        is_wrapped = has(6, "VARCHAR") & has(7, "OBJECT")
        return first_fault(
            [fault_where(is_event(0) | is_event(3), _DEBEZIUM), fault_where(is_wrapped, _CONNECT)]
        )

    def strangers(self, objects: pa.Array) -> Faults:
        """Faults for all these objects, if neither they nor any before have a column's key."""
        if self._has_matched:
            return None
        keys = evaluate("json_keys(try_cast(value AS JSON))", objects)
        if _has_any(keys, self._keys).any():
            self._has_matched = True
            return None
        found = ", ".join(key[:80] for key in pc.unique(keys.flatten())[:_KEYS_SHOWN].to_pylist())
        return fault_where(
            as_mask(pc.greater(pc.list_value_length(keys), 0)),
            f"no record so far has any of the table's columns; their keys are: {found}. Name the "
            "columns after them, or set 'json.root' to the key that holds the records. If the "
            "columns are only rare, set allow_missing_columns = 'true'",
        )


def _has_any(key_lists: pa.Array, wanted: pa.Array) -> Mask:
    is_wanted = as_mask(pc.is_in(pc.utf8_lower(key_lists.flatten()), wanted))
    owners = np.asarray(pc.list_parent_indices(key_lists))[is_wanted]
    return np.bincount(owners, minlength=len(key_lists)) > 0
