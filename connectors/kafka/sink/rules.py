"""Predicts which records a topic would refuse, from its settings and earlier refusals."""

import math
import time
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import KafkaError

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import as_mask
from tailrace.connectors.formats.errors import RowErrors, error_where, first_error
from tailrace.connectors.kafka.properties import Properties

_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
REFUSALS = (
    *_TOO_LARGE,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,  # What old brokers answer in its place.
)
"""The errors that a broker gives for a batch's contents, and would give again."""

_DEFAULT_MAX_BYTES, _DEFAULT_BATCH_BYTES = 1_048_588, 10**6
# By default, a broker drops the connection that brings a larger request.
_MAX_REQUEST_BYTES = 10**8
# The most that a batch of one record adds to its key and value, and that a header adds.
_RECORD_OVERHEAD, _HEADER_OVERHEAD = 100, 10
# The client gives the same error for a missing key as for any invalid record.
_KEYLESS_PROOFS = 3
_NO_LIMIT_MILLIS = 1 << 62
_SIZE_SETTING = "max.message.bytes"


class TopicRules:
    """Finds the records that a topic would refuse, before they fail a whole transaction."""

    def __init__(
        self, settings: Mapping[str, str] | None, properties: Properties, *, has_keys: bool = False
    ) -> None:
        """Takes the topic's settings, or None if they are hidden, and its clients' properties."""
        self.max_bytes, self._limit_name = _size_limit(settings, properties)
        own = str(properties.get("batch.size", ""))
        self.batch_bytes = min(int(own) if own.isdigit() else _DEFAULT_BATCH_BYTES, self.max_bytes)
        # How many more records with no key must be refused to show that the topic is compacted.
        self._keyless_proofs = _KEYLESS_PROOFS if has_keys else math.inf
        self._advice = ""
        if settings is None:
            self._advice = ". With the right DescribeConfigs, such rows are found sooner"
        settings = settings or {}
        self.is_compacted = "compact" in settings.get("cleanup.policy", "")
        checked = settings if settings.get("message.timestamp.type") == "CreateTime" else {}
        self._leeway_millis = {
            side: min(int(checked.get(name, _NO_LIMIT_MILLIS)), _NO_LIMIT_MILLIS)
            for side in ("before", "after")
            for name in [f"message.timestamp.{side}.max.ms"]
        }

    def errors(self, records: pa.RecordBatch) -> RowErrors:
        """Why each record cannot be sent, or None if all can."""
        too_long = f"the message is over {self._limit_name} {self.max_bytes:,} bytes"
        found = [error_where(sizes_of(records) > self.max_bytes, too_long)]
        if self.is_compacted:
            no_key = as_mask(records["key"].is_null())
            found.append(error_where(no_key, "its key is NULL, and the topic is compacted"))
        if "millis" in records.schema.names:
            millis, now = records["millis"], time.time_ns() // 1_000_000
            outside = "its timestamp is outside the topic's message.timestamp.{}.max.ms".format
            too_old = pc.less(millis, now - self._leeway_millis["before"])
            too_new = pc.greater(millis, now + self._leeway_millis["after"])
            found += [
                # The client takes 0 to mean now.
                error_where(as_mask(pc.less(millis, 1)), "its timestamp is not after 1970-01-01"),
                error_where(as_mask(too_old), outside("before")),
                error_where(as_mask(too_new), outside("after")),
            ]
        return first_error(found)

    def learn(self, error: KafkaError, record: pa.RecordBatch) -> pa.Array:
        """Tighten the rules after the brokers refused a single record, and return the reason."""
        detail = ""
        if error.code() in _TOO_LARGE:
            size = int(sizes_of(record)[0])
            self.max_bytes = min(self.max_bytes, size - 1)
            self._limit_name = "the topic's max.message.bytes, which is at most"
            detail = f" of about {size:,} bytes"
        elif error.code() == KafkaError.INVALID_TIMESTAMP:
            if "millis" in record.schema.names and (millis := record["millis"][0].as_py()):
                ahead = millis - time.time_ns() // 1_000_000
                self._leeway_millis["after" if ahead > 0 else "before"] = abs(ahead)
                detail = f" with the timestamp {np.datetime64(millis, 'ms')}"
        elif record["key"].null_count:
            self._keyless_proofs -= 1
            self.is_compacted |= self._keyless_proofs <= 0
            detail = ", which has no key"
        else:
            self._keyless_proofs = math.inf  # These brokers validate more than keys.
        return pa.array([f"the brokers refused its message{detail} ({error.str()}){self._advice}"])

    def shrink_batches(self, error: KafkaError, records: pa.RecordBatch) -> bool:
        """Halve `batch_bytes` and return True, if only the batch may have been too large."""
        sizes = sizes_of(records)
        if error.code() not in _TOO_LARGE or len(sizes) < 2 or sizes.max() > self.batch_bytes:
            return False
        self.batch_bytes = min(self.batch_bytes, int(sizes.sum())) // 2
        return True


def _size_limit(settings: Mapping[str, str] | None, properties: Properties) -> tuple[int, str]:
    """The size limit of a message, and the words that name its origin in an error."""
    own, known = str(properties.get("message.max.bytes", "")), (settings or {}).get(_SIZE_SETTING)
    if own.isdigit() and int(own) <= int(known or own):
        return int(own), "the property message.max.bytes, which is"
    if known:
        return int(known), f"the topic's {_SIZE_SETTING}, which is"
    # Brokers that have no settings to show may not answer for a large record either.
    assumed = _MAX_REQUEST_BYTES if settings is None else _DEFAULT_MAX_BYTES
    return assumed, "the property message.max.bytes, whose default here is"


def sizes_of(records: pa.RecordBatch) -> Indices:
    """The most bytes that each record takes in a batch of its own, before compression."""
    sizes = _lengths(records["value"]) + _lengths(records["key"]) + _RECORD_OVERHEAD
    if "headers" in records.schema.names:
        headers = records["headers"]
        each = _lengths(headers.keys) + _lengths(headers.items) + _HEADER_OVERHEAD
        sizes += np.diff(np.append(0, np.cumsum(each))[np.asarray(headers.offsets)])
    return sizes


def _lengths(values: pa.Array) -> Indices:
    return np.asarray(pc.binary_length(values).fill_null(0), np.int64)
