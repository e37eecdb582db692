"""What `METADATA FROM` may name."""

import pyarrow as pa

METADATA_TYPES = {
    "topic": pa.string(),
    "partition": pa.int32(),
    "offset": pa.int64(),
    "offset_id": pa.int64(),
    "timestamp": pa.timestamp("us"),
    "key": pa.binary(),
    "headers": pa.map_(pa.string(), pa.binary()),
}


def metadata_of(records: pa.RecordBatch, topic: str, partition: int, key: str) -> pa.Array:
    if key in ("topic", "partition"):
        value = pa.scalar(topic if key == "topic" else partition, METADATA_TYPES[key])
        return pa.repeat(value, len(records))
    return records["offset" if key == "offset_id" else key]
