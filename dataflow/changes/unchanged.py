"""Unchanged values, which a change leaves out and so "keeps" from the row that it replaces.

PostgreSQL omits long (TOAST) values in this way. A change lists the names of the columns that it
keeps. A struct's member is named by its path.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, numbers, take

NO_ROW = -1
PATH_SEPARATOR = "\0"


def kept_lists(kept: Mapping[str, Bools], count: int) -> pa.Array:
    """Turn a mask of rows for each kept column into a list of kept columns for each row."""
    if not kept:
        return pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), pa.array([], pa.string()))
    is_kept = np.array(list(kept.values()), np.bool_).T
    names = pa.array(kept, pa.string()).take(np.nonzero(is_kept)[1])
    return pa.ListArray.from_arrays(np.append(0, is_kept.sum(axis=1).cumsum()), names)


def kept_masks(kept: pa.Array) -> dict[str, Bools]:
    """Turn each row's list of kept columns into a mask for each column, structs before members."""
    names, masks = kept.flatten(), {}
    for name in sorted(pc.unique(names).to_pylist()):
        masks[name] = np.zeros(len(kept), np.bool_)
        masks[name][numbers(pc.list_parent_indices(kept))[as_bools(pc.equal(names, name))]] = True
    return masks


def column_of_path(path: str) -> str:
    """The name of the column that a path starts with."""
    return path.partition(PATH_SEPARATOR)[0]


def origins(replaced: Int64s, keeps: Bools) -> Int64s:
    """Find the row that gave each row its value, through any chain of rows that keep it."""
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
    """Fill in the kept values. Also returns, by path, the rows that found none to keep.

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
    """The values of a column, or of the struct member that a path names in it."""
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
