"""A script under test, and the steps that a test takes with it."""

import contextlib
import os
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Self

import pyarrow as pa

from tailrace.connectors.api.table import since_1970_us
from tailrace.controller.edits.effects import assess, refuse_losses
from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.controller.edits.state_matching import match_sinks
from tailrace.dataflow.changes.revisions import EDIT_SQL
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.plan.queries import CONSTANTS, lookup_of
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.process.handles import handle_for
from tailrace.dataflow.process.machine import MAX_PARALLELISM
from tailrace.dataflow.scripts.files import UdfFiles, read_udf_files
from tailrace.protos import plan_pb2 as pb
from tailrace.testing import doubles
from tailrace.testing.difference import difference
from tailrace.testing.doubles import (
    METADATA_PREFIX,
    Capture,
    Feed,
    Fixtures,
)
from tailrace.testing.engine import Engine
from tailrace.testing.errors import MismatchError, PipelineFailedError, mistake, one_of
from tailrace.testing.rejects import actual_reject, expected_rejects
from tailrace.testing.stub_compile import Compiled, stub_compile
from tailrace.testing.values import GivenRows, Row, typed_rows
from tailrace.workflows.definition import workflows_of

_MOST_WORKFLOW_ROUNDS = 100


class Pipeline:
    """A script that runs in this process, on rows that the test gives. Close it when done.

    `columns` lists in SQL those of tables that declare none. `stages` has, by workflow and
    stage, an output or the function that makes one.
    """

    def __init__(
        self,
        script: str | os.PathLike[str],
        *,
        variables: Mapping[str, object] | None = None,
        udfs: UdfFiles = (),
        columns: Mapping[str, str] | None = None,
        stages: doubles.Stages | None = None,
        parallelism: int = 2,
    ) -> None:
        self._script, self._udf_files = Path(script), read_udf_files(udfs)
        self._variables = {name: str(value) for name, value in (variables or {}).items()}
        self._columns, self._stages = dict(columns or {}), stages or {}
        self._fixtures = Fixtures()
        self._is_committed = False
        self._started: dict[str, Counter[str]] = {}
        """For each workflow, the events that have had their instance."""
        compiled = stub_compile(self._script, self._variables, self._udf_files, self._columns)
        self._adopt(compiled)
        with contextlib.ExitStack() as opened:
            self._handle = opened.enter_context(handle_for(doubles.doubles_over(self._fixtures)))
            plan = doubles.with_doubles(compiled.plan, self._handle)
            self._engine = Engine(plan, _checked(parallelism), self._fixtures)
            opened.callback(self._engine.close)
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the pipeline, and remove its state."""
        self._opened.close()

    def give(self, table: str, rows: GivenRows) -> None:
        """Insert rows. In an updating or lookup table, each replaces the row of its primary key."""
        self._change(table, rows, 1)

    def delete(self, table: str, rows: GivenRows) -> None:
        """Delete rows of an updating or lookup table, by primary key or else by all values."""
        self._change(table, rows, -1)

    def watermark(self, table: str, time: datetime | str) -> None:
        """Move a table's watermark on to this time, as a later row would."""
        name = self._open_table(table)
        scan = self._scans.get(name)
        if scan is None or not scan.HasField("event_time") or scan.event_time.follows_clock:
            raise mistake(
                f"No query waits for the event time of {table}, so it has no watermark to move. "
                "The end of its input closes any windows.",
                table,
            )
        schema = pa.schema([("watermark", pa.timestamp("us"))])
        if (moment := typed_rows([{"watermark": time}], schema, table)[0]["watermark"]) is None:
            raise mistake("A watermark needs a time, such as 2026-01-31 09:30:00.", table)
        self._fixtures.feeds[name].log.append(since_1970_us(moment))
        self._take()

    def end(self, *tables: str) -> None:
        """End the input of these tables, or of all. With the last, the pipeline finishes."""
        for name in [self._open_table(table) for table in tables] or self._inputs:
            self._fixtures.feeds[name].is_ended = True
        self._take()

    def checkpoint(self) -> None:
        """Commit all that follows from the steps so far. Looking at a sink does so too."""
        if self._is_committed:
            return
        for _ in range(_MOST_WORKFLOW_ROUNDS):
            self._manifest = self._engine.commit()
            if not (self._complete_instances() or self._end_a_workflow()):
                self._is_committed = True
                return
        raise PipelineFailedError(
            f"After {_MOST_WORKFLOW_ROUNDS} rounds, completed instances still start new ones."
        )

    def crash(self) -> None:
        """Lose all since the last checkpoint, restore it, and read those rows again."""
        self._check_resumable("crash")
        self._engine.crash()
        self._is_committed = False

    def rescale(self, parallelism: int) -> None:
        """Restart at another parallelism, through a checkpoint."""
        self._check_resumable("rescale")
        self._engine.reconfigure(parallelism=_checked(parallelism))
        self._is_committed = False

    def update(
        self,
        script: str | os.PathLike[str] | None = None,
        *,
        variables: Mapping[str, object] | None = None,
        udfs: UdfFiles | None = None,
        allow_state_loss: bool = False,
        keep_state: bool = False,
    ) -> None:
        """Edit the SQL, as `tailrace update` does. `script` is relative to the running one."""
        self._check_resumable("update")
        path = self._script.parent / script if script else self._script
        values = self._variables | {name: str(value) for name, value in (variables or {}).items()}
        files = self._udf_files if udfs is None else read_udf_files(udfs)
        compiled = stub_compile(path, values, files, self._columns)
        self.checkpoint()
        assert self._manifest
        plan, current = doubles.with_doubles(compiled.plan, self._handle), self._engine.plan
        edit = assess(self._manifest, plan, keep_state=keep_state, current=current)
        losses = [] if allow_state_loss else edit.losses
        try:
            refuse_losses(path.stem, losses, "Go on without that state with allow_state_loss.")
        except ConflictError as error:
            raise PipelineFailedError(str(error)) from None
        captures, earlier = self._fixtures.captures, dict(self._fixtures.captures)
        matched = match_sinks(PlanGraph(current), graph := PlanGraph(plan))
        for node in graph.sinks:
            heir = matched.get(node.id)
            kept = earlier[heir.sink.table.name.lower()] if heir else Capture()
            captures[node.sink.table.name.lower()] = kept
        self._script, self._variables, self._udf_files = path, values, files
        self._adopt(compiled)
        self._engine.reconfigure(plan=edit.plan)
        self._is_committed = False

    def rows(self, table: str) -> list[Row]:
        """Return a sink's rows in no order, or the events that started a workflow."""
        capture = self._capture(table)
        return [dict(row) for row in capture.rows_in(capture.counts)]

    def rejects(self) -> list[dict[str, str]]:
        """Return the rejects so far, as `tailrace rejects` prints them."""
        self.checkpoint()
        return self._engine.rejects()

    def expect(self, table: str, rows: GivenRows) -> None:
        """Assert that a sink holds just these rows, compared on the columns that each names."""
        __tracebackhide__ = True
        expected, capture = self._expected(table, rows), self._capture(table)
        capture.last_seen = capture.counts.copy()
        found = difference(expected, capture.rows_in(capture.counts), self._sink(table).primary_key)
        _raise_for({f"The rows of {table}": found})

    def expect_changes(self, table: str, inserted: GivenRows = (), deleted: GivenRows = ()) -> None:
        """Assert a sink's net changes since the last expectation. An update is one of each."""
        __tracebackhide__ = True
        expected = [self._expected(table, rows) for rows in (inserted, deleted)]
        capture, key = self._capture(table), self._sink(table).primary_key
        now, before = capture.counts, capture.last_seen
        capture.last_seen = now.copy()
        came, went = capture.rows_in(now - before), capture.rows_in(before - now)
        _raise_for(
            {
                f"The rows inserted into {table}": difference(expected[0], came, key),
                f"The rows deleted from {table}": difference(expected[1], went, key),
            }
        )

    def expect_rejects(self, rejects: GivenRows) -> None:
        """Assert all rejects so far. Each has a `reason`, and may have a `table` and a `row`."""
        __tracebackhide__ = True
        schemas = {name: schema_from_bytes(scan.table.schema) for name, scan in self._scans.items()}
        stored = self.rejects()
        rejecting = dict.fromkeys(each["table"].lower() for each in stored if each["position"])
        expected = expected_rejects(rejects, schemas, rejecting)
        actual = [actual_reject(each, self._fixtures.feeds) for each in stored]
        _raise_for({"The rejects": difference(expected, actual)})

    def _adopt(self, compiled: Compiled) -> None:
        self._compiled, nodes = compiled, compiled.plan.nodes
        self._workflows = workflows_of(compiled.plan)
        self._outputs = doubles.stage_outputs(self._stages, self._workflows)
        scans = [node.source for node in nodes if node.source.table.name not in ("", CONSTANTS)]
        self._scans = {scan.table.name.lower(): scan for scan in scans}
        lookups = [lookup.table for lookup in map(lookup_of, nodes) if lookup]
        self._lookups = {table.name.lower(): table for table in lookups}
        read = self._lookups | {name: scan.table for name, scan in self._scans.items()}
        self._inputs = {name: read[name] for name in read if name not in self._workflows}
        sinks = [node.sink.table for node in nodes if node.HasField("sink")]
        self._sinks = {table.name.lower(): table for table in sinks}
        for name in read:
            feed = self._fixtures.feeds.setdefault(name, Feed())
            feed.metadata_types = compiled.sources[name].metadata_types
            feed.has_edits = name in self._scans and list(self._scans[name].computed) == [EDIT_SQL]
        for name, table in self._sinks.items():
            capture = self._fixtures.captures.setdefault(name, Capture())
            capture.is_upsert = compiled.sinks[name].accepts_changes and not table.changes

    def _take(self) -> None:
        self._is_committed = False
        self._engine.take()

    def _open_table(self, table: str) -> str:
        name = one_of(table, self._inputs, "source table", "The script reads")
        if self._fixtures.feeds[name].is_ended:
            raise mistake(f"The input of {table} has ended.", table)
        return name

    def _change(self, table: str, rows: GivenRows, weight: int) -> None:
        name = self._open_table(table)
        stored, source = self._inputs[name], self._compiled.sources[name]
        can_change = stored.changes or name not in self._scans
        if weight < 0 and not can_change:
            raise mistake(f"The table {table} is append-only, so no row can be deleted.", table)
        keys = self._compiled.metadata.get(name, {})
        metadata = [pa.field(column, source.metadata_types[key]) for column, key in keys.items()]
        schema = pa.schema([*schema_from_bytes(stored.schema), *metadata])
        renamed = {column: METADATA_PREFIX + key for column, key in keys.items()}
        typed = [
            {renamed.get(k, k): row[k] for k in row} for row in typed_rows(rows, schema, table)
        ]
        if clock := source.event_time_metadata:  # The time of a message, which each has.
            typed = [{METADATA_PREFIX + clock: datetime(1970, 1, 1)} | row for row in typed]
        if name in self._lookups and any(feed.log for feed in self._fixtures.feeds.values()):
            self.checkpoint()  # Earlier rows must have looked, and never look again.
        key = source.table.primary_key if can_change else ()
        self._fixtures.feeds[name].change(typed, weight, key, rows)
        self._take()

    def _check_resumable(self, step: str) -> None:
        if self._compiled.plan.bare_select:
            raise mistake(f"A bare SELECT keeps no state, so it cannot {step}. INSERT its rows.")
        if all(self._fixtures.feeds[name].is_ended for name in self._scans if name in self._inputs):
            raise mistake(f"All input has ended, so the pipeline has finished and cannot {step}.")

    def _sink(self, table: str) -> pb.ConnectorTable:
        return self._sinks[one_of(table, self._sinks, "sink table", "The script writes")]

    def _capture(self, table: str) -> Capture:
        name = self._sink(table).name.lower()
        self.checkpoint()
        capture = self._fixtures.captures[name]
        if never_held := capture.rows_in(-capture.counts):
            raise PipelineFailedError(f"{table} was told to delete a row it lacks: {never_held[0]}")
        return capture

    def _expected(self, table: str, rows: GivenRows) -> list[Row]:
        typed = typed_rows(rows, schema_from_bytes(self._sink(table).schema), table)
        for row in (row for row in rows if not row):
            raise mistake("An expected row must name a column.", row)
        return typed

    def _complete_instances(self) -> bool:
        has_started_any = False
        for name, workflow in self._workflows.items():
            capture, feed = self._fixtures.captures[name], self._fixtures.feeds[name]
            if events := capture.rows_in(capture.counts - self._started.get(name, Counter())):
                self._started[name], has_started_any = capture.counts.copy(), True
                schema = schema_from_bytes(self._sinks[name].schema)
                batch = pa.RecordBatch.from_pylist(events, schema)
                outputs = self._outputs.get(name, {})
                rows = doubles.completed_instances(workflow, outputs, batch, len(feed.log))
                feed.change(rows, 1, (), rows)
        return has_started_any

    def _end_a_workflow(self) -> bool:
        """End one workflow's input. The windows that this closes may start another's instances."""
        feeds = self._fixtures.feeds
        if all(feeds[name].is_ended for name in self._scans if name in self._inputs):
            for name in (name for name in self._compiled.workflows if not feeds[name].is_ended):
                feeds[name].is_ended = True
                return True
        return False


def _checked(parallelism: int) -> int:
    if not 1 <= parallelism <= MAX_PARALLELISM:
        raise mistake(f"The parallelism must be from 1 to {MAX_PARALLELISM}.")
    return parallelism


def _raise_for(differences: Mapping[str, str]) -> None:
    __tracebackhide__ = True
    if found := [f"{what} differ: {how}" for what, how in differences.items() if how]:
        raise MismatchError("\n".join(found))
