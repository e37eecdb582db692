"""The rows that every format and connector carries: some columns of wide_data.py's `events`."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pyarrow as pa

from cases.case import duck
from workload import generated, quote

TYPES = {
    "id": "BIGINT",
    "ts": "TIMESTAMP",
    "label": "TEXT",
    "name": "TEXT",
    "amount": "DECIMAL(12, 2)",
    "value": "FLOAT8",
    "quantity": "INT",
    "is_paid": "BOOLEAN",
}
NAMES = ", ".join(TYPES)


def declared(types: dict[str, str] = TYPES) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in types.items())


def select(count: int, columns: str = NAMES) -> str:
    """A query for the rows, which Tailrace and DuckDB both take."""
    return f"SELECT {columns} FROM {quote(generated('wide', count) / 'events' / '*.parquet')}"


def table(count: int) -> pa.Table:
    return duck().sql(select(count)).to_arrow_table()


def json_messages(count: int) -> list[bytes]:
    texts = duck().sql(f"SELECT encode(to_json(e)) FROM ({select(count)}) e").to_arrow_table()
    return texts[0].to_pylist()


def from_json(messages: Iterable[bytes | str]) -> pa.Table:
    """The rows that JSON messages hold."""
    texts = duck().from_arrow(pa.table({"text": pa.array(messages, pa.string())}))
    return texts.select(f"unnest(text::JSON::STRUCT({declared()}))").to_arrow_table()


@cache
def prepared_folder() -> Path:
    """Where inputs are kept until the benchmark ends."""
    folder = tempfile.mkdtemp(prefix="bench-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)
