"""A chunk's edits as a column."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Edits
from tailrace.dataflow.changes.kept_values import kept_lists
from tailrace.dataflow.changes.row_edits import EDIT_TYPE
from tailrace.dataflow.kernels.buffers import Bools


def edit_column(edits: Edits, is_bad: Bools) -> pa.Array:
    """A bad record only deletes. Or its row would stay as it no longer is, and pass values on."""
    count = len(is_bad)
    after = pc.if_else(is_bad, pa.scalar(None, pa.binary()), edits.after)
    kept = kept_lists(edits.kept, count)
    generations = pa.repeat(pa.scalar(edits.generation, pa.int64()), count)
    return pa.StructArray.from_arrays([edits.before, after, generations, kept], type=EDIT_TYPE)
