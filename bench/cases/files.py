"""Every file format in and out, and the tables that are made of files."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fastavro
import pyarrow as pa

from cases import events
from cases.case import Case, compute, duck
from cases.tables import Destination, Origin, sink_case, source_case
from workload import PARALLELISM, quote

ROWS_OF_A_SMALL_FILE = 100

_NESTED_TYPES = {
    "id": "BIGINT",
    "visitor": "STRUCT(name TEXT, label TEXT)",
    "sale": "STRUCT(ts TIMESTAMP, price STRUCT(amount DECIMAL(12, 2), quantity INT))",
    "tags": "TEXT[]",
}
_NESTED = (
    "id, {'name': name, 'label': label} AS visitor, "
    "{'ts': ts, 'price': {'amount': amount, 'quantity': quantity}} AS sale, tags"
)
_AVRO_TYPES = {
    "BIGINT": "long",
    "TIMESTAMP": {"type": "long", "logicalType": "local-timestamp-micros"},
    "TEXT": "string",
    "DECIMAL(12, 2)": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "FLOAT8": "double",
    "INT": "int",
    "BOOLEAN": "boolean",
}
AVRO_SCHEMA = {
    "type": "record",
    "name": "Event",
    "fields": [{"name": name, "type": _AVRO_TYPES[kind]} for name, kind in events.TYPES.items()],
}


@dataclass(frozen=True)
class Files:
    """A kind of file, as DuckDB reads and writes it."""

    name: str
    format: str
    share: float
    compression: str = ""
    is_nested: bool = False
    is_small: bool = False

    @property
    def has_changes(self) -> bool:
        return self.format == "debezium_json"

    @property
    def types(self) -> dict[str, str]:
        if self.format == "raw_string":
            return {"value": "TEXT"}
        return _NESTED_TYPES if self.is_nested else events.TYPES

    def query(self, count: int) -> str:
        if self.format == "raw_string":
            return events.select(count, "name AS value")
        return events.select(count, _NESTED if self.is_nested else events.NAMES)

    def scan(self, folder: Path) -> str:
        files, row = quote(folder / "part*"), f"STRUCT({events.declared(self.types)})"
        event = {"before": row, "after": row, "op": "TEXT", "ts_ms": "BIGINT"}
        return {
            "parquet": f"FROM read_parquet({files})",
            "json": f"FROM read_ndjson({files}, columns = {self.types})",
            "csv": f"FROM read_csv({files}, columns = {self.types}, header = true)",
            "raw_string": f"FROM read_csv({files}, columns = {self.types}, header = false)",
            "debezium_json": f"SELECT unnest(after) FROM read_ndjson({files}, columns = {event}) "
            "QUALIFY op <> 'd' AND row_number() "
            "OVER (PARTITION BY coalesce(after.id, before.id) ORDER BY ts_ms DESC) = 1",
        }[self.format]

    def write(self, rows: str, folder: Path, name: str = "part") -> None:
        """Write one file or, with the default name, one for each thread."""
        kind = {"debezium_json": "json", "raw_string": "csv"}.get(self.format, self.format)
        suffix = kind + {"gzip": ".gz", "zstd": ".zst"}.get(self.compression, "") * (
            kind != "parquet"
        )
        options = [f"FORMAT {kind}", *[f"COMPRESSION {self.compression}"] * bool(self.compression)]
        options += ["HEADER false"] * (self.format == "raw_string")
        if self.has_changes:
            event = "NULL AS before, e AS after, 'c' AS op, epoch_ms(ts) AS ts_ms"
            rows = f"SELECT {event} FROM ({rows}) e"
        if name == "part":
            target, options = folder, [*options, "PER_THREAD_OUTPUT"]
        else:
            target = folder / f"{name}.{suffix}"
        duck().execute(f"COPY ({rows}) TO {quote(target)} ({', '.join(options)})")


_KINDS = [
    Files("json", "json", 1 / 8),
    Files("json, gzip", "json", 1 / 32, "gzip"),
    Files("json, zstd", "json", 1 / 16, "zstd"),
    Files("json, nested", "json", 1 / 16, is_nested=True),
    Files("csv", "csv", 1 / 8),
    Files("csv, gzip", "csv", 1 / 32, "gzip"),
    Files("parquet", "parquet", 1 / 2),
    Files("parquet, zstd", "parquet", 1 / 2, "zstd"),
    Files("parquet, nested", "parquet", 1 / 8, is_nested=True),
    Files("debezium_json", "debezium_json", 1 / 16),
    Files("raw_string", "raw_string", 1 / 2),
]
_SMALL = [
    Files(f"{each}, small files", each, 1 / 80, is_small=True)
    for each in ("json", "csv", "parquet")
]


def cases() -> Iterator[Case]:
    for kind in [*_KINDS, *_SMALL]:
        yield source_case(
            *(f"read: {kind.name}", partial(_files_to_read, kind), "DuckDB", kind.share),
            columns=events.declared(kind.types) + ", PRIMARY KEY (id)" * kind.has_changes,
            expected=kind.query,
        )
    for kind in _KINDS:
        set_up = partial(_files_to_write, kind)
        yield sink_case(
            f"write: {kind.name}", set_up, "DuckDB", min(kind.share, 1 / 4), query=kind.query
        )
    yield source_case("read: avro", _avro_to_read, "fastavro", 1 / 32)
    yield sink_case("write: avro", _avro_to_write, "fastavro", 1 / 32)
    yield sink_case("write: parquet, partitioned", _partitions, "DuckDB", 1 / 8)
    yield sink_case("write: stdout", _standard_output, "DuckDB", 1 / 8)
    yield sink_case("write: delta", _delta, "deltalake", 1 / 8)
    yield sink_case("write: iceberg", _iceberg, "pyiceberg", 1 / 8)


def _options(folder: Path, file_format: str) -> dict[str, object]:
    return {"connector": "filesystem", "path": folder, "format": file_format}


def _prepared(name: str, count: int, write: Callable[[Path], None]) -> Path:
    """A folder of input. Those of earlier cases are removed, since each is large."""
    root = events.prepared_folder() / "files"
    if not (root / name).exists():
        shutil.rmtree(root, ignore_errors=True)
    if not (folder := root / name / str(count)).exists():
        folder.mkdir(parents=True)
        write(folder)
    return folder


@contextlib.contextmanager
def _files_to_read(kind: Files, count: int, scratch: Path) -> Iterator[Origin]:
    def write(folder: Path) -> None:
        rows = duck().sql(kind.query(count)).to_arrow_table()
        size = ROWS_OF_A_SMALL_FILE if kind.is_small else -(-count // PARALLELISM)
        for start in range(0, count, size):
            duck().register("part", rows.slice(start, size))
            kind.write("FROM part", folder, f"part-{start}")
        duck().unregister("part")

    folder = _prepared(kind.name, count, write)
    yield Origin(_options(folder, kind.format), partial(compute, kind.scan(folder)))


@contextlib.contextmanager
def _files_to_write(kind: Files, count: int, scratch: Path) -> Iterator[Destination]:
    folder = scratch / "out"
    yield Destination(
        _options(folder, kind.format)
        | ({"compression": kind.compression} if kind.compression else {}),
        partial(kind.write, kind.query(count), folder),
        lambda: duck().sql(kind.scan(folder)).to_arrow_table(),
    )


def _avro_records(folder: Path) -> Iterator[object]:
    for path in folder.glob("part*"):
        with path.open("rb") as file:
            yield from fastavro.reader(file)


def _write_avro(records: list[object], folder: Path) -> None:
    with (folder / "part.avro").open("wb") as file:
        fastavro.writer(file, AVRO_SCHEMA, records)


@contextlib.contextmanager
def _avro_to_read(count: int, scratch: Path) -> Iterator[Origin]:
    folder = _prepared("avro", count, lambda to: _write_avro(events.table(count).to_pylist(), to))
    yield Origin(_options(folder, "avro"), lambda: sum(1 for _ in _avro_records(folder)))


@contextlib.contextmanager
def _avro_to_write(count: int, scratch: Path) -> Iterator[Destination]:
    (folder := scratch / "out").mkdir()
    yield Destination(
        _options(folder, "avro"),
        partial(_write_avro, events.table(count).to_pylist(), folder),
        lambda: pa.Table.from_pylist(list(_avro_records(folder))),
    )


@contextlib.contextmanager
def _partitions(count: int, scratch: Path) -> Iterator[Destination]:
    folder = scratch / "out"
    copy = f"COPY ({events.select(count)}) TO {quote(folder)} (FORMAT parquet, PARTITION_BY label)"
    scan = f"SELECT {events.NAMES} FROM {quote(folder / '*' / '*.parquet')}"
    yield Destination(
        _options(folder, "parquet") | {"partitioning.fields": "label"},
        partial(duck().execute, copy),
        lambda: duck().sql(scan).to_arrow_table(),
    )


@contextlib.contextmanager
def _standard_output(count: int, scratch: Path) -> Iterator[Destination]:
    path, terminal = scratch / "printed.json", os.dup(1)
    with path.open("wb") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield Destination(
            {"connector": "stdout"},
            partial(duck().execute, f"COPY ({events.select(count)}) TO {quote(path)}"),
            lambda: events.from_json(path.read_bytes().splitlines()),
        )
    finally:
        os.dup2(terminal, 1)
        os.close(terminal)


@contextlib.contextmanager
def _delta(count: int, scratch: Path) -> Iterator[Destination]:
    import deltalake  # Slow to import, as pyiceberg is.

    folder = scratch / "lake"
    yield Destination(
        {"connector": "delta", "path": folder},
        partial(deltalake.write_deltalake, folder, events.table(count)),
        lambda: deltalake.DeltaTable(folder).to_pyarrow_table(),
    )


@contextlib.contextmanager
def _iceberg(count: int, scratch: Path) -> Iterator[Destination]:
    from pyiceberg.catalog import load_catalog

    rows, uri = events.table(count), f"sqlite:///{scratch / 'catalog.db'}"
    with load_catalog("default", uri=uri, warehouse=str(scratch)) as catalog:
        catalog.create_namespace("default")
        yield Destination(
            {"connector": "iceberg", "path": scratch},
            lambda: catalog.create_table("default.t", rows.schema).append(rows),
            lambda: catalog.load_table("default.t").scan().to_arrow(),
        )
