"""Sets aside rows that arrive after a window of theirs is final."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailrace.dataflow.times import BEGINNING, as_microseconds, first_window_end
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.event_times import join_text, times_as_text, without_unusable_times
from tailrace.worker.operators.base import Operator, Rows


class RejectLate(Operator):
    """Judges each row by its own split's watermark, so batching and timing play no part."""

    def __init__(self, node: Node, restored: Sequence[StateSnapshot]) -> None:
        self._spec = node.reject_late
        # The end of an earlier run's input closed windows that no split's watermark had reached.
        self._closed_until_us = max(
            (
                state.closed_until_us
                for state in restored
                if state.state_name in self._spec.state_names and state.HasField("closed_until_us")
            ),
            default=BEGINNING,
        )

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        column, window = self._spec.time_column, self._spec.window
        rows = without_unusable_times(rows, column, "the time that places the row in a window")
        assert rows.origin is not None
        times_us = as_microseconds(rows.batch.column(column))
        final_us = np.maximum(rows.origin.watermarks(), self._closed_until_us)
        behind = np.flatnonzero(times_us < final_us)
        ends_us = first_window_end(window, times_us[behind])
        is_late = (ends_us <= final_us[behind]) & (ends_us - window.size_us <= times_us[behind])
        late = behind[is_late]
        if len(late):
            details = join_text(
                "its time is ",
                times_as_text(times_us[late]),
                ", but windows that end by ",
                times_as_text(final_us[late]),
                " were already final",
            )
            rows.origin.reject_late(late, details)
            rows = rows.without(late)
        yield rows
