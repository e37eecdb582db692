"""Reads a table or view that has no key.

No query can go on where another left off in such a table, so one query's whole result is copied
to checkpoint storage before any of it is passed on.
"""

import contextlib
import json
import secrets
import zlib
from collections.abc import Generator
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tailrace.connectors import (
    REBUILD,
    Chunk,
    Folder,
    History,
    Indices,
    NoRows,
    Reader,
    Split,
    TailraceError,
)
from tailrace.connectors.formats.arrays import concat_text
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import TableName, bind
from tailrace.connectors.sql.database import Database
from tailrace.connectors.sql.source.decoding import PageSize, as_stored, chunk_of, empty_chunk

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class CopyPosition:
    """A position in the stored copy of a table that has no key."""

    copy: str | None = None
    """The copy's name, or None until a copy is complete."""
    columns: list[str] = field(default_factory=list)
    page_count: int = 0
    page: int = 0
    row_in_page: int = 0
    row: int = 0

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, position: bytes) -> Self:
        return cls(**json.loads(position))

    def delete_copy(self, folder: Folder) -> None:
        for name in folder.names():
            if name.startswith(f"{self.copy}-"):
                folder.delete(name)


def history_of_copy(split: Split, database: Database, name: TableName) -> History:
    """A new copy. The pipeline's own is deleted once it has been read, and may lack columns.

    Rows that took the place of others count as changed rows, since no key tells them apart.
    """
    start, read = CopyPosition().to_bytes(), CopyPosition.of(split.position).row
    if split.finished:
        sql = f"SELECT count(*) FROM (SELECT 1 FROM {name.sql} LIMIT {read + 1}) t"
        [(count,)] = database.run(f"read the table {name}", lambda: database.select(sql))
        if int(count) <= read:
            return History(start)
    return History(
        start,
        f"{name} has no key, so the {read:,} rows that were read from it cannot be told from its "
        "others. All its rows are read as they are now, and append-only sinks will not get those "
        "that the pipeline had not read.",
    )


class CopyReader(Reader):
    """Copies a query's whole result to checkpoint storage, and then reads that copy."""

    def __init__(
        self,
        database: Database,
        name: TableName,
        position: bytes,
        schema: pa.Schema,
        parsing: ParseOptions,
        folder: Folder,
        attempt: int,
    ) -> None:
        self._database, self._name, self._schema = database, name, schema
        self._parsing, self._folder, self._attempt = parsing, folder, attempt
        self._is_held = False
        self._at = CopyPosition.of(position)
        self._copying = self._copy()
        self._page: pa.RecordBatch | None = None
        has_rows = self._at.page < self._at.page_count
        if has_rows and (added := set(schema.names) - set(self._at.columns)):
            raise TailraceError(
                f"The table {name} has no key, and is being read from a copy that lacks the "
                f'column "{min(added)}". Finish with the earlier query, or make the edit with '
                "--backfill."
            )

    def stop_at(self, end: Split) -> None:
        """Read nothing while the pipeline has read nothing, and after that every row."""
        self._is_held = not (end.finished or CopyPosition.of(end.position).row)

    def poll(self, max_records: int) -> Chunk | NoRows:
        if self._is_held:
            return NoRows.ENDED
        if self._at.copy is None and next(self._copying, False):
            # No rows yet, but checkpoints and stops must not wait for the copy.
            return empty_chunk(self._schema)
        at = self._at
        if at.page == at.page_count:
            return NoRows.ENDED
        if self._page is None:
            self._page = self._read_page(f"{at.copy}-{at.page}.arrow")
        stored = self._page.slice(at.row_in_page, max_records)
        self._at = replace(at, row_in_page=at.row_in_page + len(stored), row=at.row + len(stored))
        if self._at.row_in_page == len(self._page):
            self._at, self._page = replace(self._at, page=at.page + 1, row_in_page=0), None

        def positions(records: Indices) -> pa.Array:
            numbers = pa.array(np.add(records, at.row + 1)).cast(pa.string())
            return concat_text(f"table {self._name}, row ", numbers)

        return chunk_of(stored, self._schema, self._parsing, positions)

    def position(self) -> bytes:
        return self._at.to_bytes()

    def close(self) -> None:
        self._copying.close()

    def _copy(self) -> Generator[bool, None, None]:
        """Copy the query's result to checkpoint storage, and yield after each page."""
        database, folder, attempt = self._database, self._folder, self._attempt
        for name in folder.names():
            if int(name.partition("-")[0]) < attempt:
                folder.delete(name)
        copy, size, count = f"{attempt}-{secrets.token_hex(4)}", PageSize(), 0
        with database.transaction(f"read the table {self._name}"):
            relation = database.existing(self._name)
            bindings = bind(self._schema, relation)
            selected = [database.selected(each.column, each.field.type) for each in bindings]
            sql = f"SELECT {', '.join(selected or ['1'])} FROM {relation.name.sql} t"
            with contextlib.closing(database.stream(sql, lambda: size.rows)) as pages:
                for rows in pages:
                    page = as_stored(rows, self._schema.names or ["row"])
                    size.note(page)
                    folder.write(f"{copy}-{count}.arrow", _packed(page))
                    count += 1
                    yield True
        self._at = CopyPosition(copy, self._schema.names, count)

    def _read_page(self, name: str) -> pa.RecordBatch:
        folder = self._folder
        content = folder.read(name)
        if not content or zlib.crc32(memoryview(content)[4:]).to_bytes(4) != content[:4]:
            raise TailraceError(
                f"The table {self._name} has no key and is being read from a copy, of which "
                f"{folder.url_of(name)} is gone or damaged. Put it back, go on from the "
                f"latest checkpoint if this is a rewind, or {REBUILD}."
            )
        return pa.ipc.open_stream(pa.py_buffer(content)[4:]).read_next_batch()


def _packed(page: pa.RecordBatch) -> list[bytes | memoryview]:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, page.schema, options=_COMPRESSED) as writer:
        writer.write_batch(page)
    content = memoryview(stream.getvalue())
    return [zlib.crc32(content).to_bytes(4), content]
