"""The Redis sink. It writes after the checkpoint, so a failed attempt leaves no key behind."""

import contextlib
import json
import logging
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import (
    OptionError,
    Parcel,
    Scope,
    StagedSink,
    Table,
    TailraceError,
    failing_at_first_start,
)
from tailrace.connectors.formats.arrays import as_mask, only, printable, spread
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.formats.raw import RAW_TYPES
from tailrace.connectors.formats.replay import upserts
from tailrace.connectors.formats.value_text import as_text
from tailrace.connectors.redis.connection import Connection
from tailrace.connectors.redis.layout import Layout
from tailrace.connectors.redis.listing import KEYS_IN_A_SCAN, pattern_of, scan_fields, scan_keys
from tailrace.connectors.redis.options import RedisSinkOptions
from tailrace.connectors.redis.script import APPLY, MARKERS, PROBE
from tailrace.connectors.support.reconciling import RECONCILE_ADVICE

logger = logging.getLogger(__name__)

_CELLS_IN_A_PARCEL = 16_384


class RedisSink(StagedSink[RedisSinkOptions]):
    """Keeps keys equal to a query's rows, or adds the rows to lists, exactly once."""

    options_model = RedisSinkOptions
    identity_options = ("target", "target.key_prefix", "target.key_column", "target.field_column")
    address_options = ("address",)
    ticket_options = ("target.operation",)
    # Redis serves no one else while it applies a parcel.
    parcel_bytes = 4 << 20

    def __init__(self, options: RedisSinkOptions, table: Table) -> None:
        self._layout = layout = Layout(options, table)
        self._is_list = options.target == "list"
        if not self._is_list and {"operation", "max_length"} & options.model_fields_set:
            raise OptionError(
                "target", "target.operation and target.max_length need target = 'list'."
            )
        if self._is_list and table.reconcile:
            raise OptionError("reconcile", "A list cannot be reconciled. Remove the option.")
        super().__init__(options, replace(table, primary_key=layout.identity))
        columns = table.schema.names
        if options.format in RAW_TYPES and len(columns) > 1:
            columns = [name for name in columns if name not in layout.identity]
        self._encoder = MessageEncoder(options, replace(table, changes=False), columns)
        self._width = len(columns) if layout.is_row_hash else 1 + bool(layout.field_column)
        self.parcel_rows = _CELLS_IN_A_PARCEL // (self._width + 1)
        self._closing = contextlib.ExitStack()

    @property
    def accepts_changes(self) -> bool:
        return not self._is_list

    def check(self) -> None:
        with contextlib.closing(Connection(self.options, self.table)) as connection:
            connection.run_once(_probe)
        self._encoder.check()

    def begin(self, writer: str) -> None:
        connection = Connection(self.options, self.table)
        with failing_at_first_start(self.runtime.is_first_start), contextlib.closing(connection):
            connection.run_once(_probe)
            connection.run_once(lambda client: client.hsetnx(_marker_of(writer)[0], "attempt", 0))

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Each row's key, and then its cells."""
        layout = self._layout
        rows, is_deleted = batch, np.zeros(len(batch), np.bool_)
        if not self._is_list:
            rows, is_deleted = upserts(batch, self.table)
        for name in layout.identity:
            if (has_no_key := as_mask(rows[name].is_null())).any():
                refused = rows.filter(has_no_key & ~is_deleted)
                self.reject(refused, pa.repeat(f"its key's column {name} is NULL", len(refused)))
                rows, is_deleted = rows.filter(~has_no_key), is_deleted[~has_no_key]
        if layout.is_row_hash:
            cells = [only(as_text(column), ~is_deleted) for column in rows.columns]
        else:  # A deletion may have NULL in a column that the format requires.
            values = self._encoder.encode(rows.filter(~is_deleted)).values
            cells = [spread(values, np.flatnonzero(~is_deleted), len(rows))]
        if layout.field_column:
            cells.append(layout.fields(rows))
        names = ["key", *(f"cell_{place}" for place in range(self._width))]
        return pa.record_batch([layout.keys(rows), *(c.cast(pa.binary()) for c in cells)], names)

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        batch = pa.concat_batches(rows.to_batches())
        while isinstance(outcome := self._apply(parcel, batch), list):
            refused = batch.take(outcome)
            self.reject(
                pa.record_batch({"key": refused[0], "value": printable(refused[1])}),
                pa.repeat(f"its key does not hold a {self.options.target}", len(outcome)),
            )
            batch = batch.take(np.delete(np.arange(len(batch)), outcome))
        if outcome < parcel.number - 1:
            self._warn_of_loss()

    def is_published(self, parcel: Parcel) -> bool:
        markers, attempt, writer = _marker_of(parcel.writer)
        latest, applied = self._connection.run(lambda c: c.hmget(markers, ["attempt", writer]))
        if latest is None:  # The writer set it as it began, so Redis has been emptied since.
            self._warn_of_loss()
            return True
        return int(latest) > attempt or int(applied or 0) >= parcel.number

    def list_keys(self) -> Generator[pa.RecordBatch, None, None]:
        layout, connection, schema = self._layout, self._connection, self.table.schema
        for keys in filter(len, scan_keys(connection, self._pattern, self.options.target)):
            for page in scan_fields(connection, keys) if layout.field_column else [(keys, None)]:
                yield layout.identities(schema, *page)

    def earlier_output(self, scope: Scope) -> str | None:
        """Name the lists that earlier lineages wrote. Other targets are simply overwritten."""
        if scope.attempt <= 1 or self.table.reconcile:
            self._warn_of_keys()
            return None
        own = f"{MARKERS}{scope.owner}-{scope.lineage}".encode()
        pattern = self._pattern

        def has_written(client: Any) -> bool:
            others = (each for each in _markers_of(client, scope.owner) if each != own)
            # Beside the attempt, the hash has a field for each writer that has committed.
            return any(client.hlen(each) > 1 for each in others)

        def has_some(client: Any) -> bool:
            keys = client.scan_iter(pattern, KEYS_IN_A_SCAN)
            return has_written(client) and any(client.type(key) == b"list" for key in keys)

        if not self._is_list:
            with contextlib.suppress(TailraceError):  # Without the right to scan, assume so.
                if not self._connection.run_once(has_written):
                    return None
            self._warn_that_keys_stay()
            return None
        with failing_at_first_start():
            is_found = self._connection.run_once(has_some)
        return f"the lists {pattern} of {self._connection.name}" if is_found else None

    def check_removal(self, scope: Scope) -> None:
        if place := self.earlier_output(scope):
            raise TailraceError(
                f"Table {self.table.name} cannot tell its own rows from others in {place}. Nothing "
                "was changed. Delete those lists, or to add the rows to them again, delete the "
                f"keys {MARKERS}{scope.owner}-*."
            )

    def forget(self) -> None:
        def delete_markers(client: Any) -> None:
            if markers := _markers_of(client, self.runtime.scope.owner):
                client.delete(*markers)

        self._connection.run_once(delete_markers)

    def close(self) -> None:
        self._closing.close()

    @cached_property
    def _connection(self) -> Connection:
        return self._closing.enter_context(contextlib.closing(Connection(self.options, self.table)))

    @property
    def _pattern(self) -> str:
        """The SCAN pattern of the keys that it may write."""
        has_columns = set(self._layout.identity) - {self._layout.field_column}
        return pattern_of(self.options.key_prefix) + "*" * bool(has_columns)

    def _warn_of_keys(self) -> None:
        """Warn if one page of a scan has keys. A whole scan of a large database is slow."""
        if not (self.table.changes and self.options.key_prefix) or self.table.reconcile:
            return
        with contextlib.suppress(TailraceError):  # Opening a writer reports what is wrong.
            if self._connection.run_once(lambda c: c.scan(0, self._pattern, KEYS_IN_A_SCAN)[1]):
                self._warn_that_keys_stay()

    def _warn_that_keys_stay(self) -> None:
        logger.warning(
            "Any earlier keys %s of %s stay, unless they are written again.%s",
            *(self._pattern, self._connection.name, f" {RECONCILE_ADVICE}" * self.table.changes),
        )

    def _warn_of_loss(self) -> None:
        logger.warning(
            "%s has lost some of what table %s wrote to it. A key is rewritten when it changes.",
            self._connection.name,
            self.table.name,
        )

    def _apply(self, parcel: Parcel, rows: pa.RecordBatch) -> int | list[int]:
        markers, attempt, writer = _marker_of(parcel.writer)
        job = {"attempt": attempt, "writer": writer, "number": parcel.number, **self._settings()}
        by_column = pc.binary_join_element_wise(b"=", pa.concat_arrays(rows.columns[1:]), b"")
        row_by_row = np.arange(len(by_column)).reshape(self._width, len(rows)).T.ravel()
        cells = by_column.fill_null(b"").take(row_by_row).to_pylist()
        keys = [markers, *rows["key"].cast(pa.binary()).to_pylist()]
        outcome: int | list[int] = self._connection.run(
            lambda client: client.eval(APPLY, len(keys), *keys, json.dumps(job), *cells)
        )
        return outcome

    def _settings(self) -> dict[str, Any]:
        options = self.options
        shape = "field" if self._layout.field_column else options.target
        settings = {"shape": shape, "width": self._width, "names": self.table.schema.names}
        appends = options.operation == "append"
        settings["push"] = "RPUSH" if appends else "LPUSH"
        if most := options.max_length:
            settings["trim"] = [-most, -1] if appends else [0, most - 1]
        if options.ttl_seconds:
            settings["ttl"] = options.ttl_seconds
        return settings


def _probe(client: Any) -> None:
    """The cheapest call that needs what a commit does: a login, scripts and the markers' keys."""
    client.eval(PROBE, 1, f"{MARKERS}check")


def _markers_of(client: Any, owner: str) -> list[bytes]:
    """The keys of a pipeline's marker hashes, one for each lineage."""
    return list(client.scan_iter(f"{MARKERS}{owner}-*", KEYS_IN_A_SCAN))


def _marker_of(writer: str) -> tuple[str, int, str]:
    """A writer's marker: the key of its hash, the writer's attempt, and its field."""
    owner, lineage, attempt, field = writer.split("-", 3)
    return f"{MARKERS}{owner}-{lineage}", int(attempt), field
