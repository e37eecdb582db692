"""The runs of one stretch of time, and the merges that keep them few.

A layer is one sorted sequence, cut into runs of a bounded size. Layers of a similar size are
merged, so a row is copied about log(rows) times. Each insert pays for a part of every merge under
way; between steps, the merge's output and the rest of its inputs together hold each row once.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tailrace.dataflow import times
from tailrace.worker.state.layout import Layout, settled_count
from tailrace.worker.state.limits import Budget, Limits
from tailrace.worker.state.run import Run, concat

# Looking for one key in one layer takes about as long as merging this much.
_BYTES_PER_PROBE = 32
_WORTHWHILE_SHRINKAGE = 0.75

Layer = list[Run]


class MergePolicy:
    """Decides when merging large layers is worth the copying. A table's buckets share one.

    A merge makes seeks cheaper, and frees the rows that add up. A table that gains neither, such as
    the busy side of a join, lets more layers gather.
    """

    def __init__(self, limits: Limits, *, adds_up: bool) -> None:
        self._limits = limits
        self._last_merge_shrank = adds_up
        self.probe_count = 0

    @property
    def pace(self) -> float:
        """Bytes to merge for each one added. Above 1, a merge ends before its tier fills again."""
        return 2.0 if self._last_merge_shrank else 1.25

    def is_due(self, tier: Sequence[Sequence[Run]], probes_since_merge: int) -> bool:
        """Whether to merge these layers, which are of a similar size."""
        fanout = self._limits.fanout
        if len(tier) < fanout:
            return False
        runs = [run for layer in tier for run in layer]
        return (
            len(tier) >= fanout**2
            or self._last_merge_shrank
            or sum(map(len, runs)) < len(tier) * self._limits.buffer_rows
            or sum(run.size_bytes for run in runs)
            < probes_since_merge * len(tier) * _BYTES_PER_PROBE
        )

    def note_merge(self, rows_before: int, rows_after: int) -> None:
        if rows_before >= self._limits.fanout * self._limits.buffer_rows:
            self._last_merge_shrank = rows_after < _WORTHWHILE_SHRINKAGE * rows_before


class Bucket:
    """The sorted runs of one stretch of time."""

    def __init__(
        self, layout: Layout, limits: Limits, policy: MergePolicy, restored: Iterable[Run] = ()
    ) -> None:
        self._policy = policy
        self._probes_at_start = policy.probe_count
        self._probes_at_merge: dict[int, int] = {}
        self._layout = layout
        self._limits = limits
        self._layers = _as_layers(restored)
        self._merges: list[_Merge] = []
        self._refresh_summary()

    def add(self, run: Run) -> None:
        placed = self._limits.budget.place(run, is_merged=False)
        # Rows that come a hash range at a time make one layer, with no merging.
        is_large = len(run) >= self._limits.buffer_rows
        if is_large and self._layers and _follows(placed, self._layers[-1]):
            self._layers[-1].append(placed)
        else:
            self._layers.append([placed])
        for merge in self._merges:
            merge.credit_bytes += int(self._policy.pace * run.size_bytes)
        self._refresh_summary()

    def compact(self, expired_before_us: int) -> None:
        """Do the merging that is due."""
        self._advance_merges(expired_before_us)
        while crowded := self._next_to_merge():
            self._layers = [layer for layer in self._layers if layer not in crowded]
            row_count, budget = sum(map(_row_count, crowded)), self._limits.budget
            self._merges.append(
                _Merge(self._layout, budget, crowded, row_count, self._limits.merge_step_bytes)
            )
            self._advance_merges(expired_before_us)
        self._refresh_summary()

    def _advance_merges(self, expired_before_us: int) -> None:
        step_bytes = self._limits.merge_step_bytes
        due_bytes = step_bytes
        for merge in reversed(self._merges):
            while merge.inputs and merge.credit_bytes >= due_bytes:
                merge.step(step_bytes, expired_before_us)
                due_bytes = 2 * step_bytes  # Steps that can wait do, so that each pause is short.
            if not merge.inputs:
                self._policy.note_merge(merge.row_count, _row_count(merge.output))
                self._layers += [merge.output] if merge.output else []
        self._merges = [merge for merge in self._merges if merge.inputs]

    def _next_to_merge(self) -> list[Layer]:
        fanout = self._limits.fanout
        tiers: dict[int, list[Layer]] = {}
        for layer in self._layers:
            size = max(1, _row_count(layer) * fanout // self._limits.smallest_tier_rows)
            tiers.setdefault(int(math.log(size, fanout)), []).append(layer)
        for tier, layers in sorted(tiers.items()):
            since = self._probes_at_merge.get(tier, self._probes_at_start)
            if self._policy.is_due(layers, self._policy.probe_count - since):
                self._probes_at_merge[tier] = self._policy.probe_count
                return layers
        return []

    def _refresh_summary(self) -> None:
        merging = (layer for merge in self._merges for layer in (merge.output, *merge.inputs))
        self.runs = tuple(run for layer in (*self._layers, *merging) for run in layer)
        self.row_count = _row_count(self.runs)
        self.earliest_us = min((run.earliest_us for run in self.runs), default=times.END)
        self.latest_us = max((run.latest_us for run in self.runs), default=times.BEGINNING)


@dataclass
class _Merge:
    layout: Layout
    budget: Budget
    inputs: list[Layer]
    row_count: int
    credit_bytes: int
    output: Layer = field(default_factory=list)

    def step(self, step_bytes: int, expired_before_us: int) -> None:
        """Move about `step_bytes` from the start of the inputs to the end of the output."""
        share = step_bytes / sum(run.size_bytes for layer in self.inputs for run in layer)
        sizes = np.array([_row_count(layer) for layer in self.inputs])
        counts = np.minimum(sizes, np.ceil(sizes * share).astype(np.int64))
        heads = [_cut(layer, count)[0] for layer, count in zip(self.inputs, counts, strict=True)]
        hashes, rows = concat(self.layout, [run for head in heads for run in head])
        order, differs = self.layout.sort(hashes, rows)

        ends = np.cumsum(counts)
        is_frontier = np.zeros(len(order), np.bool_)
        is_frontier[ends[counts < sizes] - 1] = True
        settled = settled_count(differs, is_frontier[order])
        if settled < len(order):
            counts = np.bincount(ends.searchsorted(order[:settled], "right"), minlength=len(ends))
        netted, sources = self.layout.net(
            rows, order[:settled], differs[:settled], expired_before_us
        )

        if len(sources):
            merged = Run(self.layout, hashes[sources], netted)
            self.output.append(self.budget.place(merged, is_merged=True))
        rests = (_cut(layer, count)[1] for layer, count in zip(self.inputs, counts, strict=True))
        self.inputs = [rest for rest in rests if rest]
        self.credit_bytes -= max(1, step_bytes * settled // len(order))


def _row_count(runs: Iterable[Run]) -> int:
    return sum(map(len, runs))


def _cut(layer: Layer, row_count: int) -> tuple[Layer, Layer]:
    """The first rows of a layer, and the rest."""
    left = int(row_count)
    for place, run in enumerate(layer):
        if left < len(run):
            head = [*layer[:place], run.slice(0, left)] if left else layer[:place]
            return head, [run.slice(left, len(run)), *layer[place + 1 :]]
        left -= len(run)
    return layer, []


def _follows(run: Run, layer: Layer) -> bool:
    return layer[-1].hash_range.last < run.hash_range.first


def _as_layers(runs: Iterable[Run]) -> list[Layer]:
    """Chain runs whose hashes do not overlap, which need no merging with each other."""
    layers: list[Layer] = []
    for run in sorted(runs, key=lambda run: run.hash_range):
        before = [layer for layer in layers if _follows(run, layer)]
        if before:
            max(before, key=lambda layer: layer[-1].hash_range.last).append(run)
        else:
            layers.append([run])
    return layers
