"""One source table across its subtasks: who reads which split, and where its time stands.

Operators see only the table's watermark. It never passes an unfinished split's, and a new split
starts at it, so a row that its own split finds on time is on time everywhere.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tailrace.controller.protocol.targets import TableTarget
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import AddSplits, ReadUpTo, SourceProgress, TableProgress
from tailrace.protos.plan_pb2 import Source

_CLOCK_STEP_SECONDS = 0.2


@dataclass(frozen=True)
class Table:
    """The state of one source table in a running attempt."""

    spec: Source
    keep_open: bool
    split_counts: tuple[int, ...]
    reports: tuple[SourceProgress | None, ...]
    next_subtask: int
    progress: TableProgress
    clock_read_at: float | None = None
    """Set while time moves with the clock, under `idle_advance`."""
    ended: bool = False
    split_ids: frozenset[str] = frozenset()
    target: TableTarget | None = None
    """Set if a backfill replays it."""

    @property
    def has_caught_up(self) -> bool:
        if self.target:
            return all(
                report and (report.split_count, report.reached) == (count, self.target.number)
                for report, count in zip(self.reports, self.split_counts, strict=True)
            )
        if self.spec.bounded:
            return self.ended
        return all(
            report is not None and report.split_count == count and report.has_caught_up
            for report, count in zip(self.reports, self.split_counts, strict=True)
        )

    @property
    def is_opening(self) -> bool:
        """Whether some subtask has yet to read from its splits' positions."""
        return any(report is None or report.is_opening for report in self.reports)

    @property
    def read_nows(self) -> list[int]:
        """The latest ReadNow that each subtask has obeyed, of those that let rows gather."""
        return [each.read_now for each in self.reports if each and each.HasField("read_now")]

    @property
    def idle_splits_lag(self) -> bool:
        return self.progress.watermark_us < self.progress.idle_floor_us

    @property
    def deadline(self) -> float:
        return math.inf if self.clock_read_at is None else self.clock_read_at + _CLOCK_STEP_SECONDS


def restore(
    spec: Source,
    saved: Sequence[SourceSnapshot],
    *,
    parallelism: int,
    first_subtask: int,
    keep_open: bool,
    target: TableTarget | None = None,
) -> tuple[Table, list[AddSplits]]:
    """Assign a checkpoint's splits to subtasks. Those never assigned have no watermark yet."""
    parts = [part for part in saved if part.state_name == spec.state_name]
    splits = [split for part in parts for split in part.splits]
    if target:
        splits = [target.resumed(split) for split in splits if split.id in target.ends]
    started = [split for split in splits if split.HasField("watermark_us")]
    promised = [part.watermark_us for part in parts if part.HasField("watermark_us")]
    highest_us = max((split.watermark_us for split in started), default=BEGINNING)
    # A backfill may have further splits to start over, and must not pass its target.
    watermark_us = max([BEGINNING if target else _lowest_us(started), *promised])
    progress = TableProgress(
        state_name=spec.state_name,
        watermark_us=watermark_us,
        idle_floor_us=watermark_us,
        slowest_busy_us=watermark_us,
        busy_subtasks=min(parallelism, sum(not split.finished for split in splits)),
        is_empty=spec.event_time.awaits_first_record and highest_us == BEGINNING,
    )
    nothing = (None,) * parallelism
    table = Table(spec, keep_open, (0,) * parallelism, nothing, first_subtask, progress)
    # Neighbours in time go to different subtasks, so that all can work near the watermark.
    started.sort(key=lambda split: (not split.finished, split.watermark_us))
    return assign(
        table, started + [split for split in splits if not split.HasField("watermark_us")]
    )


def with_inherited_watermarks(
    found: SourceSnapshot, saved: Sequence[SourceSnapshot]
) -> SourceSnapshot:
    """Give the table's watermark to each found split that replaces a saved one of the same id."""
    parts = (part for part in saved if part.state_name == found.state_name)
    started = {s.id: s for part in parts for s in part.splits if s.HasField("watermark_us")}
    heirs, watermark_us = SourceSnapshot(), _lowest_us(list(started.values()))
    heirs.CopyFrom(found)
    for split in heirs.splits:
        if split.id in started:
            split.watermark_us = watermark_us
    return heirs


def _lowest_us(started: Sequence[SplitState]) -> int:
    """The lowest watermark of the unfinished splits, or the highest if all are finished."""
    highest_us = max((split.watermark_us for split in started), default=BEGINNING)
    return min((s.watermark_us for s in started if not s.finished), default=highest_us)


def assign(table: Table, splits: Iterable[SplitState]) -> tuple[Table, list[AddSplits]]:
    """Assign new splits to the subtasks, round-robin."""
    parallelism = len(table.split_counts)
    orders = [AddSplits(state_name=table.spec.state_name, subtask=n) for n in range(parallelism)]
    subtask = table.next_subtask
    # A split that is reported twice must not be read twice.
    new = {split.id: split for split in splits if split.id not in table.split_ids}
    for split in new.values():
        given = orders[subtask % parallelism].splits.add()
        given.CopyFrom(split)
        # A dormant split is stored as it was, although the table's watermark has carried it along.
        own_us = given.watermark_us if given.HasField("watermark_us") else BEGINNING
        given.watermark_us = own_us if given.finished else max(own_us, table.progress.watermark_us)
        subtask += 1
    counts = tuple(n + len(each.splits) for n, each in zip(table.split_counts, orders, strict=True))
    table = replace(table, split_counts=counts, next_subtask=subtask % parallelism)
    table = replace(table, split_ids=table.split_ids.union(new))
    return table, [each for each in orders if each.splits]


def aim(table: Table, target: TableTarget) -> tuple[Table, ReadUpTo, list[AddSplits]]:
    """Give a replayed table a later target. Splits that are new to it start over."""
    before = table.target.ends if table.target else {}
    order = ReadUpTo(
        state_name=table.spec.state_name,
        target=target.number,
        ends=[end for name, end in target.ends.items() if before.get(name) != end],
        watermark_us=target.watermark_us,
    )
    new = [SplitState(id=name, starts_over=True) for name in target.ends]
    table, assigned = assign(replace(table, target=target), new)
    return table, order, assigned


def forget(table: Table, ids: Iterable[str]) -> Table:
    """Forget splits that the source has declared obsolete."""
    return replace(table, split_ids=table.split_ids.difference(ids))


def record(table: Table, report: SourceProgress) -> Table:
    """Keep a subtask's latest report of its progress."""
    reports = list(table.reports)
    reports[report.subtask] = report
    return replace(table, reports=tuple(reports))


def advance(table: Table, now: float) -> Table:
    """Work out the table's progress, unless some subtask has yet to account for a split."""
    reports = [
        report
        for report, count in zip(table.reports, table.split_counts, strict=True)
        if report is not None and report.split_count == count
    ]
    if len(reports) < len(table.reports):
        return replace(table, clock_read_at=None)

    def lowest(field: str) -> int | None:
        values: list[int] = [getattr(r, field) for r in reports if r.HasField(field)]
        return min(values, default=None)

    before = table.progress
    active_us, unfinished_us = lowest("lowest_active_us"), lowest("lowest_unfinished_us")
    floor_us = max(r.highest_us for r in reports) if active_us is None else active_us
    floor_us = max(floor_us, before.idle_floor_us)
    follows_clock = (
        table.spec.event_time.idle_advance
        and table.target is None
        and active_us is None
        and floor_us != BEGINNING
        and all(report.quiet for report in reports)
    )
    clock_read_at = table.clock_read_at if follows_clock else None
    if follows_clock and (clock_read_at is None or now >= table.deadline):
        floor_us += 0 if clock_read_at is None else int((now - clock_read_at) * 1e6)
        clock_read_at = now

    ended = table.spec.bounded and unfinished_us is None
    watermark_us = floor_us if unfinished_us is None else unfinished_us
    if table.target:
        watermark_us = _within_target(table, table.target, watermark_us)
    elif ended and not table.keep_open:
        watermark_us = END
    busy_us = lowest("lowest_busy_us")
    progress = TableProgress(
        state_name=table.spec.state_name,
        watermark_us=max(watermark_us, before.watermark_us),
        idle_floor_us=floor_us,
        slowest_busy_us=END if busy_us is None else busy_us,
        busy_subtasks=sum(report.HasField("lowest_busy_us") for report in reports),
        is_empty=before.is_empty and all(report.highest_us == BEGINNING for report in reports),
        has_caught_up=replace(table, ended=ended).has_caught_up,
    )
    return replace(table, progress=progress, clock_read_at=clock_read_at, ended=ended)


def _within_target(table: Table, target: TableTarget, watermark_us: int) -> int:
    """A backfill closes all the windows that the pipeline has closed, and no others."""
    if table.has_caught_up and target.has_ended:
        return END
    if target.watermark_us is None:
        return watermark_us
    return target.watermark_us if table.has_caught_up else min(watermark_us, target.watermark_us)
