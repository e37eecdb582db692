"""Extracts the members of Debezium's change events, and the revisions that order their rows."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Flag, Indices, Revisions
from tailrace.connectors.formats.arrays import Mask, as_mask, concat_text, evaluate, matches, only
from tailrace.connectors.formats.options import DebeziumOptions
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.formats.values.nested import is_json, member_texts, starts_with, texts_at
from tailrace.connectors.formats.values.numbers import read_numbers, read_plain_numbers
from tailrace.dataflow.changes.unchanged import kept_lists, kept_masks
from tailrace.dataflow.kernels.hashing import hash_keys

OPS = ("c", "r", "u", "d", "t")
_MEMBERS = {
    "op": "op",
    "before": "before",
    "after": "after",
    "source_ms": "source.ts_ms",
    "captured_ms": "ts_ms",
    "captured_ns": "ts_ns",
    "connector": "source.connector",
    "snapshot": "source.snapshot",
    "lsn": "source.lsn",
    "file": "source.file",
    "offset": "source.pos",
    "row": "source.row",
}


class Events(NamedTuple):
    """A batch of Debezium events, as an array of text for each member of the envelope."""

    op: pa.Array
    before: pa.Array
    after: pa.Array
    source_ms: pa.Array
    captured_ms: pa.Array
    captured_ns: pa.Array
    connector: pa.Array
    snapshot: pa.Array
    lsn: pa.Array
    file: pa.Array
    offset: pa.Array
    row: pa.Array
    schema_fields: pa.Array
    parsed: Mask
    op_codes: Indices
    """Each op's place in OPS, or -1."""

    @classmethod
    def parse(cls, text: pa.Array, unread: Collection[str] = ()) -> Self:
        """Extract the members of each event. Each costs time, so the `unread` ones stay NULL."""
        objects = only(text, starts_with(text, "{"))
        names = [name for name in _MEMBERS if name not in unread]
        bare, wrapped = ([root + _MEMBERS[n] for n in names] for root in ("$.", "$.payload."))
        is_wrapped = pc.any(pc.starts_with(objects[:8], '{"schema"')).as_py()
        likely, other = (wrapped, bare) if is_wrapped else (bare, wrapped)
        (*texts, fields), parsed = texts_at(objects, [*likely, "$.schema.fields"])
        if (lacks_op := parsed & as_mask(texts[0].is_null())).any():
            more, _ = texts_at(only(objects, lacks_op), other)
            texts = list(map(pc.coalesce, texts, more))
        members = dict.fromkeys(unread, pa.nulls(len(text), pa.string()))
        members.update(zip(names, texts, strict=True))
        codes = np.asarray(pc.index_in(members["op"], pa.array(OPS)).fill_null(-1))
        return cls(**members, schema_fields=fields, parsed=parsed, op_codes=codes)

    def has_op(self, *ops: str) -> Mask:
        found: Mask = np.logical_or.reduce([self.op_codes == OPS.index(op) for op in ops])
        return found

    def images(self, records: Indices, inserts: Mask) -> pa.Array:
        """For each row, its event's `after` if it inserts, and otherwise its `before`."""
        return pa.concat_arrays([self.before, self.after]).take(records + inserts * len(self.op))

    @property
    def is_debeziums(self) -> Mask:
        """Which events Debezium wrote.

        Other writers give no `source`, and encode as our sinks do.
        """
        return as_mask(pc.coalesce(self.connector, self.source_ms).is_valid())

    @property
    def is_postgres(self) -> Mask:
        return as_mask(pc.equal(self.connector, "postgresql"))

    def capture_times_ns(self) -> Indices:
        exact = whole_numbers(self.captured_ns)
        if exact.all():
            return exact
        return np.where(exact, exact, whole_numbers(self.captured_ms) * 10**6)

    def positions(self) -> Indices:
        """Each event's position in PostgreSQL's or MySQL's log, or 0."""
        if self.offset.null_count == len(self.offset):
            return whole_numbers(self.lsn)
        files = pc.dictionary_encode(self.file)
        numbers = pc.replace_substring_regex(files.dictionary, r"^.*\.", "").take(files.indices)
        return whole_numbers(self.lsn) + (whole_numbers(numbers) << 32) + whole_numbers(self.offset)

    def with_keys(
        self, keys: pa.Array, is_tombstone: Mask, primary_key: Sequence[str]
    ) -> tuple[Self, Mask]:
        """Where a deletion has no `before`, its message's key is that. Also says which tombstones
        have become deletions: compaction leaves only the tombstone of a deleted row."""
        is_delete, is_lone = self.has_op("d"), is_tombstone.copy()
        is_lone[1:] &= ~(is_delete[:-1] & as_mask(pc.equal(keys[1:], keys[:-1])))
        lacks_before = is_delete & as_mask(self.before.is_null())
        if not (is_lone | lacks_before).any():
            return self, is_lone
        keys = only(keys, is_lone | lacks_before)
        (payloads, fields), _ = texts_at(keys, ["$.payload", "$.schema.fields"])
        rows = pc.if_else(pc.and_(payloads.is_valid(), fields.is_valid()), payloads, keys)
        is_object = starts_with(rows, "{") & is_json(rows)
        if len(primary_key) == 1:
            is_value = lacks_before & ~is_object & is_json(rows)
            named = concat_text(f"{{{json.dumps(primary_key[0])}:", rows, "}")
            rows, is_object = pc.if_else(is_value, named, rows), is_object | is_value
        rows = evaluate("json(value)::VARCHAR", only(rows, is_object))
        is_lone &= has_members(rows, primary_key).all(axis=1)
        described = concat_text('[{"field":"before","fields":', fields, "}]")
        events = self._replace(
            op=pc.if_else(is_lone, "d", self.op),
            op_codes=np.where(is_lone, OPS.index("d"), self.op_codes),
            before=pc.if_else(is_lone | lacks_before, rows, self.before),
            connector=pc.if_else(is_lone, "tombstone", self.connector),
            schema_fields=pc.if_else(is_lone, described, self.schema_fields),
            parsed=self.parsed | is_lone,
        )
        return events, is_lone


def whole_numbers(text: pa.Array) -> Indices:
    """Parse text as 64-bit integers, with 0 for anything else."""
    if text.null_count == len(text):
        return np.zeros(len(text), np.int64)
    values = read_plain_numbers(text, pa.int64(), ParseOptions())
    values = read_numbers(text, pa.int64(), ParseOptions()) if values is None else values
    return np.asarray(values.fill_null(0))


def has_members(objects: pa.Array, names: Sequence[str]) -> Mask:
    """A matrix of whether each object has each name as a key, in any case, even as null."""
    key_lists = evaluate("json_keys(try_cast(value AS JSON))", objects)
    places = pc.index_in(pc.utf8_lower(key_lists.flatten()), pc.utf8_lower(pa.array(names)))
    owners = np.asarray(pc.list_parent_indices(key_lists))[as_mask(places.is_valid())]
    found = np.zeros((len(objects), len(names)), np.bool_)
    found[owners, np.asarray(places.drop_null())] = True
    return found


# What Debezium puts in the NOT NULL columns of an old row that PostgreSQL did not log.
_FILLER = r"^(?:|0|0\.0*|false|AA==|1970-01-01(?:T00:00:00[.0]*)?Z)$"


def keyed_revisions(
    events: Events,
    records: Indices,
    is_tombstone: Mask,
    primary_key: Sequence[str],
    kept: Mapping[str, Mask],
) -> Revisions:
    """The revision of each row of a table with a primary key. `records` has each row's event."""
    is_delete = events.has_op("d") & ~is_tombstone
    may_move = is_delete & ~as_mask(pc.equal(events.connector, "mysql"))
    has_filler = _has_filler_key(events, events.is_postgres & is_delete, primary_key)
    flags = (
        events.has_op("t") * int(Flag.TRUNCATE)
        | is_tombstone * int(Flag.TOMBSTONE)
        | may_move * int(Flag.MOVE)
        | has_filler * int(Flag.MUST_MATCH)
    )[records]
    if kept:
        # Its old row is one that this event, or the deletion before it, has retracted.
        keeps = np.isin(records, records[np.logical_or.reduce(list(kept.values()))])
        is_moved = events.has_op("c") | as_mask(events.before.is_valid())
        flags |= (keeps & is_moved[records]) * int(Flag.MOVE)
    return _placed(events, records).having(flags=flags).keeping(kept)


def with_doubts(
    revisions: Revisions,
    events: Events,
    records: Indices,
    columns: Mapping[str, pa.Array],
    options: DebeziumOptions,
) -> Revisions:
    """Mark the NULLs that may stand for unchanged values.

    Debezium has no placeholder for most arrays, nor for bytes as Base64, and sends NULL.
    """
    lacking = {
        name: values
        for name, values in columns.items()
        if values.null_count and _lacks_placeholder(values.type, options.debezium_binary or "bytes")
    }
    if not lacking or options.debezium_null_for_long == "null":
        return revisions
    may_move = events.has_op("c")[records] & (revisions["position"] != 0)
    is_update = (events.has_op("u") & as_mask(events.before.is_null()))[records]
    is_partial = events.is_postgres[records] & (may_move | is_update)
    kept = kept_masks(revisions.kept)
    doubted = {
        name: is_partial & as_mask(values.is_null()) & ~kept.get(name, np.False_)
        for name, values in lacking.items()
    }
    moves = may_move & np.logical_or.reduce(list(doubted.values()))
    flags = revisions["flags"] | moves * int(Flag.MOVE)
    flags |= int(Flag.KEEPS_DOUBTED) if options.debezium_null_for_long else 0
    return revisions.having(flags=flags, doubted=kept_lists(doubted, len(records)))


def _lacks_placeholder(kind: pa.DataType, binary_mode: str) -> bool:
    if pa.types.is_list(kind):
        item = kind.value_type
        return bool(binary_mode != "bytes" if item == pa.binary() else item != pa.string())
    return kind == pa.binary() and binary_mode.startswith("base64")


def keyless_revisions(
    events: Events,
    records: Indices,
    inserts: Mask,
    columns: Mapping[str, pa.Array],
    wanted: Sequence[str],
) -> Revisions:
    """The revision of each row of a table with no primary key.

    `columns` must be all of the table's if any event is from PostgreSQL.
    """
    revisions, count = _placed(events, records), len(records)
    flags = events.has_op("t") * int(Flag.TRUNCATE)
    flags |= (events.is_postgres & events.has_op("c")) * int(Flag.SHARES_POSITION)
    if (is_copy := events.has_op("r") & as_mask(events.connector.is_valid())).any():
        flags |= is_copy * int(Flag.SNAPSHOT)
        flags |= as_mask(pc.starts_with(events.snapshot, "first")) * int(Flag.SNAPSHOT_START)
        flags |= as_mask(pc.starts_with(events.snapshot, "last")) * int(Flag.SNAPSHOT_END)
    row_ids = event_ids = np.zeros(count, np.int64)
    if (is_postgres := events.is_postgres[records]).any():
        row_ids = hash_keys(list(columns.values()), count).view(np.int64) * is_postgres
    positions = revisions["position"]
    if (is_placed := (positions != 0) & ~events.has_op("r")[records]).any():
        places = (whole_numbers(each)[records] for each in (events.row, events.source_ms))
        marks = [pa.array(each) for each in (positions, *places, inserts, row_ids)]
        hashes = hash_keys(marks, count).view(np.int64)
        if not is_postgres.all():  # The others have no row id.
            hashes += hash_keys([columns[n] for n in wanted], count).view(np.int64) * ~is_postgres
        event_ids = hashes * is_placed
    return revisions.having(flags=flags[records], row_id=row_ids, event_id=event_ids)


def _placed(events: Events, records: Indices) -> Revisions:
    captured_ns, positions = events.capture_times_ns()[records], events.positions()[records]
    return Revisions.plain(len(records)).having(captured_ns=captured_ns, position=positions)


def _has_filler_key(events: Events, among: Mask, primary_key: Sequence[str]) -> Mask:
    """Whether part of the old row's key may be a filler, while another column has a value."""
    if not among.any():
        return among
    keys, parsed = member_texts(only(events.before, among), primary_key, primary_key)
    fillers = np.sum([matches(text, _FILLER) for text in keys], axis=0)
    if not fillers.any():
        return np.zeros_like(among)
    members = evaluate("json_extract_string(value, '$.*')", only(events.before, parsed))
    is_value = as_mask(members.flatten().is_valid()) & ~matches(members.flatten(), _FILLER)
    values = np.bincount(np.asarray(pc.list_parent_indices(members))[is_value], None, len(among))
    found: Mask = (fillers > 0) & (values > len(primary_key) - fillers)
    return found
