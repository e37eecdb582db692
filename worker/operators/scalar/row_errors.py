"""What happens to a row on which an expression or a function fails: an error, or a reject."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import WEIGHT, Changes
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels.buffers import as_bools
from tailrace.dataflow.kernels.rows import group_wide
from tailrace.worker.operators.base import Context, Operator, Rows, in_batches
from tailrace.worker.rejects.failed_rows import Failed
from tailrace.worker.rejects.policy import show_row


class ScalarOperator(Operator):
    """An operator that computes from each row alone, and may fail on some.

    A failure fails the pipeline, unless `RejectErrors`, `DeferredErrors` or `Memoize` wraps it.
    """

    @abstractmethod
    def try_rows(self, rows: Rows, *, finds_all: bool) -> tuple[Rows, Failed]:
        """Return the output of the rows that succeed, and the rows that fail.

        Unless it `finds_all`, it may stop at the first failure, and its output then means nothing.
        """

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        results, failed = self.try_rows(rows, finds_all=False)
        if failed:
            raise _error(rows, failed)
        yield results


class RejectErrors(Operator):
    """Wraps a scalar operator on append-only rows, and rejects the rows that fail."""

    def __init__(self, inner: ScalarOperator, context: Context) -> None:
        self._inner = inner
        self._context = context

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        results, failed = self._inner.try_rows(rows, finds_all=True)
        handle_failed_rows(rows, failed, self._context)
        yield results


def handle_failed_rows(rows: Rows, failed: Failed, context: Context) -> None:
    """Reject the rows that failed, or fail the pipeline, as `on_error` says."""
    if not failed:
        return
    if not context.plan.rejects_failed_rows:
        raise _error(rows, failed)
    if rows.origin:
        rows.origin.reject_failed(failed.rows, failed.details)
    else:
        context.reject("bad_data", rows.take(failed.rows).batch, failed.details)


def handle_failed_changes(rows: Rows, failed: Failed, context: Context) -> None:
    """Handle updating rows that failed. A retraction is dropped, since its row failed too."""
    weights = np.asarray(rows.batch.column(WEIGHT.name))[failed.rows]
    copies = np.repeat(np.arange(len(failed)), np.maximum(weights, 0))
    handle_failed_rows(
        Rows(rows.batch.drop_columns([WEIGHT.name]), rows.origin), failed.take(copies), context
    )


def _error(rows: Rows, failed: Failed) -> RowError:
    row = int(failed.rows[0])
    name = rows.origin.name_row(row) if rows.origin else show_row(rows.batch, row)
    return RowError(
        f"{failed.details[0]}\n  The row: {name}\n"
        "  To set such rows aside, begin the script with SET on_error = 'reject'."
    )


class DeferredErrors(Operator):
    """Holds updating rows that failed until the barrier, in case they are retracted first.

    Between barriers, an updating edge can carry rows that no batch answer has: one count of a ratio
    may have arrived, and the other not yet. A retraction fails just if its row does, so it waits
    too and cannot overtake it.
    """

    def __init__(self, inner: ScalarOperator, context: Context) -> None:
        self._inner = inner
        self._context = context
        self._schema = context.input_schema()
        self._held: list[Changes] = []
        self._held_rows = 0

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        results, failed = self._inner.try_rows(rows, finds_all=True)
        if failed and rows.origin:  # Straight from a changelog table, so it is in some answer.
            handle_failed_changes(rows, failed, self._context)
        elif failed:
            self._held.append(Changes.of(rows.batch, weighted=True).take(failed.rows))
            self._held_rows += len(failed)
            if self._held_rows >= 4 * len(self._held[0]):
                self._held = [Changes.together(*self._held).net()]
                self._held_rows = len(self._held[0])
        yield results

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if not (is_consistent and self._held):
            return
        netted, self._held, self._held_rows = Changes.together(*self._held).net(), [], 0
        # Rows before retractions, as it is the first failures of a batch that get a full reason.
        for part in (netted.where(netted.weights > 0), netted.where(netted.weights < 0)):
            for rows in in_batches(part.to_batch(self._schema)):
                results, failed = self._inner.try_rows(rows, finds_all=True)
                handle_failed_changes(rows, failed, self._context)
                yield results


class FailedChanges:
    """Holds failed changes with their errors until the barrier, in case they are retracted.

    Unlike `DeferredErrors`, it never computes a row again.
    """

    def __init__(self, names: Sequence[str], context: Context) -> None:
        """`names` are those of the rows' columns, for rejects and errors."""
        self._names = [*names, WEIGHT.name]
        self._context = context
        self._held: list[Changes] = []
        """Each row ends in what went wrong."""

    def add(self, changes: Changes, details: pa.Array | None = None) -> None:
        """Hold changes. The retraction of a row that was rejected earlier needs no details."""
        if len(changes):
            details = pa.nulls(len(changes), pa.string()) if details is None else details
            self._held.append(Changes([*changes.columns, details], changes.weights))

    def net_with(self, changes: Changes) -> Changes:
        """Net changes with each other and with those held. Rows known to fail stay held."""
        if not self._held:
            return changes.net()
        self.add(changes)
        netted = self._take_netted()
        is_failing = as_bools(netted.columns[-1].is_valid()) & (netted.weights > 0)
        self._held = [netted.where(is_failing)] if is_failing.any() else []
        return Changes(netted.columns[:-1], netted.weights).where(~is_failing)

    def handle_remaining(self) -> None:
        if self._held:
            netted = self._take_netted()
            batch = pa.record_batch([*netted.columns[:-1], netted.weights], self._names)
            failed = Failed(np.arange(len(netted)), netted.columns[-1])
            handle_failed_changes(Rows(batch), failed, self._context)

    def _take_netted(self) -> Changes:
        """Retractions come first, and equal rows have the details of the first."""
        held, self._held = Changes.together(*self._held), []
        groups = group_wide(held.columns[:-1], len(held))
        firsts = groups.reduce(np.minimum, np.arange(len(held)), len(held))
        totals = groups.reduce(np.add, held.weights, 0)
        kept = np.concatenate([np.flatnonzero(totals < 0), np.flatnonzero(totals > 0)])
        return Changes(held.take(firsts[kept]).columns, totals[kept])
