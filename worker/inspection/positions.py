"""How far a checkpoint's sources have read."""

import contextlib
import json
import struct
from typing import Any

from tailrace.connectors import Split, TailraceError
from tailrace.dataflow import times
from tailrace.protos.checkpoint_pb2 import Manifest, SplitState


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
            "position": _readable(table.connector, split),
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


def _readable(connector: str, split: SplitState) -> object:
    """A position is its connector's own bytes, which most spell as JSON or text."""
    if connector == "impulse":
        return {"counter": struct.unpack("<qq", split.position)[1]}
    if connector == "filesystem":
        with contextlib.suppress(TailraceError, ValueError):
            return _in_files(split)
    try:
        text = split.position.decode()
    except UnicodeDecodeError:
        return split.position.hex()
    with contextlib.suppress(ValueError):
        return json.loads(text, parse_constant=str)
    return text if text.isprintable() else split.position.hex()


def _in_files(split: SplitState) -> object:
    from tailrace.connectors.filesystem.source.tracking.position import (
        Position,  # Its package is slow to import.
    )

    def readable(stored: bytes) -> dict[str, int]:
        position = Position.of(Split(split.id, stored))
        return {"offset": position.offset, "count": position.count}

    if split.position.startswith(b"{"):  # One split reads all the files of a table of changes.
        files = json.loads(split.position)
        return {name: readable(bytes.fromhex(digits)) for name, digits in files.items()}
    return readable(split.position)
