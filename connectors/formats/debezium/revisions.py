"""Reads what a Debezium event says besides its rows, which orders and deduplicates changes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.api.reader import Indices
from tailrace.connectors.formats.arrays import Mask, as_mask, evaluate, matches, only
from tailrace.connectors.formats.debezium.events import Events, whole_numbers
from tailrace.connectors.formats.options import DebeziumOptions
from tailrace.connectors.formats.values.nested import member_texts
from tailrace.dataflow.changes.kept_values import kept_lists, kept_masks
from tailrace.dataflow.changes.revisions import Flag, Revisions
from tailrace.dataflow.kernels.hashing import hash_keys

# What Debezium puts in the NOT NULL columns of an old row that PostgreSQL did not log.
_FILLER = r"^(?:|0|0\.0*|false|AA==|1970-01-01(?:T00:00:00[.0]*)?Z)$"


def keyed_revisions(
    events: Events,
    records: Indices,
    is_tombstone: Mask,
    primary_key: Sequence[str],
    kept: Mapping[str, Mask],
) -> Revisions:
    """For each row, given its event's number."""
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
    """Debezium has no placeholder for most arrays, nor for bytes as Base64, and sends NULL."""
    lacking = {
        name: values
        for name, values in columns.items()
        if values.null_count and _lacks_placeholder(values.type, options.debezium_binary or "bytes")
    }
    if not lacking or options.debezium_null_for_long == "null":
        return revisions
    may_move = events.has_op("c")[records] & (revisions["position"] != 0)
    is_update = (events.has_op("u") & as_mask(events.before.is_null()))[records]
    is_partial, kept = (
        events.is_postgres[records] & (may_move | is_update),
        kept_masks(revisions.kept),
    )
    doubted = {
        name: is_partial & as_mask(values.is_null()) & ~kept.get(name, np.False_)
        for name, values in lacking.items()
    }
    flags = revisions["flags"] | (may_move & np.logical_or.reduce(list(doubted.values()))) * int(
        Flag.MOVE
    )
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
    """For each row. `columns` are all of the table's if any event is from PostgreSQL."""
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
