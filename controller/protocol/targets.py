"""A backfill's target: how far the pipeline has read and closed each table, at one checkpoint.

A backfill never passes its target, in rows or in time. So once it has reached the pipeline's last
checkpoint, it has seen the same rows and closed the same windows.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.dataflow.plan.queries import plan_of_state, sources_behind
from tailrace.dataflow.times import BEGINNING
from tailrace.protos.checkpoint_pb2 import Manifest, SplitState
from tailrace.protos.plan_pb2 import Plan, Source


@dataclass(frozen=True)
class TableTarget:
    """How far the pipeline has got in one table."""

    number: int
    ends: Mapping[str, SplitState]
    watermark_us: int | None
    """Results up to here have been emitted. None unless both versions go by event time."""
    has_ended: bool
    """Whether the end of input has closed every window."""

    def reopens(self, earlier: "TableTarget") -> bool:
        """Whether a later run has continued a split that was finished at the earlier target."""
        ended = (end for end in earlier.ends.values() if end.finished and end.id in self.ends)
        return any(self._has_moved(end.id, zlib.crc32(end.position)) for end in ended)

    def resumed(self, split: SplitState) -> SplitState:
        """A split that the backfill has saved, made unfinished if its end has moved since."""
        if split.HasField("end_checksum") and self._has_moved(split.id, split.end_checksum):
            return SplitState(id=split.id, position=split.position)
        return split

    def _has_moved(self, split_id: str, checksum: int) -> bool:
        end = self.ends[split_id]
        return not end.finished or zlib.crc32(end.position) != checksum


@dataclass(frozen=True)
class Target:
    """The checkpoint up to which a backfill reads."""

    number: int
    """Counts the backfill's targets, from 1."""
    checkpoint: int
    tables: Mapping[str, TableTarget]
    """By the state name of each source that is replayed."""
    is_final: bool = False
    """Whether the pipeline has halted there, so that the backfill ends once it has reached it."""


def target_at(manifest: Manifest, backfill: Plan, number: int, *, is_final: bool) -> Target:
    """The target that one of the pipeline's checkpoints sets for a backfill with this plan."""
    sources = (node.source for node in backfill.nodes if node.source.is_replayed)
    tables = {each.state_name: _table_target(manifest, each, number) for each in sources}
    return Target(number, manifest.checkpoint, tables, is_final)


def _table_target(manifest: Manifest, source: Source, number: int) -> TableTarget:
    name, plan = source.state_name, plan_of_state(manifest)
    parts = [part for part in manifest.snapshot.sources if part.state_name == name]
    ends = {split.id: split for part in parts for split in part.splits}
    times = [part.watermark_us for part in parts if part.HasField("watermark_us")]
    # The end of an earlier run's input may have closed windows that the watermark has not reached.
    waiting = (node for node in plan.nodes if node.state.spec.awaits_watermark)
    fed = {node.state.name for node in waiting if name in sources_behind(plan, node)}
    states = (each for each in manifest.snapshot.states if each.state_name in fed)
    closed = [each.closed_until_us for each in states if each.HasField("closed_until_us")]
    has_ended = any(part.has_ended for part in parts)
    earlier = [node.source for node in plan.nodes if node.source.state_name == name]
    has_closed = bool(closed) and max(closed) > max(times, default=BEGINNING) and not has_ended
    watermark_us = max([*times, *(closed if has_closed else ())], default=BEGINNING)
    is_timed = has_closed or all(map(_has_event_time, [source, *earlier]))
    return TableTarget(number, ends, watermark_us if is_timed else None, has_ended)


def _has_event_time(source: Source) -> bool:
    return source.HasField("event_time") and not source.event_time.follows_clock
