"""Debezium's change events to weighted rows, from an array with one message in each element."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.debezium.values import ValueReader
from tailrace.connectors.formats.json.decoder import (
    broken_objects,
    holds_decimal,
    read_objects,
    starts_with,
    texts_at,
)
from tailrace.connectors.formats.json.unpacking import has_long_number, quote_long_numbers
from tailrace.connectors.formats.options import ValueOptions
from tailrace.connectors.formats.values.arrays import (
    Mask,
    as_mask,
    concat_text,
    evaluate,
    matches,
    only,
    spread,
    utf8_or_null,
)
from tailrace.connectors.formats.values.faults import (
    Changes,
    Column,
    Decoded,
    Faults,
    fault_where,
    faults_of_parents,
    first_fault,
    with_inference_advice,
)
from tailrace.connectors.formats.values.missing_columns import KeyWatch
from tailrace.connectors.formats.values.scalars import read_scalars
from tailrace.connectors.formats.values.spelling import Spelling
from tailrace.connectors.source import Indices, Problems, RowRecords
from tailrace.dataflow.schemas import batch_of

_TIME = pa.timestamp("us")
# Debezium's own names, then Flink's.
_MEMBER_BY_METADATA_KEY = {
    "source.ts_ms": "source.ts_ms",
    "ts_ms": "ts_ms",
    "source.timestamp": "source.ts_ms",
    "ingestion-timestamp": "ts_ms",
}
METADATA_TYPES = dict.fromkeys(_MEMBER_BY_METADATA_KEY, _TIME)

_MEMBERS = ("op", "before", "after", "source.ts_ms", "ts_ms", "source.connector")
_DECLARE_A_KEY = "declare the table's PRIMARY KEY, or have the database log whole old rows"


class Events(NamedTuple):
    """The text of each event's members."""

    op: pa.Array
    before: pa.Array
    after: pa.Array
    source_ms: pa.Array
    captured_ms: pa.Array
    connector: pa.Array
    schema_fields: pa.Array
    parsed: Mask

    @classmethod
    def parse(cls, text: pa.Array) -> Self:
        paths = [f"{root}.{member}" for root in ("$", "$.payload") for member in _MEMBERS]
        texts, parsed = texts_at(only(text, starts_with(text, "{")), [*paths, "$.schema.fields"])
        bare, wrapped = texts[: len(_MEMBERS)], texts[len(_MEMBERS) : -1]
        op, before, after, source_ms, captured_ms, connector = map(pc.coalesce, bare, wrapped)
        return cls(op, before, after, source_ms, captured_ms, connector, texts[-1], parsed)

    def has_op(self, *ops: str) -> Mask:
        return as_mask(pc.is_in(self.op, pa.array(ops)))

    def images(self, records: Indices, inserts: Mask) -> pa.Array:
        """For each row, its event's `after` if it inserts, and otherwise its `before`."""
        return pa.concat_arrays([self.before, self.after]).take(records + inserts * len(self.op))


class DebeziumDecoder:
    def __init__(
        self, schema: pa.Schema, primary_key: Sequence[str], options: ValueOptions
    ) -> None:
        self._schema = schema
        self._key = primary_key
        self._options = options
        self._spelling = replace(options.spelling, counted_times=True)
        self._watch = KeyWatch(schema)

    def decode(self, messages: pa.Array, columns: Sequence[str]) -> Decoded:
        """Decode these columns of binary messages. A tombstone is no record."""
        schema = pa.schema([self._schema.field(name) for name in columns])
        text = _without_leading_nulls(utf8_or_null(messages))
        events = Events.parse(text)
        present = as_mask(messages.is_valid()) & ~_is_tombstone(text, events)
        retracts = events.has_op("u", "d") & starts_with(events.before, "{")
        inserts = events.has_op("c", "r", "u") & starts_with(events.after, "{")
        # Two places for each event put an update's retraction before its insertion.
        places = np.flatnonzero(np.column_stack([retracts, inserts]))
        row_events, row_inserts = places // 2, places % 2 == 1

        values, row_faults = self._read_rows(text, events, row_events, row_inserts, schema)
        times = _read_times(events)
        faults = first_fault(
            [
                broken_objects(text, events.parsed),
                _bad_ops(events),
                _missing_images(events, retracts, inserts),
                None if self._key else self._partial_retractions(events, retracts),
                faults_of_parents(row_faults, row_events, len(text)),
                *(time.faults for time in times.values()),
            ]
        )
        records, problems = np.flatnonzero(present), None
        if faults is not None and (bad := as_mask(faults.is_valid()) & present).any():
            problems = Problems(np.flatnonzero(bad[records]), faults.filter(bad))
            kept = ~bad[row_events]
            values = [column.filter(kept) for column in values]
            row_events, row_inserts = row_events[kept], row_inserts[kept]
        row_times = {member: time.values.take(row_events) for member, time in times.items()}
        changes = Changes(
            RowRecords((np.cumsum(present) - 1)[row_events], len(records)),
            pa.array(np.where(row_inserts, 1, -1), pa.int64()),
            {key: row_times[member] for key, member in _MEMBER_BY_METADATA_KEY.items()},
        )
        rows = batch_of(values, schema, len(row_events))
        if row_inserts.any():
            self._watch.look(events.after, rows)
        return Decoded(rows, problems, records, changes)

    def _read_rows(
        self, text: pa.Array, events: Events, records: Indices, inserts: Mask, schema: pa.Schema
    ) -> tuple[list[pa.Array], Faults]:
        images = events.images(records, inserts)
        exact = [field for field in schema if holds_decimal(field.type)]
        columns: dict[str, Column] = {}
        if exact and (long := has_long_number(text) & events.parsed).any():
            # Taking a row out of its event has rounded these numbers.
            quoted = Events.parse(quote_long_numbers(only(text, long))).images(records, inserts)
            columns, _ = self._read_columns(pc.coalesce(quoted, images), exact)
        others, parsed = self._read_columns(images, [f for f in schema if f.name not in columns])
        columns |= others
        faults = [fault_where(~parsed, '"before" or "after" is not a JSON object')]
        is_debeziums = as_mask(pc.coalesce(events.connector, events.source_ms).is_valid())[records]
        schemas = pc.dictionary_encode(events.schema_fields).take(records)
        reader = ValueReader(self._options, self._schema.names, images, schemas, is_debeziums)
        for field in schema:
            columns[field.name] = reader.mended(columns[field.name], field)
            found = with_inference_advice(columns[field.name], field)
            if found is not None and self._key and field.name not in self._key:
                found = only(found, inserts)  # Only a retraction's key counts.
            faults.append(found)
        return [columns[name].values for name in schema.names], first_fault(faults)

    def _read_columns(
        self, images: pa.Array, fields: Sequence[pa.Field]
    ) -> tuple[dict[str, Column], Mask]:
        columns, parsed = read_objects(images, fields, self._schema.names, "", self._spelling)
        return {field.name: column for field, column in zip(fields, columns, strict=True)}, parsed

    def _partial_retractions(self, events: Events, retracts: Mask) -> Faults:
        """With no key, only the whole old row says which row goes."""
        is_update = events.has_op("u")
        absent = fault_where(is_update & ~retracts, f'the update has no "before"; {_DECLARE_A_KEY}')
        if not retracts.any():
            return absent
        names = self._schema.names
        lacking = ~_has_members(only(events.before, retracts), names) & retracts[:, None]
        if (doubtful := lacking.any(axis=1) & is_update).any():
            # A column that neither side has was added to the table later.
            lacking[doubtful] &= _has_members(events.after.filter(doubtful), names)
        rows = np.flatnonzero(lacking.any(axis=1))
        first_lacking = pa.array(names, pa.string()).take(lacking[rows].argmax(axis=1))
        details = concat_text('"before" has no column "', first_lacking, f'"; {_DECLARE_A_KEY}')
        return first_fault([absent, spread(details, rows, len(retracts))])


def _without_leading_nulls(text: pa.Array) -> pa.Array:
    """Among indented objects, a tombstone is cut out together with the event after it."""
    if not pc.any(pc.starts_with(text, "null")).as_py():
        return text
    return pc.replace_substring_regex(text, r"^(?:null\s+)+", "")


def _is_tombstone(text: pa.Array, events: Events) -> Mask:
    no_op = as_mask(events.op.is_null())
    if not no_op.any():
        return no_op
    objects = only(text, no_op & events.parsed)
    has_null_payload = as_mask(evaluate("json_type(value, '$.payload') = 'NULL'", objects))
    return has_null_payload | matches(only(text, no_op), r"^\s*(?:null\s*)?$")


def _bad_ops(events: Events) -> Faults:
    unknown = ~events.has_op("c", "r", "u", "d")
    if not unknown.any():
        return None
    shown = pc.utf8_slice_codeunits(only(events.op, unknown), 0, 20)
    return first_fault(
        [
            fault_where(as_mask(events.op.is_null()), 'not a Debezium event: it has no "op"'),
            fault_where(events.has_op("t"), "a truncate does not say which rows it removes"),
            concat_text('unknown op "', shown, '"; the ops are c, r, u and d'),
        ]
    )


def _missing_images(events: Events, retracts: Mask, inserts: Mask) -> Faults:
    is_delete = events.has_op("d")
    needs_before = is_delete | events.has_op("u") & as_mask(events.before.is_valid())
    return first_fault(
        [
            fault_where(~is_delete & ~inserts, '"after" is missing or not a JSON object'),
            fault_where(needs_before & ~retracts, '"before" is missing or not a JSON object'),
        ]
    )


def _read_times(events: Events) -> dict[str, Column]:
    texts = {"source.ts_ms": events.source_ms, "ts_ms": events.captured_ms}
    spelling = Spelling(timestamp_format="unix_millis")
    return {name: read_scalars(text, _TIME, name, spelling) for name, text in texts.items()}


def _has_members(objects: pa.Array, names: Sequence[str]) -> Mask:
    """For each object and name, whether it has that key in any letter case, even as null."""
    key_lists = evaluate("json_keys(try_cast(value AS JSON))", objects)
    places = pc.index_in(pc.utf8_lower(key_lists.flatten()), pc.utf8_lower(pa.array(names)))
    owners = np.asarray(pc.list_parent_indices(key_lists))[as_mask(places.is_valid())]
    found = np.zeros((len(objects), len(names)), np.bool_)
    found[owners, np.asarray(places.drop_null())] = True
    return found
