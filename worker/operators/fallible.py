"""Operators that compute from each row alone and may fail on some, and what then happens."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from tailrace.connectors.formats.value_text import reject_json
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.text import shorten
from tailrace.worker.operators.base import Context, Operator, Rows
from tailrace.worker.rejects.failed_rows import Failed


class Fallible(Operator):
    """An operator that may fail on some rows. Unless it is wrapped, that fails the pipeline."""

    @abstractmethod
    def attempt(self, rows: Rows, *, finds_all: bool) -> tuple[Rows, Failed]:
        """What the rows that do not fail give, and the others.

        Unless it `finds_all`, it may stop at a failure, and the rows that it gives mean nothing.
        """

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        results, failed = self.attempt(rows, finds_all=False)
        if failed:
            raise _error(rows, failed)
        yield results


class Rejecting(Operator):
    """Wraps a fallible operator on append-only rows, and rejects those that fail."""

    def __init__(self, inner: Fallible, context: Context) -> None:
        self._inner = inner
        self._context = context

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        results, failed = self._inner.attempt(rows, finds_all=True)
        refuse(rows, failed, self._context)
        yield results


def refuse(rows: Rows, failed: Failed, context: Context) -> None:
    """Reject the rows that failed, or fail the pipeline, as the plan says."""
    if not failed:
        return
    if not context.plan.rejects_failed_rows:
        raise _error(rows, failed)
    if rows.origin:
        rows.origin.reject_failed(failed.rows, failed.details)
    else:
        context.reject("bad_data", rows.take(failed.rows).batch, failed.details)


def refuse_changes(rows: Rows, failed: Failed, context: Context) -> None:
    """A retraction that fails is that of a row which was refused, so it is only dropped."""
    weights = np.asarray(rows.batch.column(WEIGHT.name))[failed.rows]
    copies = np.repeat(np.arange(len(failed)), np.maximum(weights, 0))
    refuse(Rows(rows.batch.drop_columns([WEIGHT.name]), rows.origin), failed.take(copies), context)


def _error(rows: Rows, failed: Failed) -> RowError:
    row = int(failed.rows[0])
    if rows.origin:
        name = rows.origin.name_row(row)
    else:
        name = shorten(reject_json(rows.batch.slice(row, 1))[0].as_py())
    return RowError(
        f"{failed.details[0]}\n  The row: {name}\n"
        "  To set such rows aside, begin the script with SET on_error = 'reject'."
    )
