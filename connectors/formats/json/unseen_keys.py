"""Finds the keys that an inferred table lacks, where a query would show them if it had them."""

from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import Mask, as_mask, bytes_of, concat_text, evaluate, only
from tailrace.connectors.formats.errors import Column, RowErrors, errors_of_parents, first_error
from tailrace.connectors.formats.sampling import (
    UNSEEN_ADVICE,
    USED_WHOLE,
    has_mark,
    is_settled,
    wants_every_column,
)
from tailrace.connectors.formats.values.columns import warn_once
from tailrace.connectors.formats.values.nested import pointer_to
from tailrace.dataflow.kernels.duck import quote_text

_SCAN_BYTES = 128 << 10  # Small enough to stay in the cache.


class UnseenKeys:
    """Checks the objects of one table for keys that its sample did not have."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._has_warned = False

    def errors(
        self, objects: pa.Array, names: Sequence[str], columns: Sequence[Column]
    ) -> RowErrors:
        """`objects` are valid JSON or NULL, and the named `columns` were read from them."""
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
