"""Lists the keys of the table that a sink writes, so that the engine can reconcile it."""

import contextlib
from collections.abc import Generator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import TailraceError
from tailrace.connectors.formats.arrays import as_mask, matches, only
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.sql.catalog import Binding, Relation
from tailrace.connectors.sql.database import Database
from tailrace.connectors.sql.source.decoding import PageSize, as_stored, decode


class StoredKeys:
    """A table's keys, as the declared columns would hold them. Build it inside a transaction.

    A key that the database spelt differently from the query would be taken for a ghost, and its
    deletion would remove the query's row. So such columns and such keys are refused.
    """

    def __init__(self, database: Database, relation: Relation, key: Sequence[Binding]) -> None:
        self._database, self._name, self._key = database, relation.name, key
        texts = [each for each in key if pa.types.is_string(each.field.type)]
        for each in texts:
            if not database.compares_text_exactly(relation, each.column):
                raise self._refusal(
                    f"its column {each.column.sql} takes different texts for the same key. Give "
                    "the column a plain text type with the default collation"
                )
        self._respelt = {each.field.name: database.respelt_text(each.column) for each in texts}

    def check(self, keys: pa.RecordBatch) -> None:
        """Raise if the database would list one of these keys in another spelling."""
        for name, patterns in self._respelt.items():
            if patterns:
                taken, listed = (matches(keys[name], each) for each in patterns)
                if len(found := keys[name].filter(taken & ~listed)):
                    raise self._refusal(
                        f"it stores the key {name} = {found[0].as_py()!r} in another spelling. "
                        "Have the query spell its keys as the database does, as with lower() for a "
                        "uuid or rtrim() for a char"
                    )

    def listed(self) -> Generator[pa.RecordBatch, None, None]:
        """Every key, from one snapshot. One that a deletion could not name has a NULL."""
        database, size = self._database, PageSize()
        names = [each.field.name for each in self._key]
        selected = ", ".join(database.selected(each.column, each.field.type) for each in self._key)
        with database.transaction(f"list the keys of the table {self._name}"):
            pages = database.stream(f"SELECT {selected} FROM {self._name.sql} t", lambda: size.rows)
            with contextlib.closing(pages):
                for page in pages:
                    size.note(stored := as_stored(page, names))
                    yield pa.record_batch(list(map(self._read, self._key, stored.columns)), names)
        database.close()

    def _read(self, binding: Binding, stored: pa.Array) -> pa.Array:
        values, errors = decode(stored, binding.field, ParseOptions())
        if errors is not None:
            values = only(values, as_mask(errors.is_null()))
        # As text, '007' is not the key 7, although it reads as that.
        if (written := self._database.stored_text(values, binding.column)) is not None:
            texts = stored if stored.type == pa.binary() else stored.cast(pa.string())
            values = only(values, as_mask(pc.equal(written.cast(texts.type), texts)))
        return values

    def _refusal(self, reason: str) -> TailraceError:
        return TailraceError(
            f"Cannot reconcile the table {self._name} in {self._database.address}: {reason}, or "
            "remove the option 'reconcile'. No row was deleted."
        )
