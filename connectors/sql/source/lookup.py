"""Asks the database for the rows of many keys at once."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.connectors import IndexedRows, Lookup, TailraceError
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import Relation, bind
from tailrace.connectors.sql.database import Database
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
