"""Decodes Debezium's change events into weighted rows, from an array of messages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices, OptionError, Problems, Revisions, RowRecords, batch_of
from tailrace.connectors.formats.arrays import (
    Mask,
    as_mask,
    concat_text,
    evaluate,
    matches,
    only,
    spread,
    utf8_or_null,
)
from tailrace.connectors.formats.debezium.events import (
    OPS,
    Events,
    has_members,
    keyed_revisions,
    keyless_revisions,
    with_doubts,
)
from tailrace.connectors.formats.debezium.placeholders import left_null, without_placeholders
from tailrace.connectors.formats.debezium.values import ValueReader
from tailrace.connectors.formats.errors import (
    Changes,
    Column,
    Decoded,
    RowErrors,
    error_where,
    errors_of_parents,
    first_error,
    with_inference_advice,
)
from tailrace.connectors.formats.json.decoder import broken_objects
from tailrace.connectors.formats.json.key_checks import MismatchCheck
from tailrace.connectors.formats.options import ValueOptions, encodings_of
from tailrace.connectors.formats.values import ParseOptions, read_scalars
from tailrace.connectors.formats.values.columns import KeyWatch, fold
from tailrace.connectors.formats.values.nested import (
    has_long_decimal,
    holds_decimal,
    quote_long_numbers,
    read_objects,
    starts_with,
)
from tailrace.dataflow.changes.unchanged import NO_ROW, column_of_path, completed

_TIME = pa.timestamp("us")
# Debezium's own names, then Flink's.
_MEMBER_BY_METADATA_KEY = {
    "source.ts_ms": "source.ts_ms",
    "ts_ms": "ts_ms",
    "source.timestamp": "source.ts_ms",
    "ingestion-timestamp": "ts_ms",
}
EVENT_METADATA_TYPES = dict.fromkeys(_MEMBER_BY_METADATA_KEY, _TIME)

_DECLARE_A_KEY = "declare the table's PRIMARY KEY, or have the database log whole old rows"


class _Images(NamedTuple):
    """The rows that events retract and insert."""

    events: Indices
    inserts: Mask
    columns: dict[str, pa.Array]
    kept: dict[str, Mask]
    errors: RowErrors


class DebeziumDecoder:
    """Decodes change events into weighted rows and their revisions."""

    def __init__(
        self, schema: pa.Schema, primary_key: Sequence[str], options: ValueOptions
    ) -> None:
        self._schema = schema
        self._key = primary_key
        self._options = options
        self._parsing = replace(options.parsing, counted_times=True)
        self._watch = KeyWatch(schema)
        self._mismatches = MismatchCheck(schema.names, allows_missing=options.allow_missing_columns)
        unknown = encodings_of(options.debezium_encodings).keys() - map(fold, schema.names)
        if unknown and len(schema):
            raise OptionError("debezium.encodings", f"The table has no column '{min(unknown)}'.")

    def decode(
        self, messages: pa.Array, columns: Sequence[str], keys: pa.Array | None = None
    ) -> Decoded:
        """Decode these columns of binary messages. A tombstone is no record, unless its key in
        `keys` says which row goes."""
        schema = pa.schema([self._schema.field(name) for name in columns])
        text = _without_leading_nulls(utf8_or_null(messages))
        unread = ["snapshot", "row"] if self._key else []
        if self._key and keys is None:  # Without partitions, nothing is ordered by that time.
            unread.append("captured_ns")
        events = Events.parse(text, unread)
        present = as_mask(messages.is_valid()) & ~_is_tombstone(text, events)
        is_tombstone = np.zeros(len(text), np.bool_)
        if keys is not None and self._key and len(text):
            events, is_tombstone = events.with_keys(utf8_or_null(keys), ~present, self._key)
            present |= is_tombstone
        retracts = events.has_op("u", "d") & starts_with(events.before, "{")
        inserts = events.has_op("c", "r", "u") & starts_with(events.after, "{")
        # Two places for each event put an update's retraction before its insertion.
        places = np.flatnonzero(np.column_stack([retracts | events.has_op("t"), inserts]))
        images = self._read_rows(text, events, places // 2, places % 2 == 1, schema)
        times = _read_times(events)
        errors = first_error(
            [
                broken_objects(
                    pc.if_else(is_tombstone, "", text) if is_tombstone.any() else text,
                    events.parsed,
                ),
                _bad_ops(events),
                self._mismatches.without_any_column(_without_values(events.after, images)),
                _missing_images(events, retracts, inserts),
                None if self._key else self._partial_retractions(events, retracts, images),
                errors_of_parents(images.errors, images.events, len(text)),
                *(time.errors for time in times.values()),
            ]
        )
        row_events, row_inserts = images.events, images.inserts
        if self._key:
            revisions = keyed_revisions(events, row_events, is_tombstone, self._key, images.kept)
            revisions = with_doubts(revisions, events, row_events, images.columns, self._options)
        else:
            revisions = keyless_revisions(events, row_events, row_inserts, images.columns, columns)
        values = [images.columns[name] for name in columns]
        records, problems = np.flatnonzero(present), None
        if errors is not None and (bad := as_mask(errors.is_valid()) & present).any():
            problems = Problems(np.flatnonzero(bad[records]), errors.filter(bad))
            good = ~bad[row_events]
            values = [column.filter(good) for column in values]
            row_events, row_inserts = row_events[good], row_inserts[good]
            revisions = Revisions(revisions.array.filter(good))
        row_times = {member: time.values.take(row_events) for member, time in times.items()}
        changes = Changes(
            RowRecords((np.cumsum(present) - 1)[row_events], len(records)),
            pa.array(np.where(row_inserts, 1, -1), pa.int64()),
            {key: row_times[member] for key, member in _MEMBER_BY_METADATA_KEY.items()},
            revisions,
            events.has_op("r")[row_events],
        )
        rows = batch_of(values, schema, len(row_events))
        if row_inserts.any():
            self._watch.look(events.after, rows)
        return Decoded(rows, problems, records, changes)

    def _read_rows(
        self, text: pa.Array, events: Events, records: Indices, inserts: Mask, wanted: pa.Schema
    ) -> _Images:
        # PostgreSQL's old row may have fillers, which only all its columns tell from values.
        schema = self._schema if not self._key and events.is_postgres.any() else wanted
        is_row = ~events.has_op("t")[records]
        images, left_out = without_placeholders(
            only(events.images(records, inserts), is_row), schema
        )
        exact = [field for field in schema if holds_decimal(field.type)]
        columns: dict[str, Column] = {}
        if exact and (long := has_long_decimal(text, exact) & events.parsed).any():
            # Taking a row out of its event has rounded these numbers.
            quoted = Events.parse(quote_long_numbers(only(text, long))).images(records, inserts)
            quoted, _ = without_placeholders(quoted, exact)
            columns, _ = self._read_columns(pc.coalesce(quoted, images), exact)
        others, parsed = self._read_columns(images, [f for f in schema if f.name not in columns])
        columns |= others
        errors = [error_where(~parsed & is_row, '"before" or "after" is not a JSON object')]
        schemas = pc.dictionary_encode(events.schema_fields).take(records)
        names, is_debeziums = self._schema.names, events.is_debeziums[records]
        reader = ValueReader(self._options, names, images, schemas, is_debeziums)
        for field in schema:
            columns[field.name] = reader.corrected(columns[field.name], field)
            found = with_inference_advice(columns[field.name], field)
            if found is not None and self._key and field.name not in self._key:
                found = only(found, inserts)  # Only a retraction's key counts.
            errors.append(found if field.name in wanted.names else None)
        values = {name: columns[name].values for name in schema.names}
        kept = left_null(left_out, values)
        if self._key:
            kept = {path: rows & inserts for path, rows in kept.items()}
        elif kept:
            replaced = np.where(
                np.diff(records, prepend=-1) == 0, np.arange(len(records)) - 1, NO_ROW
            )
            whole, orphans = completed(list(values.values()), schema.names, kept, replaced)
            values = dict(zip(schema.names, whole, strict=True))
            for path, rows in orphans.items():
                name = column_of_path(path)
                reason = f"Debezium left out a long value that did not change; {_DECLARE_A_KEY}"
                reason = f'column "{name}": {reason} (REPLICA IDENTITY FULL)'
                errors.append(error_where(rows & (name in wanted.names), reason))
        return _Images(records, inserts, values, kept, first_error(errors))

    def _read_columns(
        self, images: pa.Array, fields: Sequence[pa.Field]
    ) -> tuple[dict[str, Column], Mask]:
        columns, parsed = read_objects(images, fields, self._schema.names, "", self._parsing)
        return {field.name: column for field, column in zip(fields, columns, strict=True)}, parsed

    def _partial_retractions(self, events: Events, retracts: Mask, images: _Images) -> RowErrors:
        """Errors for the retractions whose `before` is incomplete, in a table with no key."""
        is_update = events.has_op("u")
        absent = error_where(is_update & ~retracts, f'the update has no "before"; {_DECLARE_A_KEY}')
        names, columns = self._schema.names, images.columns.values()
        if len(columns) == len(names):  # An old row with no NULL lacks nothing.
            has_null = np.logical_or.reduce([as_mask(each.is_null()) for each in columns])
            doubted = images.events[has_null & ~images.inserts]
            retracts = retracts & (np.bincount(doubted, minlength=len(retracts)) > 0)
        if not retracts.any():
            return absent
        lacking = ~has_members(only(events.before, retracts), names) & retracts[:, None]
        if (doubtful := lacking.any(axis=1) & is_update).any():
            # A column that neither side has was added to the table later.
            lacking[doubtful] &= has_members(events.after.filter(doubtful), names)
        rows = np.flatnonzero(lacking.any(axis=1))
        first_lacking = pa.array(names, pa.string()).take(lacking[rows].argmax(axis=1))
        details = concat_text('"before" has no column "', first_lacking, f'"; {_DECLARE_A_KEY}')
        return first_error([absent, spread(details, rows, len(retracts))])


def _without_values(afters: pa.Array, images: _Images) -> pa.Array:
    """The `after` of each event, or NULL if a column was read from it."""
    is_filled = np.zeros(len(images.events), np.bool_)
    for values in images.columns.values():
        is_filled |= as_mask(values.is_valid())
    is_empty = np.ones(len(afters), np.bool_)
    is_empty[images.events[is_filled & images.inserts]] = False
    return only(afters, is_empty)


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


def _bad_ops(events: Events) -> RowErrors:
    unknown = ~events.has_op(*OPS)
    if not unknown.any():
        return None
    shown = pc.utf8_slice_codeunits(only(events.op, unknown), 0, 20)
    return first_error(
        [
            error_where(as_mask(events.op.is_null()), 'not a Debezium event: it has no "op"'),
            concat_text('unknown op "', shown, '"; the ops are c, r, u, d and t'),
        ]
    )


def _missing_images(events: Events, retracts: Mask, inserts: Mask) -> RowErrors:
    is_delete = events.has_op("d")
    needs_before = is_delete | events.has_op("u") & as_mask(events.before.is_valid())
    return first_error(
        [
            error_where(
                ~events.has_op("d", "t") & ~inserts, '"after" is missing or not a JSON object'
            ),
            error_where(needs_before & ~retracts, '"before" is missing or not a JSON object'),
        ]
    )


def _read_times(events: Events) -> dict[str, Column]:
    texts = {"source.ts_ms": events.source_ms, "ts_ms": events.captured_ms}
    parsing = ParseOptions(timestamp_format="unix_millis")
    return {name: read_scalars(text, _TIME, name, parsing) for name, text in texts.items()}
