"""What a topic would refuse. One such record would fail its whole transaction, every time."""

import time
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.values.arrays import as_mask
from tailrace.connectors.formats.values.faults import Faults, fault_where, first_fault
from tailrace.connectors.kafka.properties import Properties

_DEFAULT_MAX_BYTES = 1_048_588
# The most that a batch of one record adds to its key and value, and that a header adds.
_RECORD_OVERHEAD, _HEADER_OVERHEAD = 100, 10
_NO_LIMIT_MILLIS = 1 << 62


class TopicRules:
    def __init__(self, settings: Mapping[str, str], properties: Properties) -> None:
        """Takes the topic's settings, and the properties of its clients."""
        own_limit = str(properties.get("message.max.bytes", ""))
        default = own_limit if own_limit.isdigit() else _DEFAULT_MAX_BYTES
        self.max_bytes = int(settings.get("max.message.bytes", default))
        self._limit_name = "the topic's max.message.bytes"
        if own_limit.isdigit() and int(own_limit) <= self.max_bytes:
            self.max_bytes, self._limit_name = int(own_limit), "the property message.max.bytes"
        self.is_compacted = "compact" in settings.get("cleanup.policy", "")
        checked = settings if settings.get("message.timestamp.type") == "CreateTime" else {}
        self._leeway_millis = {
            side: min(int(checked.get(name, _NO_LIMIT_MILLIS)), _NO_LIMIT_MILLIS)
            for side in ("before", "after")
            for name in [f"message.timestamp.{side}.max.ms"]
        }

    def faults(self, records: pa.RecordBatch) -> Faults:
        """Why each record cannot be sent, or None if all can."""
        too_long = f"the message is over {self._limit_name}, which is {self.max_bytes:,} bytes"
        found = [fault_where(_sizes(records) > self.max_bytes, too_long)]
        if self.is_compacted:
            no_key = as_mask(records["key"].is_null())
            found.append(fault_where(no_key, "its key is NULL, and the topic is compacted"))
        if "millis" in records.schema.names:
            millis, now = records["millis"], time.time_ns() // 1_000_000
            outside = "its timestamp is outside the topic's message.timestamp.{}.max.ms".format
            too_old = pc.less(millis, now - self._leeway_millis["before"])
            too_new = pc.greater(millis, now + self._leeway_millis["after"])
            found += [
                # The client takes 0 to mean now.
                fault_where(as_mask(pc.less(millis, 1)), "its timestamp is not after 1970 began"),
                fault_where(as_mask(too_old), outside("before")),
                fault_where(as_mask(too_new), outside("after")),
            ]
        return first_fault(found)


def _sizes(records: pa.RecordBatch) -> Indices:
    sizes = _lengths(records["value"]) + _lengths(records["key"]) + _RECORD_OVERHEAD
    if "headers" in records.schema.names:
        headers = records["headers"]
        each = _lengths(headers.keys) + _lengths(headers.items) + _HEADER_OVERHEAD
        sizes += np.diff(np.append(0, np.cumsum(each))[np.asarray(headers.offsets)])
    return sizes


def _lengths(values: pa.Array) -> Indices:
    return np.asarray(pc.binary_length(values).fill_null(0), np.int64)
