"""Buffers one task's rows, and writes them as a Parquet file for each partition."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import TailraceError, Writer
from tailrace.connectors.lake.destination import DataFile, Destination
from tailrace.connectors.lake.layout import TableLayout
from tailrace.connectors.lake.markers import Author, Deliveries, Delivery, Ticket, file_prefix
from tailrace.connectors.lake.partitions import folder_path, split

FILES_PER_COMMIT = 1000
_ARRAY_OVERHEAD_BYTES = 256


class LakeWriter(Writer):
    """The writer of one task. It flushes its buffer at each checkpoint, and whenever it is full."""

    def __init__(
        self,
        destination: Destination,
        layout: TableLayout,
        columns: dict[str, pa.Field],
        deliveries: Deliveries,
        author: Author,
        buffer_bytes: int,
        reject: Callable[[pa.RecordBatch, pa.Array], None],
    ) -> None:
        """`columns` has the table's column for each of the sink's."""
        self._destination, self._layout, self._columns = destination, layout, columns
        self._deliveries, self._author = deliveries, author
        self._buffer_bytes, self._reject = buffer_bytes, reject
        self._schema = pa.schema(columns.values())
        self._partition_columns = [field.column for field in layout.partitioning]
        self._transforms = [layout.transform(at) for at in range(len(layout.partitioning))]
        self._batches: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._tickets: list[Ticket] = []
        self._files_without_ticket = 0
        # Numbers of deliveries: the last that was started, that a ticket covers, and handed over.
        self._started = self._covered = self._prepared = 0

    @property
    def is_full(self) -> bool:
        return bool(self._tickets)

    def write(self, batch: pa.RecordBatch) -> None:
        batch = self._without_refused(batch)
        if not batch.num_rows:
            return
        arrays = [batch[name].cast(field.type) for name, field in self._columns.items()]
        # A copy, since a slice would keep all of its parent in memory.
        rows = pa.concat_batches([pa.record_batch(arrays, schema=self._schema)])
        self._batches.append(rows)
        self._held_bytes += rows.nbytes + rows.num_columns * _ARRAY_OVERHEAD_BYTES
        if self._held_bytes >= self._buffer_bytes:
            self._deliver()

    def prepare(self, checkpoint: int) -> list[bytes]:
        if self._batches:
            self._deliver()
        if self._files_without_ticket:
            self._issue_ticket()
        tickets, self._tickets, self._prepared = self._tickets, [], self._covered
        return [ticket.to_bytes() for ticket in tickets]

    def close(self) -> None:
        self._batches = []
        # Never raises over the error that led here. The next attempt discards what is left.
        with contextlib.suppress(TailraceError), self._destination.naming_errors("clean up"):
            for number in range(self._prepared + 1, self._started + 1):
                if delivery := self._deliveries.read(self._author, number):
                    self._deliveries.discard(delivery, self._destination)

    def _without_refused(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, field in self._columns.items():
            if not field.nullable and batch[name].null_count:
                reason = "the table does not allow NULL"
                batch = self._refuse(batch, name, batch[name].is_null(), reason)
            for partition in self._layout.partitioning:
                if partition.column == field.name and (
                    refused := self._layout.refused_values(partition, batch[name].cast(field.type))
                ):
                    batch = self._refuse(batch, name, *refused)
        return batch

    def _refuse(
        self, batch: pa.RecordBatch, column: str, is_bad: pa.Array, reason: str
    ) -> pa.RecordBatch:
        is_bad = is_bad.fill_null(False)
        if not (count := is_bad.true_count):
            return batch
        self._reject(batch.filter(is_bad), pa.repeat(f"column '{column}': {reason}", count))
        return batch.filter(pc.invert(is_bad))

    def _deliver(self) -> None:
        partitions = self._take_partitions()
        while some := list(itertools.islice(partitions, FILES_PER_COMMIT)):
            self._started += 1
            made = [self._make_file(index, *each) for index, each in enumerate(some)]
            files = [file for file, _ in made]
            self._deliveries.store(Delivery(self._author, self._started, self._layout.id, files))
            with self._destination.naming_errors("write to"):
                for file, content in made:
                    self._destination.write_file(file.path, content)
            self._files_without_ticket += len(files)
            if self._files_without_ticket >= FILES_PER_COMMIT:
                self._issue_ticket()

    def _take_partitions(self) -> Iterator[tuple[list[pa.Scalar], pa.Table]]:
        rows = pa.concat_batches(self._batches)
        self._batches, self._held_bytes = [], 0
        pairs = zip(self._transforms, self._partition_columns, strict=True)
        keys = [transform(rows[column]) for transform, column in pairs]
        if not self._layout.files_hold_partition_columns:
            rows = rows.drop_columns(self._partition_columns)
        return split(pa.table(rows), keys)

    def _make_file(
        self, index: int, key: list[pa.Scalar], rows: pa.Table
    ) -> tuple[DataFile, pa.Buffer]:
        import pyarrow.parquet as pq

        stream = pa.BufferOutputStream()
        pq.write_table(
            rows, stream, compression="zstd", store_schema=False, store_decimal_as_integer=True
        )
        content, author = stream.getvalue(), self._author
        name = file_prefix(author.owner, author.lineage) + author.delivery_name(self._started)
        path = f"{folder_path(self._layout.folders(key))}{name}-{index}.parquet"
        return DataFile(path, content.size, len(rows), self._layout.describe(key, rows)), content

    def _issue_ticket(self) -> None:
        self._tickets.append(Ticket(self._author, self._covered + 1, self._started))
        self._covered, self._files_without_ticket = self._started, 0
