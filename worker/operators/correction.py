"""The operator that retracts the earlier SQL's result after an edit, and sends the new SQL's."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Build, Context, Operator, Rows
from tailrace.worker.operators.batching import HELD_ROWS
from tailrace.worker.state.layout import picked

PART_BYTES = 4 << 20


class Correction(Operator):
    """Emits the difference between the earlier and the new result, from the restored state.

    It reads its own copy of that state, which the live operators cannot have changed, and runs
    before the first barrier passes. So a checkpoint holds all of its rows, or is the one from
    before the edit, from which a recovery makes them again.
    """

    def __init__(self, node: pb.Node, context: Context, build: Build, build_reader: Build) -> None:
        self._routes = node.correction.routes
        self._schema = schema_from_bytes(node.schema)
        self._context = context
        self._build, self._build_reader = build, build_reader
        self._is_due = True
        # These give no more rows than they store, and a sink with a primary key reads one.
        self._holds_whole_parts = all(
            route.root.state.spec.rows_per_key
            and all(step.HasField("project") for step in route.steps)
            for route in self._routes
        )

    @property
    def holds_rows(self) -> bool:
        return self._is_due

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        return self.flush(is_consistent=False)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if not self._is_due:
            return
        self._is_due = False
        store = self._context.store.as_restored()
        # A row that fails on the way that it once took was rejected then.
        lenient = pb.Plan(rejects_failed_rows=True)
        past = replace(self._context, plan=lenient, store=store, reject=lambda *_: None)
        roots = {route.root.state.name: route for route in self._routes}
        opened = {
            name: self._build_reader(route.root, replace(past, inputs=route.root_inputs))
            for name, route in roots.items()
        }
        with contextlib.ExitStack() as closing:
            steps = [
                self._steps(route, past if route.is_earlier else self._context, closing)
                for route in self._routes
            ]
            for hashes in store.partition(PART_BYTES):
                yield from self._netted(
                    self._replay(route, opened[route.root.state.name], own, hashes)
                    for route, own in zip(self._routes, steps, strict=True)
                )

    def _steps(
        self, route: pb.Correction.Route, context: Context, closing: contextlib.ExitStack
    ) -> list[Operator]:
        return [
            closing.enter_context(
                contextlib.closing(self._build(step, replace(context, inputs=[before])))
            )
            for before, step in itertools.pairwise([route.root, *route.steps])
            if not step.HasField("last_seen")  # It changes no row, and runs in another task.
        ]

    def _replay(
        self,
        route: pb.Correction.Route,
        root: Operator,
        steps: Sequence[Operator],
        hashes: HashRange,
    ) -> Iterator[Changes]:
        results = root.whole_result(hashes)
        for step in steps:
            results = _through(step, results)
        for rows in results:
            changes = Changes.of(rows.batch, weighted=[route.root, *route.steps][-1].updating)
            columns = picked(changes.columns, route.places, self._schema.types, len(changes))
            yield Changes(columns, -changes.weights if route.is_earlier else changes.weights)

    def _netted(self, routes: Iterable[Iterator[Changes]]) -> Iterator[Rows]:
        """The routes take turns, so that a row which the edit leaves alone meets its retraction."""
        held: list[Changes] = []
        for turn in itertools.zip_longest(*routes):
            held += filter(None, turn)
            if sum(map(len, held)) >= HELD_ROWS and not self._holds_whole_parts:
                yield self._together(held)
                held = []
        if held:
            yield self._together(held)

    def _together(self, parts: Sequence[Changes]) -> Rows:
        changes = Changes.together(*parts)
        # In one batch, as a sink with a primary key expects a key's changes.
        netted = changes.net() if (changes.weights < 0).any() else changes
        return Rows(netted.to_batch(self._schema))


def _through(step: Operator, batches: Iterator[Rows]) -> Iterator[Rows]:
    for rows in batches:
        if rows.batch.num_rows:
            yield from step.on_rows(rows)
    yield from step.flush(is_consistent=True)
