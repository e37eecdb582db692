"""Builds chunks of row edits from the text of a table's rows and changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Chunk, Edits, Indices, TailraceError, batch_of
from tailrace.connectors.formats.arrays import concat_text, evaluate, only
from tailrace.connectors.formats.errors import first_error, problems_of
from tailrace.connectors.formats.value_text import reject_json
from tailrace.connectors.postgres_cdc import pgoutput
from tailrace.connectors.postgres_cdc.catalog import TableInfo
from tailrace.connectors.postgres_cdc.pgoutput import Messages, Relation
from tailrace.connectors.postgres_cdc.position import lsn_text
from tailrace.connectors.postgres_cdc.values import read_values

Texts = Mapping[str, pa.Array]


@dataclass(frozen=True)
class Stamps:
    """The metadata of some records: each one's operation, LSN, commit time and transaction."""

    lsns: Indices
    times_us: Indices
    transactions: Indices
    """The transaction ids, which are 0 in a snapshot."""
    kinds: Indices
    """The pgoutput message types, which are 0 in a snapshot."""

    @classmethod
    def of_snapshot(cls, count: int, lsn: int, time_us: int) -> "Stamps":
        return cls(*(np.full(count, each) for each in (lsn, time_us, 0, 0)))

    @classmethod
    def of_changes(cls, messages: Messages, numbers: Indices) -> "Stamps":
        fields = (messages.lsns, messages.times_us, messages.ids, messages.kinds)
        return cls(*(each[numbers] for each in fields))

    def column(self, key: str) -> pa.Array:
        if key == "op":
            places = np.select([self.kinds == pgoutput.INSERT, self.kinds != 0], [1, 2])
            return pa.array(["r", "c", "u"]).take(places)
        if key == "txid":
            return pa.array(self.transactions, mask=self.transactions == 0)
        if key == "lsn":
            return pa.array(self.lsns)
        return pa.array(self.times_us, pa.timestamp("us", "UTC"))


class Chunks:
    """Builds the chunks of one table.

    A row's id is its key's text. With no key it is a digest of the values read.
    """

    def __init__(self, table: TableInfo, schema: pa.Schema, metadata: Sequence[str]) -> None:
        self._table = table
        self._fields = list(zip(table.own_names(schema.names), schema, strict=True))
        self._metadata = metadata
        self.names = list(dict.fromkeys([*table.key, *(name for name, _ in self._fields)]))
        """The names of the PostgreSQL columns that are read: the key's and the declared ones."""
        self._identity = table.key or sorted(self.names)
        for name, field in self._fields:
            if pa.types.is_list(field.type) and not table.type_of(name).dimensions:
                raise TailraceError(
                    f'The column "{name}" of {table.name} is not an array. Declare it as TEXT, '
                    "and cast it in a computed column."
                )

    def can_read(self, relation: Relation) -> bool:
        """Whether changes with these columns mean what the table's rows now do."""
        expected = [(n, each.type) for n, each in self._table.columns.items() if n in self.names]
        found = [(name, kind) for name, kind in relation.types.items() if name in self.names]
        has_key = bool(self._table.key) and relation.identity >= set(self._table.key)
        return found == expected and (has_key or relation.has_full_identity)

    def of_rows(self, texts: Texts, stamps: Stamps, generation: int) -> Chunk:
        count = len(stamps.lsns)
        edits = Edits(pa.nulls(count, pa.binary()), self._ids(texts, count), {}, generation)
        return self._chunk(texts, stamps, edits)

    def nothing(self, generation: int) -> Chunk:
        """An empty chunk, for a poll that gives no rows although more are waiting."""
        texts = dict.fromkeys(self.names, pa.nulls(0, pa.string()))
        return self.of_rows(texts, Stamps.of_snapshot(0, 0, 0), generation)

    def clearing(self, stamps: Stamps, generation: int) -> Chunk:
        texts, none = dict.fromkeys(self.names, pa.nulls(1, pa.string())), pa.nulls(1, pa.binary())
        return self._chunk(texts, stamps, Edits(none, none, {}, generation))

    def of_changes(
        self, messages: Messages, numbers: Indices, relation: Relation, generation: int
    ) -> Chunk:
        stamps, count = Stamps.of_changes(messages, numbers), len(numbers)
        old, new = (
            dict(zip(relation.types, row, strict=True))
            for row in messages.rows(numbers, len(relation.types))
        )
        new = {name: new[name].replacing(new[name].are_unchanged, old[name]) for name in self.names}
        if self._table.key:  # An update has an old row only if it needs one.
            old = {name: new[name].replacing(True, old[name]) for name in self._identity}
        texts = {name: messages.text(cells) for name, cells in new.items()}
        before = self._ids({name: messages.text(old[name]) for name in self._identity}, count)
        unchanged = {field.name: new[name].are_unchanged for name, field in self._fields}
        edits = Edits(
            only(before, stamps.kinds != pgoutput.INSERT),
            only(self._ids(texts, count), stamps.kinds != pgoutput.DELETE),
            {name: is_kept for name, is_kept in unchanged.items() if is_kept.any()},
            generation,
        )
        return self._chunk(texts, stamps, edits)

    def _ids(self, texts: Texts, count: int) -> pa.Array:
        """Each row's binary id. No text holds 0x00 or 0xFF, so those mark separators and NULL."""
        parts = [texts[name].view(pa.binary()).fill_null(b"\xff") for name in self._identity]
        if len(parts) == 1 and self._table.key:
            return parts[0]
        joined = pc.binary_join_element_wise(*parts, pa.repeat(b"", count), b"\0")
        return joined if self._table.key or not count else evaluate("unhex(sha256(value))", joined)

    def _chunk(self, texts: Texts, stamps: Stamps, edits: Edits) -> Chunk:
        read = [
            read_values(texts[name], self._table.type_of(name), field)
            for name, field in self._fields
        ]
        columns = [*(each.values for each in read), *map(stamps.column, self._metadata)]
        names = [*(field.name for _, field in self._fields), *self._metadata]
        schema = pa.schema(zip(names, (column.type for column in columns), strict=True))
        problems = problems_of(first_error(each.errors for each in read))

        def describe(records: Indices) -> tuple[pa.Array, pa.Array]:
            lsns, places = np.unique(stamps.lsns[records], return_inverse=True)
            kinds = pc.if_else(stamps.kinds[records] == 0, "snapshot", "commit")
            lsn_texts = pa.array(map(lsn_text, lsns.tolist()), pa.string()).take(places)
            positions = concat_text(f"{self._table.name} ", kinds, " ", lsn_texts)
            columns = [text.take(records) for text in texts.values()]
            rows = batch_of(columns, pa.schema(dict.fromkeys(texts, pa.string())), len(records))
            return positions, reject_json(rows, ascii_keys=True)

        return Chunk(batch_of(columns, schema, len(stamps.lsns)), describe, problems, edits=edits)
