"""What every operator is to the task that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.dataflow.times import Int64s
from tailrace.worker.origin import Origin

# Operators cut what they emit to about this size, so that memory does not follow their fan-out.
MAX_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class Rows:
    batch: pa.RecordBatch
    origin: Origin | None = None
    """The source record behind each row. It is known up to the first aggregate or shuffle."""

    def take(self, indices: Int64s) -> "Rows":
        # Arrow's take loses the length of a batch with no columns.
        batch = (
            self.batch.take(indices)
            if self.batch.num_columns
            else self.batch.slice(0, len(indices))
        )
        return Rows(batch, self.origin and self.origin.take(indices))

    def without(self, indices: Int64s) -> "Rows":
        return self.take(np.delete(np.arange(self.batch.num_rows), indices))


class Operator(ABC):
    @abstractmethod
    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        """Take at least one row. How rows are cut into batches never alters the net result."""

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        """Emit what has become final, then forget it.

        Watermarks only grow within an attempt, but may start lower than where the last one ended.
        """
        return iter(())
