"""What every engine is given: the events, their tables and the queries."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
CACHE_ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PARALLELISM = 2
WATERMARK = "WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND"


def generated(name: str, size: int | str) -> Path:
    """A folder of this much data from NAME_data.py. It is named once complete, and then reused."""
    generator = HERE / f"{name}_data.py"
    version = hashlib.sha256(generator.read_bytes()).hexdigest()[:8]
    folder = CACHE_ROOT.absolute() / "tailrace-bench" / f"{name}-{size}-{version}"
    if not folder.exists():
        print(f"Writing {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, "events")
            subprocess.run([sys.executable, generator, str(size), unfinished], check=True)
            unfinished.rename(folder)
    return folder


@dataclass(frozen=True)
class Workload:
    """NAME_data.py writes its events, NAME.sql has its queries, and NAME_batch.sql their twins."""

    name: str
    tables: Mapping[str, str]
    """The columns of each, as Flink spells them."""
    timed: tuple[str, ...]
    updating: tuple[str, ...] = ()
    partitions: Mapping[str, str] = field(default_factory=dict)
    """The partition fields of the queries whose files have some."""
    writes_parquet: bool = False
    """When timed. Otherwise results go to a blackhole."""

    def events(self, count: int) -> Path:
        return generated(self.name, count)

    def definitions(self, events: Path, names: list[str]) -> str:
        """CREATE TABLE for each, with all its columns."""
        return "".join(
            f"CREATE TABLE {name} ({self.tables[name]}, {WATERMARK}) WITH "
            f"('connector' = 'filesystem', 'path' = {quote(events / name)}, 'format' = 'json');\n"
            for name in names
        )


NEXMARK = Workload(
    "nexmark",
    {
        "person": "id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, "
        "state STRING, date_time TIMESTAMP(3), extra STRING",
        "auction": "id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, "
        "reserve BIGINT, date_time TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, "
        "category BIGINT, extra STRING",
        "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, "
        "date_time TIMESTAMP(3), extra STRING",
    },
    timed=tuple(f"q{n}" for n in (0, 2, 3, 4, 5, 7, 8, 9, 11, 15, 17, 18, 19, 20)),
    updating=tuple(f"q{n}" for n in (4, 6, 9, 15, 16, 17, 18, 19)),
    partitions={"q10": "dt,hm"},
)
CLICKS = Workload(
    "clicks",
    {
        "click": "id STRING, date_time TIMESTAMP(3), visitor ROW<id STRING, country STRING>, "
        "page ROW<url STRING, timing ROW<load_ms INT, size_bytes BIGINT>>"
    },
    timed=("flatten", "pages", "visits", "unique_clicks"),
    writes_parquet=True,
)
WORKLOADS = (NEXMARK, CLICKS)


@dataclass(frozen=True)
class Query:
    workload: Workload
    name: str
    sql: str
    batch_sql: str
    """Gives the right answer in DuckDB."""

    @property
    def file_format(self) -> str:
        """One that can hold its results."""
        return "debezium_json" if self.name in self.workload.updating else "parquet"

    @property
    def tables(self) -> list[str]:
        reads = r"(FROM|JOIN|TABLE|FROM \w+ \w,)\s+{}\b"
        return [name for name in self.workload.tables if re.search(reads.format(name), self.sql)]


def load_queries() -> dict[str, Query]:
    queries = {}
    for workload in WORKLOADS:
        batch = statements(f"{workload.name}_batch.sql")
        for name, sql in statements(f"{workload.name}.sql").items():
            queries[name] = Query(workload, name, sql, batch.get(name, sql))
    return queries


def statements(file_name: str) -> dict[str, str]:
    """Each statement follows a comment line that starts with its name and a colon."""
    return dict(re.findall(r"(?ms)^-- (\w+):[^\n]*\n(.*?);$", (HERE / file_name).read_text()))


def quote(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def files_at(path: Path, file_format: str) -> str:
    """The options of a filesystem sink."""
    return f"'connector' = 'filesystem', 'path' = {quote(path)}, 'format' = '{file_format}'"


def checked_sink(query: Query, path: Path) -> str:
    """Tailrace's options for files that hold the query's results."""
    options = files_at(path, query.file_format)
    if fields := query.workload.partitions.get(query.name):
        options += f", 'partitioning.fields' = '{fields}', 'rolling_policy.interval' = '1 minute'"
    return options


def timed_sink(query: Query, scratch: Path) -> str:
    if query.workload.writes_parquet:
        return files_at(scratch / "results", "parquet")
    return "'connector' = 'blackhole'"
