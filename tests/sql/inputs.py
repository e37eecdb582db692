"""A table's events in the order of their arrival, and the rows that any prefix of them leaves."""

from dataclasses import dataclass

import pyarrow as pa

from sql.comparison import rows_of
from tailrace.dataflow.changes.changelog import WEIGHT


@dataclass(frozen=True)
class Input:
    events: pa.RecordBatch
    """Those of a table of changes end in a weight."""
    has_key: bool = False
    """Whether the first column is a primary key."""

    def __len__(self):
        return self.events.num_rows

    def rows_after(self, count):
        events = self.events.slice(0, count)
        if WEIGHT.name not in events.schema.names:
            return events
        places = {}
        for place, (*row, weight) in enumerate(rows_of(events)):
            copies = places.setdefault(row[0] if self.has_key else tuple(row), [])
            if self.has_key:
                copies[:] = [place] if weight > 0 else []
            elif weight > 0:
                copies.append(place)
            else:
                copies.pop()
        kept = pa.array([place for copies in places.values() for place in copies], pa.int64())
        return events.drop_columns(WEIGHT.name).take(kept)
