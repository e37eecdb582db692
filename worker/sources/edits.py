"""A chunk's edits as a column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Edits
from tailrace.dataflow.buffers import Bools
from tailrace.dataflow.edits import EDIT_TYPE


def edit_column(edits: Edits, is_bad: Bools) -> pa.Array:
    """A bad record only deletes. Or its row would stay as it no longer is, and pass values on."""
    count = len(is_bad)
    after = pc.if_else(is_bad, pa.scalar(None, pa.binary()), edits.after)
    is_kept = np.array(list(edits.kept.values()), np.bool_).reshape(len(edits.kept), count).T
    names = pa.array(edits.kept, pa.string()).take(np.nonzero(is_kept)[1])
    kept = pa.ListArray.from_arrays(np.append(0, is_kept.sum(axis=1).cumsum()), names)
    generations = pa.repeat(pa.scalar(edits.generation, pa.int64()), count)
    return pa.StructArray.from_arrays([edits.before, after, generations, kept], type=EDIT_TYPE)
