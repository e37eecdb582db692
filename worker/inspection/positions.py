"""How far a checkpoint's sources have read."""

from typing import Any

from tailrace.connectors import Source, Split
from tailrace.connectors.api.registry import stored_connector
from tailrace.dataflow import times
from tailrace.protos.checkpoint_pb2 import Manifest, SplitState
from tailrace.protos.plan_pb2 import ConnectorTable


def read_positions(manifest: Manifest) -> list[dict[str, Any]]:
    tables = {
        node.source.state_name: node.source.table
        for node in manifest.plan.nodes
        if node.HasField("source")
    }
    splits = [
        {
            "table": table.name,
            "connector": table.connector,
            "split": split.id,
            "position": _position(table, split),
            "watermark": _watermark(split),
            "finished": split.finished,
        }
        for part in manifest.snapshot.sources
        if (table := tables.get(part.state_name))
        for split in part.splits
    ]
    return sorted(splits, key=lambda each: (each["table"], each["split"]))


def _watermark(split: SplitState) -> str | None:
    is_time = times.EARLIEST <= split.watermark_us <= times.LATEST
    has_time = is_time and split.HasField("watermark_us")
    return times.format_time(split.watermark_us) if has_time else None


def _position(table: ConnectorTable, split: SplitState) -> object:
    kind = stored_connector(table).source or Source
    return kind.describe_position(Split(split.id, split.position, split.finished))
