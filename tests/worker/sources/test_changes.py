from dataclasses import dataclass

import pyarrow as pa

from support.connectors.file_reading import change_source, event
from tailrace.connectors import WEIGHT, Writer
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.dataflow.times import BEGINNING
from tailrace.protos import plan_pb2 as pb
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.worker.rejects.policy import Rejects
from tailrace.worker.sources.chunks import ChunkProcessor

STORED = pa.schema(
    [("id", pa.int64()), pa.field("v", pa.int64(), nullable=False), ("ts", pa.timestamp("us"))]
)
SECOND = 1_000_000


class RejectedLines(Writer):
    def __init__(self):
        self.reasons = {}

    def write(self, batch):
        for reject in batch.to_pylist():
            self.reasons[int(reject["position"].split()[-1])] = reject["detail"]


@dataclass
class Admitted:
    rows: list
    """id, v, the computed 12 / v, and the weight."""
    reasons: dict
    counts: TableCounts
    watermarks_before: list
    watermark_us: int


def admit(folder, lines, primary_key=()):
    (folder / "a.json").write_text("".join(lines))
    columns = dict(zip(STORED.names, STORED.types, strict=True))
    source = change_source(folder, columns, primary_key, timestamp_format="unix_seconds")
    chunk = source.open(source.splits(None)[0], STORED.names, []).poll(100)
    spec = pb.Source(
        table=pb.ConnectorTable(
            name="t", schema=schema_to_bytes(STORED), primary_key=primary_key, changes=True
        ),
        columns=STORED.names,
        computed=["12 / v"],
        event_time=pb.Source.EventTime(column="ts", max_future_us=SECOND),
        bad_data=pb.Source.REJECT,
    )
    schema = pa.schema([*STORED, ("share", pa.int64()), WEIGHT])
    node = pb.Node(source=spec, schema=schema_to_bytes(schema), updating=True)
    rejected, counts = RejectedLines(), TableCounts()
    processor = ChunkProcessor(node, Rejects(spec, lambda: rejected, counts), counts)
    rows, watermark_us = processor.process(chunk, BEGINNING)
    assert rows.batch.schema == schema
    values = [tuple(row.values()) for row in rows.batch.drop_columns("ts").to_pylist()]
    return Admitted(values, rejected.reasons, counts, list(rows.origin.watermarks()), watermark_us)


def row(id, v, ts=1):
    return {"id": id, "v": v, "ts": ts}


def test_a_bad_records_rows_all_go_and_it_counts_once(tmp_path):
    lines = [
        event("u", row(1, 1), row(1, None)),
        event("u", row(1, 0), row(1, 0)),
        event("t"),
        event("u", row(1, 1), row(1, 2)),
        event("u", row(1, 2), row(1, 3, ts=None)),
        event("u", row(1, 2), row(1, 3, ts=10**11)),
    ]
    admitted = admit(tmp_path, lines)
    assert admitted.rows == [(1, 1, 12, -1), (1, 2, 6, 1)]
    assert sorted(admitted.reasons) == [1, 2, 3, 5, 6]
    assert (admitted.counts.read, admitted.counts.bad_rejected) == (6, 5)


def test_retractions_are_not_checked_and_do_not_move_the_watermark(tmp_path):
    lines = [
        event("c", after=row(1, 1, ts=5)),
        event("d", row(2, None, ts=None)),
        event("u", row(3, 1, ts=10**11), row(3, 2, ts=7)),
        event("d", row(4, 1, ts=99)),
    ]
    admitted = admit(tmp_path, lines)
    assert (len(admitted.rows), admitted.reasons) == (5, {})
    assert admitted.watermarks_before == [BEGINNING, *[5 * SECOND] * 3, 7 * SECOND]
    assert admitted.watermark_us == 7 * SECOND


def test_with_a_key_only_the_key_of_a_retraction_counts(tmp_path):
    lines = [
        event("d", {"id": 1}),
        event("u", row(2, 1), row(2, 0)),
        event("u", row(3, 0), row(3, 4)),
        event("u", row(None, 1), row(4, 1)),
        event("c", after=row(None, 1)),
        event("c", after=row(5, 6)),
    ]
    admitted = admit(tmp_path, lines, ("id",))
    assert admitted.rows == [(1, None, None, -1), (3, 0, None, -1), (3, 4, 3, 1), (5, 6, 2, 1)]
    assert sorted(admitted.reasons) == [2, 4, 5]
    assert "PRIMARY KEY" in admitted.reasons[4]
    assert admit(tmp_path, lines[:1], ("id",)).rows == [(1, None, None, -1)]
