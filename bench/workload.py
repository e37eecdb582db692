"""What every engine is given: the events, their tables and the queries."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CACHE_ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PARALLELISM = 2
WATERMARK = "WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND"
UPDATING = ("q4", "q6", "q9", "q15", "q16", "q17", "q18", "q19")

# The engines spell two of the types differently.
TABLES = {
    "person": "id BIGINT, name {text}, email_address {text}, credit_card {text}, city {text}, "
    "state {text}, date_time {timestamp}, extra {text}",
    "auction": "id BIGINT, item_name {text}, description {text}, initial_bid BIGINT, "
    "reserve BIGINT, date_time {timestamp}, expires {timestamp}, seller BIGINT, "
    "category BIGINT, extra {text}",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel {text}, url {text}, "
    "date_time {timestamp}, extra {text}",
}


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    batch_sql: str
    """Gives the right answer in DuckDB."""

    @property
    def file_format(self) -> str:
        """One that can hold its results."""
        return "debezium_json" if self.name in UPDATING else "parquet"

    @property
    def tables(self) -> list[str]:
        return [
            name
            for name in TABLES
            if re.search(rf"(FROM|JOIN|TABLE|FROM \w+ \w,)\s+{name}\b", self.sql)
        ]


def load_queries() -> dict[str, Query]:
    streaming, batch = _statements("nexmark.sql"), _statements("nexmark_batch.sql")
    return {name: Query(name, sql, batch.get(name, sql)) for name, sql in streaming.items()}


def _statements(file_name: str) -> dict[str, str]:
    """Each statement follows a comment line that starts with its name and a colon."""
    return dict(re.findall(r"(?ms)^-- (\w+):[^\n]*\n(.*?);$", (HERE / file_name).read_text()))


def quote(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def source_tables(query: Query, events: Path, *, text: str, timestamp: str) -> str:
    """CREATE TABLE for each table that the query reads, with all its columns."""
    return "".join(
        f"CREATE TABLE {name} ({TABLES[name].format(text=text, timestamp=timestamp)}, {WATERMARK})"
        f" WITH ('connector' = 'filesystem', 'path' = {quote(events / name)}, 'format' = 'json');\n"
        for name in query.tables
    )


def events_folder(count: int) -> Path:
    """A folder of `count` events. It gets its name once complete, and is then reused."""
    generator = HERE / "nexmark_data.py"
    version = hashlib.sha256(generator.read_bytes()).hexdigest()[:8]
    folder = CACHE_ROOT.absolute() / "tailrace-bench" / f"nexmark-{count}-{version}"
    if not folder.exists():
        print(f"Writing {count:,} events to {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, "events")
            subprocess.run([sys.executable, generator, str(count), unfinished], check=True)
            unfinished.rename(folder)
    return folder
