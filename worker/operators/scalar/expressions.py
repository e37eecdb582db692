"""Evaluates scalar SQL over a batch in one DuckDB call, and finds the rows that it fails on."""

import re
from collections.abc import Sequence

import duckdb
import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.buffers import as_bools
from tailrace.dataflow.plan.schemas import joined
from tailrace.dataflow.text import shorten
from tailrace.worker.rejects.failed_rows import NONE_FAILED, Failed, PartFailed, in_parts

# DuckDB gives a reason only by failing a whole call, which costs a millisecond.
_REASONS_PER_BATCH = 20
_ERROR_CALL = re.compile(r"""('[^']*'|"[^"]*")|\berror\(""", re.IGNORECASE)
# TRY refuses error(), which is volatile. This fails too, and also takes any type.
FAILING_MACRO = (
    'CREATE MACRO IF NOT EXISTS __fail(message) AS CAST(CAST(message AS VARCHAR) AS "NULL")'
)

_TRUE = pa.scalar(True)
# Within one query the clock stands still. A name that only looks like one of these does no harm.
CLOCK_NAMES = re.compile(r"\b(now|today|ag[eo]|local\w+|\w*current_\w+|transaction_\w+)\b", re.I)


class Expressions:
    """Scalar expressions, computed for the rows that pass a predicate."""

    def __init__(self, sqls: Sequence[str], reads: Sequence[str], predicate: str = "") -> None:
        self._reads = list(reads)
        self._sqls, self._predicate = list(sqls), predicate
        columns = ", ".join(f"{sql} AS _{index}" for index, sql in enumerate(sqls))
        self._query = f"SELECT {columns} FROM input" + (f" WHERE {predicate}" if predicate else "")
        # Longer than the name of any column, in any letter case.
        self._mark = mark = "_" * (1 + max(map(len, self._reads), default=0))
        passes = f"CASE WHEN {mark} THEN {predicate or 'true'} END"
        guarded = (f"CASE WHEN {mark} THEN {sql} END AS _{index}" for index, sql in enumerate(sqls))
        self._row_for_row = (
            f"SELECT {', '.join([mark, *guarded])} "
            f"FROM (SELECT * REPLACE (({passes})::BOOLEAN AS {mark}) FROM input)"
        )
        self._trickle = None if CLOCK_NAMES.search(self._query) else duck.Trickle()

    def evaluate(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """One column for each expression. Raises duckdb.Error if any row fails."""
        rows = batch.select(self._reads)
        if self._trickle and self._trickle.goes_on(rows):
            try:
                return self._evaluate_row_for_row(rows)
            except duckdb.Error:
                self._trickle.reset()
        return duck.query(self._query, rows)

    def _evaluate_row_for_row(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """In the form that `map_rows` takes: no row is left out, and none of NULLs is computed."""
        marked = rows.append_column(self._mark, pa.repeat(_TRUE, rows.num_rows))
        results = duck.map_rows(self._row_for_row, marked)
        values = results.remove_column(0)
        return values.filter(results.column(0)) if self._predicate else values

    def try_evaluate(
        self, batch: pa.RecordBatch, *, finds_all: bool
    ) -> tuple[list[pa.Array], Failed]:
        """Return the columns for the rows that succeed, and the rows that fail.

        Unless it `finds_all`, it may stop at the first failure.
        """
        try:
            return self.evaluate(batch).columns, NONE_FAILED
        except duckdb.Error:
            caught = self._caught_by_try(batch) if finds_all else NONE_FAILED
        others = np.delete(np.arange(batch.num_rows), caught.rows)
        if not len(others):
            return [], caught
        rest = batch.take(others) if batch.num_columns else batch.slice(0, len(others))

        def compute(start: int, end: int) -> pa.RecordBatch:
            try:
                return self.evaluate(rest.slice(start, end - start))
            except duckdb.Error as error:
                raise PartFailed(_detail(error)) from None

        parts, failed = in_parts(compute, len(others), finds_all=finds_all)
        return joined(parts).columns if parts else [], caught + failed.among(others)

    def _caught_by_try(self, batch: pa.RecordBatch) -> Failed:
        """Most failing rows, in a call for each expression. TRY takes no volatile one."""
        duck.define(FAILING_MACRO)
        caught, predicate = NONE_FAILED, self._predicate
        tests = [(predicate, f"CASE WHEN {predicate} THEN true ELSE false END")] * bool(predicate)
        for sql in self._sqls:
            test = f"({sql}) IS NULL"
            guarded = f"CASE WHEN {predicate} THEN {test} ELSE false END" if predicate else test
            tests.append((sql, guarded))
        for sql, test in tests:
            probe = Expressions([f"TRY({catchable(test)}) IS NULL"], self._reads)
            try:
                fails = probe.evaluate(batch)
            except duckdb.Error:
                continue
            rows = np.setdiff1d(np.flatnonzero(as_bools(fails.column(0))), caught.rows)
            caught += Failed(rows, pa.repeat(f"An expression failed: {shorten(sql)}", len(rows)))
        return self._with_reasons(batch, caught)

    def _with_reasons(self, batch: pa.RecordBatch, caught: Failed) -> Failed:
        first = caught.details[:_REASONS_PER_BATCH].to_pylist()
        for place, row in enumerate(caught.rows[:_REASONS_PER_BATCH]):
            if error := self._failure(batch.slice(row, 1)):
                first[place] = _detail(error)
        details = [pa.array(first, pa.string()), caught.details[_REASONS_PER_BATCH:]]
        return Failed(caught.rows, pa.concat_arrays(details))

    def first_failure(self, batch: pa.RecordBatch, error: duckdb.Error) -> tuple[int | None, str]:
        """Bisect a batch that raised `error` for its first failing row, and give the reason.

        There is no row if the failure does not repeat, as can happen with random().
        """
        start, end = 0, batch.num_rows
        while end - start > 1:
            middle = (start + end) // 2
            if self._failure(batch.slice(start, middle - start)):
                end = middle
            else:
                start = middle
        own_error = self._failure(batch.slice(start, 1))
        return (start if own_error else None), duck.plain_message(own_error or error)

    def _failure(self, batch: pa.RecordBatch) -> duckdb.Error | None:
        try:
            self.evaluate(batch)
        except duckdb.Error as error:
            return error
        return None


def catchable(sql: str) -> str:
    """Rewrite SQL so that TRY accepts it, on a connection that has run FAILING_MACRO."""
    return _ERROR_CALL.sub(lambda found: found[1] or "__fail(", sql)


def _detail(error: duckdb.Error) -> str:
    return f"An expression failed: {shorten(duck.plain_message(error))}"
