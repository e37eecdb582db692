"""Values that a change leaves out because they stay as they are in the row that it replaces.

A change lists them by their columns' names. A struct's member is named by its path.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, numbers, take

NO_ROW = -1
PATH_SEPARATOR = "\0"


def kept_lists(kept: Mapping[str, Bools], count: int) -> pa.Array:
    """From the rows that keep each column, to the columns that each row keeps."""
    if not kept:
        return pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), pa.array([], pa.string()))
    is_kept = np.array(list(kept.values()), np.bool_).T
    names = pa.array(kept, pa.string()).take(np.nonzero(is_kept)[1])
    return pa.ListArray.from_arrays(np.append(0, is_kept.sum(axis=1).cumsum()), names)


def kept_masks(kept: pa.Array) -> dict[str, Bools]:
    """The reverse of `kept_lists`. A struct comes before its members."""
    names, masks = kept.flatten(), {}
    for name in sorted(pc.unique(names).to_pylist()):
        masks[name] = np.zeros(len(kept), np.bool_)
        masks[name][numbers(pc.list_parent_indices(kept))[as_bools(pc.equal(names, name))]] = True
    return masks


def column_of_path(path: str) -> str:
    return path.partition(PATH_SEPARATOR)[0]


def origins(replaced: Int64s, keeps: Bools) -> Int64s:
    """For each row, the one that gave it its value, through any chain of rows that keep it."""
    keepers = np.flatnonzero(keeps)
    found = np.append(np.arange(len(replaced)), NO_ROW)  # So that none leads to none.
    found[keepers] = replaced[keepers]
    for _ in range(len(replaced).bit_length()):
        if np.array_equal(further := found[found[keepers]], found[keepers]):
            break
        found[keepers] = further
    found[keepers[np.isin(found[keepers], keepers)]] = NO_ROW  # A circle gives no value.
    return found[:-1]


def completed(
    columns: Sequence[pa.Array], names: Sequence[str], kept: Mapping[str, Bools], replaced: Int64s
) -> tuple[list[pa.Array], dict[str, Bools]]:
    """The rows with the values that they keep, and by path the rows that found none to keep.

    `names` are those of the first columns, and `replaced` has the row that each one replaces.
    """
    whole, orphans = list(columns), {}
    for path, keeps in kept.items():
        name, *members = path.split(PATH_SEPARATOR)
        if name in names:
            found, place = origins(replaced, keeps), list(names).index(name)
            orphans[path] = found == NO_ROW
            rows = np.where(orphans[path], np.arange(len(found)), found)
            whole[place] = _taken(whole[place], members, rows)
    return whole, orphans


def value_at(column: pa.Array, path: str) -> pa.Array:
    members = path.split(PATH_SEPARATOR)[1:]
    return pc.struct_field(column, members) if members else column


def _taken(column: pa.Array, members: Sequence[str], rows: Int64s) -> pa.Array:
    if not members:
        return take(column, rows)
    parts = [
        _taken(part, members[1:], rows) if field.name == members[0] else part
        for field, part in zip(column.type, column.flatten(), strict=True)
    ]
    return pa.StructArray.from_arrays(parts, fields=list(column.type), mask=column.is_null())
