"""Updating rows end in a signed weight: +1 inserts a row, -1 retracts it, an update is both."""

import pyarrow as pa

WEIGHT = pa.field("__weight", pa.int64(), nullable=False)
