"""A checkpoint's runs, and operators restored from them."""

import os
from collections.abc import Iterator, Mapping
from typing import NoReturn

import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.kernels.hashing import ALL_HASHES, HashRange
from tailrace.dataflow.plan.queries import feeders_of, plan_of_state
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, StateSnapshot
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context
from tailrace.worker.operators.catalog import build_reader
from tailrace.worker.state.budget import Budget
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.run_files import read_run
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable

RESIDENT_BYTES = 256 << 20


class Copies(Folder):
    """State files, read from where they lie in one open file, and named as their originals."""

    def __init__(self, url: str, descriptor: int, places: Mapping[str, tuple[int, int]]) -> None:
        self.url = url
        self._descriptor, self._places = descriptor, places

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        if name not in self._places:
            raise UsageError("Write each table's name in the query as it is listed.")
        first, last = self._places[name]
        start, end = first + (start or 0), last if end is None else min(last, first + end)
        return os.pread(self._descriptor, max(end - start, 0), start)


class _Store(StateStore):
    """Remembers the layout of each part that an operator opens."""

    def __init__(self, folder: Folder, restored: list[StateSnapshot], limits: Limits) -> None:
        super().__init__(folder, "", ALL_HASHES, restored, limits)
        self.layouts: dict[str, Layout] = {}

    def table(self, name: str, layout: Layout, part: str = "") -> StateTable:
        self.layouts[part] = layout
        return super().table(name, layout, part)


class Stored:
    """The state in one checkpoint, opened for reading."""

    def __init__(self, manifest: Manifest, folder: Folder) -> None:
        self.manifest = manifest
        self.plan = plan_of_state(manifest)
        self._folder = folder
        self._nodes = {node.id: node for node in self.plan.nodes}
        self._limits = Limits(budget=Budget(RESIDENT_BYTES))

    def inputs(self, node: Node) -> list[Node]:
        return feeders_of(node, self._nodes)

    def snapshots(self, node: Node, part: str | None = None) -> list[StateSnapshot]:
        return [
            each
            for each in self.manifest.snapshot.states
            if each.state_name == node.state.name and part in (None, each.part)
        ]

    def context(self, node: Node) -> Context:
        """That of a subtask which owns every key. What it changes is never written back."""
        return self._context(node, _Store(self._folder, self.snapshots(node), self._limits))

    def layouts(self, node: Node) -> dict[str, Layout]:
        store = _Store(self._folder, [], self._limits)
        build_reader(node, self._context(node, store))
        return store.layouts

    def runs(self, node: Node, part: str, layout: Layout) -> Iterator[pa.RecordBatch]:
        """The live rows of one run after another, with nothing added up."""
        snapshots = self.snapshots(node, part)
        expiries = (s.expired_before_us for s in snapshots if s.HasField("expired_before_us"))
        live_from_us = max(expiries, default=times.BEGINNING)
        for claim in (claim for snapshot in snapshots for claim in snapshot.runs):
            run = read_run(self._folder, claim, layout)
            run = run.slice(claim.first_row, len(run))
            run = run.within(HashRange(claim.first_hash, claim.last_hash))
            yield run.during(live_from_us, times.END).rows

    def _context(self, node: Node, store: StateStore) -> Context:
        return Context(self.plan, self.inputs(node), store, [], _never, _never)


def _never(*arguments: object) -> NoReturn:
    raise AssertionError("An operator that is only read takes no rows.")
