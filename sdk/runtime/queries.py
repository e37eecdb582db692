"""`tailrace.query` and `tailrace.stream`: a SELECT that runs inside the calling program."""

import contextlib
import inspect
import os
import sys
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol, Self

import pyarrow as pa

from tailrace.compiler import compile_sql
from tailrace.connectors import OutputClosedError, Table
from tailrace.controller.protocol.records import Settings
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.kernels.duck import one_batch
from tailrace.dataflow.plan.queries import sources_cut_off
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.process.handles import handle_for
from tailrace.dataflow.process.machine import MAX_PARALLELISM, core_count
from tailrace.dataflow.scripts.files import ScriptFiles
from tailrace.protos.plan_pb2 import Plan
from tailrace.runtime.blocking import BlockingRuntime
from tailrace.runtime.memory_tables import reading, redirect, redirected_options, writing_to
from tailrace.udfs.own_functions import Udf, program_udf_files
from tailrace.worker.exchange.inbox import credit_cost
from tailrace.workflows.definition import workflows_of

# Only a source that never ends needs checkpoints, to let go of what it has read.
_NEVER_SECONDS, _CHECKPOINT_SECONDS = 365 * 86400.0, 10.0
_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 5.0

# At the first, sources pause. At the second, so does a step that makes many rows of few.
_FULL_BYTES, _OVERFULL_BYTES = 4 << 20, 32 << 20


class ArrowData(Protocol):
    """A table that exports an Arrow stream, such as a pandas or Polars frame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class RowsLeftOutWarning(UserWarning):
    """Warns that a result lacks rows that were late or bad."""


def query(
    sql: str,
    tables: Mapping[str, ArrowData] | None = None,
    *,
    udfs: Iterable[Udf] | Udf = (),
    variables: Mapping[str, object] | None = None,
    parallelism: int | None = None,
) -> pa.Table:
    """Return the result of a script that ends in a SELECT, once its input has ended.

    `tables` are Arrow, pandas or Polars tables by name. `udfs` are decorated functions, or files of
    them; those that the caller has in its variables are found without being listed.
    """
    with Stream(sql, tables, udfs, variables, parallelism, _callers_variables()) as batches:
        if endless := batches._unlimited:
            raise UsageError(
                f"The table {endless[0]} never ends, so this query has no final result. "
                "Add a LIMIT, or iterate over tailrace.stream(...) instead."
            )
        batches._runtime.start()
        table = pa.Table.from_batches(list(batches), batches.schema)
        if not batches.is_updating:
            return table
        rows = Changes.of(one_batch(table), weighted=True).net()
        return pa.table(rows.to_batch(table.schema.remove(table.num_columns - 1)))


def stream(
    sql: str,
    tables: Mapping[str, ArrowData] | None = None,
    *,
    udfs: Iterable[Udf] | Udf = (),
    variables: Mapping[str, object] | None = None,
    parallelism: int | None = None,
) -> "Stream":
    """Run a script as `query` does, but yield rows as they are made. The input need not end."""
    batches = Stream(sql, tables, udfs, variables, parallelism, _callers_variables())
    batches._runtime.start()
    return batches


class Stream:
    """A running query's record batches. It waits for a slow reader, and stops when it is closed
    or dropped, or when a wait for a batch is interrupted."""

    schema: pa.Schema
    is_updating: bool
    """Whether the last column is `__weight`: positive inserts a row, and negative retracts it."""

    def __init__(
        self,
        sql: str,
        tables: Mapping[str, ArrowData] | None,
        udfs: Iterable[Udf] | Udf,
        variables: Mapping[str, object] | None,
        parallelism: int | None,
        visible: Mapping[str, object],
    ) -> None:
        if not isinstance(sql, str):
            raise UsageError(f"sql takes the text of a script, not a {type(sql).__name__}.")
        if parallelism is not None and not (
            isinstance(parallelism, int) and 1 <= parallelism <= MAX_PARALLELISM
        ):
            raise UsageError(f"parallelism must be a whole number from 1 to {MAX_PARALLELISM}.")
        values = {name: str(value) for name, value in (variables or {}).items()}
        script = ScriptFiles.read(sql, "<sql>", values, udfs={} if udfs else None)
        parallelism = parallelism or script.flags.settings.get("parallelism")
        self._queue = _ResultQueue()
        self._told: list[str] = []
        with contextlib.ExitStack() as held:
            text = " ".join([sql, *script.includes.values(), *script.variables.values()])
            files = held.enter_context(
                program_udf_files(udfs, text, visible, self._queue.is_closed)
            )
            given = _given_tables({} if tables is None else tables, held)
            plan = _compile(replace(script, udfs={**script.udfs, **files}), given)
            self._endless = _endless_tables(plan)
            limited = sources_cut_off(plan, [node.id for node in plan.nodes])
            self._unlimited = _endless_tables(plan, but=limited)
            (sink,) = (node for node in plan.nodes if node.HasField("sink"))
            redirect(sink.sink.table, held.enter_context(handle_for(writing_to(self._queue))))
            self.schema, self.is_updating = schema_from_bytes(sink.schema), sink.sink.table.changes
            settings = Settings(
                plan,
                # Threads that run Python would take turns.
                parallelism=parallelism
                or (1 if plan.udf_files else min(core_count(), MAX_PARALLELISM)),
                checkpoint_interval=_CHECKPOINT_SECONDS if self._endless else _NEVER_SECONDS,
                max_restarts=0,  # What has been read cannot be taken back.
            )
            self._runtime = BlockingRuntime(
                "query", settings, self._queue.end, clock=self._queue.clock
            )
            self._release = weakref.finalize(
                self, _release, self._runtime, self._queue, held.pop_all()
            )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.RecordBatch:
        if not self._release.alive:
            raise StopIteration
        try:
            batch = self._next_batch()
        except BaseException:
            self._release()
            raise
        if batch is not None:
            return batch
        is_closed_meanwhile = not self._release.alive
        self._release()
        if not is_closed_meanwhile:
            self._check_outcome()
        self._warn()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the query. Thread-safe."""
        if self._release.alive:
            self._release()
            self._warn()

    def _next_batch(self) -> pa.RecordBatch | None:
        while True:
            # The first news comes at once, since an endless stream may never be closed.
            if self._endless and not self._told:
                self._warn()
            with contextlib.suppress(TimeoutError):
                return self._queue.next(_POLL_SECONDS)

    def _check_outcome(self) -> None:
        if self._runtime.error:
            raise TailraceError(self._runtime.error)
        for table in self._runtime.counts():
            if 0 < table.read == table.late + table.bad_rejected + table.bad_dropped:
                news = f"Every row of table {table.table} was rejected or dropped."
                raise TailraceError("\n".join([news, *self._runtime.left_out()]))

    def _warn(self) -> None:
        if (lines := self._runtime.left_out()) != self._told:
            self._told = lines
            warnings.warn("\n".join(lines), RowsLeftOutWarning, stacklevel=_callers_level())


class _ResultQueue:
    """Batches on their way from a query's tasks to the program that reads them."""

    def __init__(self) -> None:
        self._batches: deque[pa.RecordBatch] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        self._has_ended = self._is_closed = False
        self._blocked_seconds = 0.0
        self._blocked_at: float | None = None

    def take(self, table: Table, batch: pa.RecordBatch) -> None:
        with self._changed:
            while self._bytes >= _OVERFULL_BYTES and not self._is_closed:
                self._blocked_at = self._blocked_at or time.monotonic()
                self._changed.wait()
            if self._is_closed:
                raise OutputClosedError("The stream was closed.")
            self._batches.append(batch)
            self._bytes += credit_cost(batch)
            self._changed.notify_all()

    def is_full(self) -> bool:
        return self._bytes >= _FULL_BYTES

    def is_closed(self) -> bool:
        return self._is_closed

    def clock(self) -> float:
        """Return a time that stands still while a task is blocked, so no checkpoint times out."""
        with self._changed:
            return (self._blocked_at or time.monotonic()) - self._blocked_seconds

    def next(self, timeout: float) -> pa.RecordBatch | None:
        """Return a batch, or None after the last. Raise TimeoutError if none comes in time."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._batches or self._has_ended, timeout):
                raise TimeoutError
            if not self._batches:
                return None
            batch = self._batches.popleft()
            self._bytes -= credit_cost(batch)
            self._unblock()
            return batch

    def end(self) -> None:
        """Note that no more batches will come."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def close(self) -> None:
        """Note that no more batches will be read."""
        with self._changed:
            self._has_ended = self._is_closed = True
            self._batches.clear()
            self._unblock()

    def _unblock(self) -> None:
        if self._blocked_at is not None:
            self._blocked_seconds += time.monotonic() - self._blocked_at
            self._blocked_at = None
        self._changed.notify_all()


def _release(runtime: BlockingRuntime, queue: _ResultQueue, held: contextlib.ExitStack) -> None:
    runtime.stop()
    queue.close()
    with held:
        runtime.join(_CLOSE_SECONDS)


class _KeepingRecursionLimit(contextlib.ContextDecorator):
    """Restores the recursion limit, which the compiler raises, once no thread is compiling."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = self._limit = 0

    def __enter__(self) -> None:
        with self._lock:
            self._limit = self._limit if self._users else sys.getrecursionlimit()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._limit)


@_KeepingRecursionLimit()
def _compile(script: ScriptFiles, tables: Mapping[str, Mapping[str, str]]) -> Plan:
    plan = compile_sql(**script.compiler_arguments(), base_folder=os.getcwd(), given_tables=tables)
    if not plan.bare_select or workflows_of(plan):
        raise UsageError(
            "The script must end in a SELECT, and have no workflow. To write to a sink, use "
            "`tailrace run` or Client.submit."
        )
    return plan


def _given_tables(
    tables: Mapping[str, ArrowData], held: contextlib.ExitStack
) -> dict[str, dict[str, str]]:
    if not (isinstance(tables, Mapping) and all(isinstance(name, str) for name in tables)):
        raise UsageError('tables takes a dictionary by name, as in tables={"trips": frame}.')
    if len({name.lower() for name in tables}) < len(tables):
        raise UsageError("The names of two tables differ only in letter case. Rename one.")
    rows = {name: reading(_batches_of(name, data)) for name, data in tables.items()}
    return {
        name: redirected_options(held.enter_context(handle_for(each)))
        for name, each in rows.items()
    }


def _batches_of(name: str, data: ArrowData) -> pa.RecordBatchReader:
    if not hasattr(data, "__arrow_c_stream__"):
        raise UsageError(
            f"The table {name} is a {type(data).__name__}. Give an Arrow table, batch or reader, "
            "a pandas or Polars DataFrame, or anything else with __arrow_c_stream__."
        )
    try:
        return pa.RecordBatchReader.from_stream(data)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        reason = "; ".join(map(str, error.args))
        raise UsageError(f"The table {name} cannot be read as Arrow rows: {reason}") from None


def _endless_tables(plan: Plan, but: Collection[str] = ()) -> list[str]:
    sources = (node.source for node in plan.nodes if node.HasField("source"))
    return [each.table.name for each in sources if not (each.bounded or each.state_name in but)]


def _callers_variables() -> dict[str, object]:
    caller = sys._getframe(2)
    own = caller.f_locals
    # Before Python 3.13 a function keeps this copy, in which a dropped stream would go on running.
    if caller.f_code.co_flags & inspect.CO_OPTIMIZED and isinstance(own, dict):
        for name in [name for name in own if type(own[name]) is Stream]:
            del own[name]
    return {**caller.f_globals, **own}


def _callers_level() -> int:
    """Return the `stacklevel` of the first frame outside this file."""
    level = 1
    while sys._getframe(level).f_code.co_filename == __file__:
        level += 1
    return level
