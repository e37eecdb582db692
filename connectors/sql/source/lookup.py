"""Looks up the rows of many keys at once in the database, and caches the answers."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import IndexedRows, Lookup, TailraceError
from tailrace.connectors.formats.replay import replay
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import Relation, bind
from tailrace.connectors.sql.database import Database
from tailrace.connectors.sql.options import SqlSourceOptions
from tailrace.connectors.sql.source.decoding import as_stored, chunk_of, key_texts

# SQLite takes 32,766 parameters.
_VALUES_PER_QUERY = 10_000


class SqlLookup(Lookup):
    """Looks up the rows of just the keys asked for. Its schema includes the key's columns."""

    def __init__(
        self,
        database: Database,
        relation: Relation,
        key_columns: Sequence[str],
        schema: pa.Schema,
        parsing: ParseOptions,
    ) -> None:
        self._database, self._schema, self._parsing = database, schema, parsing
        self._name, self._key_columns = str(relation.name), list(key_columns)
        bindings = bind(schema, relation)
        self._key = [bindings[schema.get_field_index(name)] for name in key_columns]
        selected = ", ".join(database.selected(each.column, each.field.type) for each in bindings)
        self._sql = f"SELECT {selected} FROM {relation.name.sql} t"

    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        step = _VALUES_PER_QUERY // len(self._key)
        return pa.concat_batches(
            [self._fetch_some(keys.slice(start, step)) for start in range(0, len(keys), step)]
        )

    def _fetch_some(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        condition, values = self._database.matching(self._key, keys)
        rows = self._database.run(
            f"look up rows of the table {self._name}",
            lambda: self._database.select(f"{self._sql} WHERE {condition}", values),
        )
        if not rows:
            return pa.RecordBatch.from_pylist([], self._schema)
        stored = as_stored(rows, self._schema.names)
        found = stored.select(self._key_columns)
        chunk = chunk_of(
            stored, self._schema, self._parsing, lambda bad: key_texts(self._name, found.take(bad))
        )
        if chunk.problems:
            [position], _ = chunk.describe(chunk.problems.records[:1])
            raise TailraceError(
                f"A lookup found bad data in {position}: {chunk.problems.details[0]}"
            )
        # The database may take keys for equal that we do not, as when it ignores letter case.
        return IndexedRows(chunk.batch, self._key_columns, self._schema.names).fetch(keys)


# An entry is a row or a missing key. No declared column can have these names.
_IS_ROW, _ASKED_AT = "\0is_row", "\0asked_at"
_INDEX_BYTES_PER_ENTRY = 16
# Making room costs as much as the cache holds, so it is done seldom.
_SHARE_KEPT = 0.75


class _Run:
    def __init__(self, entries: pa.RecordBatch, key_columns: Sequence[str]) -> None:
        self.entries = entries
        self.index = IndexedRows(entries, key_columns, entries.schema.names)
        self.size = entries.nbytes + len(entries) * _INDEX_BYTES_PER_ENTRY


class CachedLookup(Lookup):
    """A cache in front of another lookup, which must return only the rows of the keys asked for.

    All the entries of a key have one age.
    """

    def __init__(
        self,
        lookup: Lookup,
        key_columns: Sequence[str],
        schema: pa.Schema,
        options: SqlSourceOptions,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._lookup, self._key, self._schema = lookup, list(key_columns), schema
        self._options, self._clock = options, clock
        self._runs: list[_Run] = []
        """The cached entries in runs, the oldest first. Each is over twice as long as the next."""

    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        if not self._options.cache_ttl:
            return self._lookup.fetch(keys)
        now, keys = self._clock(), keys.rename_columns(self._key)
        found = [self._fresh(run.index.fetch(keys), now) for run in self._runs]
        if len(unknown := self._absent_from(keys, found)):
            found.append(self._ask(unknown, now))
            self._keep(found[-1], now)
        entries = pa.concat_batches(found)
        rows = entries.filter(entries[_IS_ROW]).columns[: len(self._schema)]
        return pa.RecordBatch.from_arrays(rows, schema=self._schema)

    def _fresh(self, entries: pa.RecordBatch, now: float) -> pa.RecordBatch:
        oldest = now - self._options.cache_ttl.total_seconds()
        return entries.filter(pc.greater(entries[_ASKED_AT], oldest))

    def _absent_from(self, keys: pa.RecordBatch, others: list[pa.RecordBatch]) -> pa.RecordBatch:
        """The keys that are in none of the other batches."""
        changes = [
            pa.record_batch(
                [*rows.select(self._key).columns, np.full(len(rows), weight)], [*self._key, "\0"]
            )
            for rows, weight in [(keys, 1), *((rows, -1) for rows in others)]
        ]
        return replay(pa.concat_batches(changes), self._key)

    def _ask(self, keys: pa.RecordBatch, now: float) -> pa.RecordBatch:
        rows = self._lookup.fetch(keys)
        missing = self._absent_from(keys, [rows]) if self._options.caches_misses else keys[:0]
        count, columns = len(rows) + len(missing), []
        for field, values in zip(self._schema, rows.columns, strict=True):
            is_key = field.name in self._key
            filler = missing[field.name] if is_key else pa.nulls(len(missing), field.type)
            columns.append(pa.concat_arrays([values, filler]))
        columns += [np.arange(count) < len(rows), np.full(count, now)]
        return pa.record_batch(columns, [*self._schema.names, _IS_ROW, _ASKED_AT])

    def _keep(self, entries: pa.RecordBatch, now: float) -> None:
        runs = self._runs
        while runs and len(runs[-1].entries) <= 2 * len(entries):
            entries = pa.concat_batches([self._fresh(runs.pop().entries, now), entries])
        runs.append(_Run(entries, self._key))
        while (fullness := self._fullness()) > 1:
            entries = pa.concat_batches([self._fresh(run.entries, now) for run in runs])
            ages = np.asarray(entries[_ASKED_AT])
            dropped = len(ages) - int(sum(len(r.entries) for r in runs) * _SHARE_KEPT / fullness)
            if dropped > 0:  # Whole answers go, or a key would be left with some of its rows.
                entries = entries.filter(ages > ages[dropped - 1])
            runs[:] = [_Run(entries, self._key)] if len(entries) else []

    def _fullness(self) -> float:
        rows = sum(len(run.entries) for run in self._runs) / (self._options.cache_rows + 0.5)
        return max(rows, sum(run.size for run in self._runs) / (self._options.cache_bytes + 0.5))
