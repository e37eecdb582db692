"""Arrow schemas as the plan stores them."""

import pyarrow as pa

# The argument and the result of a MOMENTS accumulator, which serves variances and regressions.
PAIR = pa.struct([("x", pa.float64()), ("y", pa.float64())])
MOMENTS = pa.struct(
    (name, pa.float64()) for name in ("count", "mean_x", "mean_y", "xx", "yy", "xy")
)


def schema_to_bytes(schema: pa.Schema) -> bytes:
    """Serialise a schema for a plan."""
    return bytes(schema.serialize())


def schema_from_bytes(stored: bytes) -> pa.Schema:
    """Read a schema that a plan holds."""
    return pa.ipc.read_schema(pa.py_buffer(stored))


def batch_of(columns: list[pa.Array], schema: pa.Schema, row_count: int) -> pa.RecordBatch:
    """A batch that keeps its length even with no columns, as count(*) needs."""
    if columns:
        return pa.RecordBatch.from_arrays(columns, schema=schema)
    return pa.record_batch([pa.nulls(row_count)], names=["_"]).select([])


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate one or more batches that have the same schema."""
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
