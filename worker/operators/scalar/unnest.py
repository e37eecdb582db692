"""A row for each item of a list."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.kernels.buffers import column_of, numbers, spread_in_parts
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Operator, Rows


class Unnest(Operator):
    """Repeats each row for the items of its lists."""

    def __init__(self, node: Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._plan = plan = node.unnest
        self._updating = node.updating
        self._numbers = len(self._schema) > len(plan.passed) + len(plan.lists)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        lists = [rows.batch.column(name) for name in self._plan.lists]
        lengths = [np.asarray(pc.list_value_length(each).fill_null(0), np.int64) for each in lists]
        longest = np.maximum.reduce(lengths)
        passed = Rows(rows.batch.select(list(self._plan.passed)), rows.origin)
        counts = np.maximum(longest, self._plan.keeps_empty)
        for owners, places in spread_in_parts(counts, MAX_BATCH_ROWS):
            added = [
                each.values.take(
                    column_of(
                        numbers(each.offsets)[owners] + places,
                        pa.int64(),
                        places < length[owners],
                    )
                )
                for each, length in zip(lists, lengths, strict=True)
            ]
            if self._numbers:
                added.append(column_of(places + 1, pa.int64(), places < longest[owners]))
            copies = passed.take(owners)
            columns = copies.batch.columns
            at = len(columns) - self._updating  # A weight stays last.
            columns[at:at] = added
            yield Rows(pa.record_batch(columns, schema=self._schema), copies.origin)
