"""A source of calendar days, and a sink that adds rows to a SQLite ledger exactly once."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from pydantic import Field

from tailrace import connectors as api
from tailrace.connectors.formats.message_encoder import json_objects


class DaysOptions(api.Options):
    first_year: int = Field(ge=1, description="The first year to list.")
    last_year: int = Field(le=9999, description="The last year to list.")


class DaysSource(api.Source[DaysOptions]):
    options_model = DaysOptions
    bounded = True

    def __init__(self, options: DaysOptions, table: api.Table) -> None:
        super().__init__(options, table)
        if table.schema and table.schema != self.infer_schema():
            raise api.OptionError("connector", "The only column is: day DATE.")

    def infer_schema(self) -> pa.Schema:
        return pa.schema([("day", pa.date32())])

    def splits(self, known: Sequence[api.Split] | None) -> list[api.Split]:
        seen = {split.id for split in known or ()}
        years = range(self.options.first_year, self.options.last_year + 1)
        return [api.Split(str(year), b"0") for year in years if str(year) not in seen]

    def open(self, split: api.Split, columns: Sequence[str], metadata: Sequence[str]) -> api.Reader:
        return DaysReader(np.datetime64(split.id, "Y"), int(split.position), columns)


class DaysReader(api.Reader):
    def __init__(self, year: np.datetime64, days_read: int, columns: Sequence[str]) -> None:
        self.days = pa.array(np.arange(year, year + 1, dtype="datetime64[D]"))
        self.days_read, self.columns = days_read, list(columns)

    def poll(self, max_records: int) -> api.Chunk | api.NoRows:
        days = self.days.slice(self.days_read, max_records)
        if not len(days):
            return api.NoRows.ENDED
        self.days_read += len(days)

        def describe(records: api.Indices) -> tuple[pa.Array, pa.Array]:
            text = days.take(records).cast(pa.string())
            return text, text  # Each record's position, and its raw form.

        return api.Chunk(pa.record_batch({"day": days}).select(self.columns), describe)

    def position(self) -> bytes:
        return str(self.days_read).encode()


class LedgerOptions(api.Options):
    path: str = Field(description="The SQLite file.")


class LedgerSink(api.StagedSink[LedgerOptions]):
    options_model = LedgerOptions

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"row": json_objects(batch)})

    def publish(self, parcel: api.Parcel, rows: pa.Table) -> None:
        # The marker and the rows share a transaction, so a repeated commit adds nothing.
        with closing(self.connect()) as ledger, ledger:
            if ledger.execute("INSERT OR IGNORE INTO parcels VALUES (?)", [parcel.id]).rowcount:
                ledger.executemany("INSERT INTO ledger VALUES (?)", zip(rows["row"].to_pylist()))

    def is_published(self, parcel: api.Parcel) -> bool:
        with closing(self.connect()) as ledger:
            return any(ledger.execute("SELECT 1 FROM parcels WHERE id = ?", [parcel.id]))

    def connect(self) -> sqlite3.Connection:
        ledger = sqlite3.connect(self.table.resolve(self.options.path))
        ledger.execute("CREATE TABLE IF NOT EXISTS parcels (id TEXT PRIMARY KEY)")
        ledger.execute("CREATE TABLE IF NOT EXISTS ledger (row TEXT)")
        return ledger


connector = api.Connector(DaysSource, LedgerSink, summary="Calendar days, and a SQLite ledger.")
