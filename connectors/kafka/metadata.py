"""The metadata of a Kafka record that `METADATA FROM` may name."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import printable

METADATA_TYPES = {
    "topic": pa.string(),
    "partition": pa.int32(),
    "offset": pa.int64(),
    "offset_id": pa.int64(),
    "timestamp": pa.timestamp("us"),
    "timestamp_millis": pa.int64(),
    "key": pa.binary(),
    "key_text": pa.string(),
    "headers": pa.map_(pa.string(), pa.binary()),
    "headers_text": pa.map_(pa.string(), pa.string()),
}


def field_of(key: str) -> str:
    """The field of a Kafka record from which a metadata key is made."""
    return key.partition("_")[0]


def metadata_of(records: pa.RecordBatch, topic: str, key: str) -> pa.Array:
    """The column for one `METADATA FROM` key, from a batch of records."""
    if key == "topic":
        return pa.repeat(pa.scalar(topic, METADATA_TYPES[key]), len(records))
    # A key that is to be decoded may have had its schema's id put in front.
    is_prefixed = field_of(key) == "key" and "sent_key" in records.schema.names
    values = records["sent_key" if is_prefixed else field_of(key)]
    if key == "timestamp_millis":
        return pc.divide(values.cast(pa.int64()), 1000)
    if key == "key_text":
        return printable(values)
    if key == "headers_text":
        return pa.MapArray.from_arrays(values.offsets, values.keys, printable(values.items))
    return values
