"""Reading the rows that a watermark has passed."""

from collections.abc import Iterator

import pyarrow as pa

from tailrace.dataflow import times
from tailrace.worker.operators.base import MAX_BATCH_ROWS
from tailrace.worker.state.table import StateTable

PASS_ROWS = 4 * MAX_BATCH_ROWS


def rows_before(table: StateTable, end_us: int) -> Iterator[pa.RecordBatch]:
    """In passes of bounded size. A key's rows come in order of time, an instant never split."""
    start_us = table.next_time(times.BEGINNING)
    while start_us < end_us:
        stop_us = min(max(table.time_after(start_us, PASS_ROWS), start_us + 1), end_us)
        for hashes in table.partition(start_us, stop_us, PASS_ROWS):
            if (rows := table.scan(start_us, stop_us, hashes)).num_rows:
                yield rows
        start_us = table.next_time(stop_us)
