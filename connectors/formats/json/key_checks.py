"""Checks the keys of JSON objects against a table, so that no data is lost as silent NULLs."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    bytes_of,
    concat_text,
    evaluate,
    matches,
    only,
)
from tailrace.connectors.formats.errors import (
    Column,
    FormatError,
    RowErrors,
    error_where,
    errors_of_parents,
    first_error,
)
from tailrace.connectors.formats.sampling import (
    UNSEEN_ADVICE,
    USED_WHOLE,
    has_mark,
    is_settled,
    wants_every_column,
)
from tailrace.connectors.formats.values import warn_once
from tailrace.connectors.formats.values.nested import pointer_to
from tailrace.dataflow.kernels.duck import quote_text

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
_SCAN_BYTES = 128 << 10  # Small enough to stay in the cache.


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
        """Errors for the objects that wrap a row.

        `objects` are valid JSON or NULL, and `columns` were read from them.
        """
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


class UnseenKeys:
    """Finds the keys that an inferred table's sample lacked, where a query would show them."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._has_warned = False

    def errors(
        self, objects: pa.Array, names: Sequence[str], columns: Sequence[Column]
    ) -> RowErrors:
        """Errors for the objects with such a key.

        `objects` are valid JSON or NULL, and the named `columns` were read from them.
        """
        schema = self._schema
        is_star = not self._has_warned and wants_every_column(schema, names)
        whole = [field for field in map(schema.field, names) if has_mark(field, USED_WHOLE)]
        if not (is_star or whole):
            return None
        if _has_at_most(objects, _member_count(column.values for column in columns)):
            return None
        if is_star and (errors := _unseen(objects, pa.struct(schema), "")) is not None:
            if not is_settled(schema):
                return errors
            self._has_warned = True
            warn_once(f"Left out: {errors.drop_null()[0]}.")
        return first_error(_unseen(_member(objects, f.name), f.type, f"{f.name}.") for f in whole)


def _has_at_most(objects: pa.Array, count: int) -> bool:
    """Whether their colons show that no more members than this, at any depth, are not null.

    That spares parsing nearly every batch a second time.
    """
    data = bytes_of(objects)
    pieces = (data[start : start + _SCAN_BYTES + 1] for start in range(0, len(data), _SCAN_BYTES))
    if sum(np.count_nonzero(_ends_key(piece)) for piece in pieces) <= count:
        return True
    values = np.flatnonzero(_ends_key(data)) + 2
    values += data.take(values, mode="clip") == ord(" ")
    return bool(np.count_nonzero(data.take(values, mode="clip") != ord("n")) <= count)


def _ends_key(data: npt.NDArray[np.uint8]) -> Mask:
    """Where a quote or a space comes before a colon."""
    found: Mask = (data[1:] == ord(":")) & (data[:-1] <= ord('"'))
    return found


def _member_count(members: Iterable[pa.Array]) -> int:
    return sum(len(values) - values.null_count + _inner_count(values) for values in members)


def _inner_count(values: pa.Array) -> int:
    if pa.types.is_struct(values.type):
        return _member_count(values.flatten())
    if pa.types.is_map(values.type):
        return _member_count([values.cast(pa.list_(values.type.field(0))).flatten().field(1)])
    return _inner_count(values.flatten()) if pa.types.is_list(values.type) else 0


def _member(objects: pa.Array, name: str) -> pa.Array:
    return evaluate(f"json_extract(value, {quote_text(pointer_to(name))})::VARCHAR", objects)


def _holds_struct(kind: pa.DataType) -> bool:
    if pa.types.is_map(kind):
        return _holds_struct(kind.item_type)
    return _holds_struct(kind.value_type) if pa.types.is_list(kind) else pa.types.is_struct(kind)


def _unseen(texts: pa.Array, kind: pa.DataType, prefix: str) -> RowErrors:
    if not _holds_struct(kind):
        return None
    if not pa.types.is_struct(kind):
        is_list = pa.types.is_list(kind)
        lists = evaluate(f"json_extract(value, '{'$[*]' if is_list else '$.*'}')::VARCHAR[]", texts)
        errors = _unseen(lists.flatten(), kind.value_type if is_list else kind.item_type, prefix)
        return errors_of_parents(errors, np.asarray(pc.list_parent_indices(lists)), len(texts))
    key_lists = evaluate("json_keys(value)", texts)
    keys, found = key_lists.flatten(), None
    known = pc.utf8_lower(pa.array(kind.names, pa.string()))
    if (is_new := ~as_mask(pc.is_in(pc.utf8_lower(keys), known))).any():
        types = evaluate("json_type(value, '$.*')", texts).flatten()
        if (is_new := is_new & as_mask(pc.not_equal(types, "NULL"))).any():
            shown = pc.utf8_slice_codeunits(only(keys, is_new), 0, 80)
            reasons = concat_text(f'the key "{prefix}', shown, f'" {UNSEEN_ADVICE}')
            parents = np.asarray(pc.list_parent_indices(key_lists))
            found = errors_of_parents(reasons, parents, len(texts))
    inner = (field for field in kind if _holds_struct(field.type))
    return first_error(
        [found, *(_unseen(_member(texts, f.name), f.type, f"{prefix}{f.name}.") for f in inner)]
    )
