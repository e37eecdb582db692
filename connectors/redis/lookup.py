"""Finds rows by key, with one round trip for many keys."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from tailrace.connectors import (
    Indices,
    Lookup,
    OptionError,
    Reader,
    Source,
    Split,
    Table,
    TailraceError,
    batch_of,
    failing_at_first_start,
)
from tailrace.connectors.formats.arrays import as_mask, utf8_or_null
from tailrace.connectors.formats.message_decoder import MessageDecoder
from tailrace.connectors.formats.values import read_scalars
from tailrace.connectors.redis.connection import Connection
from tailrace.connectors.redis.layout import Layout
from tailrace.connectors.redis.options import RedisLookupOptions

_KEYS_IN_A_TRIP = 8192


class RedisSource(Source[RedisLookupOptions]):
    """A Redis table that a lookup join reads. It cannot be scanned."""

    options_model = RedisLookupOptions
    bounded = True
    supports_lookup = True
    lookup_only = True

    def __init__(self, options: RedisLookupOptions, table: Table) -> None:
        super().__init__(options, table)
        if options.target == "list":
            raise OptionError("target", "A list cannot be looked up.")
        self.layout = Layout(options, table)
        stored = pa.schema(each for each in table.schema if each.name not in self.layout.identity)
        self.decoder = MessageDecoder(options, replace(table, schema=stored, primary_key=()))
        self.table = replace(table, primary_key=self.layout.identity)

    def open_lookup(self, key_columns: Sequence[str], columns: Sequence[str]) -> Lookup:
        return RedisLookup(self, columns)

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        return []

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        raise NotImplementedError("RedisSource has no splits")


class RedisLookup(Lookup):
    """Fetches and decodes the rows of a batch of keys."""

    def __init__(self, source: RedisSource, columns: Sequence[str]) -> None:
        self._source, self._layout = source, source.layout
        self._schema = pa.schema(source.table.schema.field(name) for name in columns)
        self._decoded = [name for name in columns if name not in self._layout.identity]
        self._connection = Connection(source.options, source.table)
        with failing_at_first_start(source.runtime.is_first_start):
            self._connection.run_once(lambda client: client.ping())

    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        # A join may test more columns than the key's, and then the same key comes more than once.
        identity = list(self._layout.identity)
        if keys.num_columns > len(identity):
            distinct = pa.table(keys).group_by(identity, use_threads=False).aggregate([])
            keys = pa.concat_batches(distinct.to_batches())
        starts = range(0, len(keys), _KEYS_IN_A_TRIP)
        return pa.concat_batches([self._fetch(keys.slice(at, _KEYS_IN_A_TRIP)) for at in starts])

    def close(self) -> None:
        self._connection.close()

    def _fetch(self, wanted: pa.RecordBatch) -> pa.RecordBatch:
        keys = self._layout.keys(wanted)
        if self._layout.is_row_hash:
            found, values = self._from_hashes(keys)
        elif self._layout.field_column:
            fields = self._layout.fields(wanted)
            found, values = self._from_texts(self._each("HGET", keys, fields), keys)
        else:
            found, values = self._from_texts(self._strings(keys), keys)
        columns = []
        for field in self._schema:
            columns.append(
                values[field.name] if field.name in values else wanted[field.name].take(found)
            )
            if columns[-1].null_count and not field.nullable:
                first = found[np.argmax(as_mask(columns[-1].is_null()))]
                self._fail(keys[first], f'the column "{field.name}" is NOT NULL, but has no value')
        return batch_of(columns, self._schema, len(found))

    def _strings(self, keys: pa.Array) -> list[bytes | None]:
        texts: list[bytes | None] = self._connection.run(lambda c: c.mget(keys.to_pylist()))
        # MGET passes over a key of another type, where GET fails.
        absent = keys.filter(pa.array(texts, pa.binary()).is_null())
        if len(absent) and self._connection.run(lambda c: c.exists(*absent.to_pylist())):
            self._each("GET", absent)
        return texts

    def _each(self, command: str, keys: pa.Array, *more: pa.Array) -> list[Any]:
        def send(client: Any) -> list[Any]:
            pipeline = client.pipeline(transaction=False)
            for arguments in zip(*(each.to_pylist() for each in (keys, *more)), strict=True):
                pipeline.execute_command(command, *arguments)
            answers: list[Any] = pipeline.execute(raise_on_error=False)
            for place, answer in enumerate(answers):
                if isinstance(answer, Exception):
                    if not str(answer).startswith("WRONGTYPE"):
                        raise answer
                    target = self._source.options.target
                    self._fail(keys[place], f"it does not hold a {target}; see the option 'target'")
            return answers

        return self._connection.run(send)

    def _from_texts(
        self, texts: list[bytes | None], keys: pa.Array
    ) -> tuple[Indices, dict[str, pa.Array]]:
        messages = pa.array(texts, pa.binary())
        chunk = self._source.decoder.chunk(messages, self._decoded, [], positions=keys.take)
        if chunk.problems:
            self._fail(keys[chunk.problems.records[0]], chunk.problems.details[0].as_py())
        found = chunk.row_records.numbers if chunk.row_records else np.arange(len(keys))
        return found, dict(zip(self._decoded, chunk.batch.columns, strict=True))

    def _from_hashes(self, keys: pa.Array) -> tuple[Indices, dict[str, pa.Array]]:
        hashes = self._each("HGETALL", keys)
        found = np.flatnonzero(np.fromiter(map(len, hashes), np.int64, len(hashes)))
        fields = pa.array(hashes, pa.struct([(name, pa.binary()) for name in self._decoded]))
        read = partial(self._read_field, keys.take(found))
        return found, {name: read(name, fields.field(name).take(found)) for name in self._decoded}

    def _read_field(self, keys: pa.Array, name: str, raw: pa.Array) -> pa.Array:
        text = utf8_or_null(raw)
        if (is_broken := as_mask(text.is_null()) & as_mask(raw.is_valid())).any():
            self._fail(keys[np.argmax(is_broken)], f'the field "{name}" is not valid UTF-8')
        kind, parsing = self._schema.field(name).type, self._source.options.parsing
        values, errors = read_scalars(text, kind, name, parsing)
        if errors is not None and len(reasons := errors.drop_null()):
            self._fail(keys.filter(errors.is_valid())[0], reasons[0].as_py())
        return values

    def _fail(self, key: pa.Scalar, reason: str) -> NoReturn:
        raise TailraceError(
            f"Table {self._source.table.name} cannot read the key {key.as_py()[:200]!r} of "
            f"{self._connection.name}: {reason}."
        )
