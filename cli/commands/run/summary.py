"""What `tailrace run` says when it ends, and with which exit status."""

import shlex

from tailrace.controller.protocol.records import Status
from tailrace.dataflow.plan.queries import CONSTANTS
from tailrace.dataflow.text import count_rows
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.runtime.local import LocalRuntime, RunRequest


def summarize(request: RunRequest, run: LocalRuntime, seconds: float) -> tuple[list[str], int]:
    state = run.driver.state
    counts = run.counts_of_this_run(committed=True)
    sinks = {node.sink.table.name for node in request.settings.plan.nodes}
    lines = [_refusals(table, table.table in sinks) for table in counts if _refused(table)]
    if any(table.late or table.bad_rejected for table in counts):
        lines += _where_rejects_are(request, run)
    if state.status is Status.FAILED:
        return [*lines, f"Error: {state.error}"], 1
    # A failure after the final checkpoint loses nothing, provided that it was then committed.
    if state.error and (state.has_pending_commit or not run.driver.progress.has_final_checkpoint):
        return [*lines, _cut_short(request, state.error, counts)], 1
    if not request.settings.plan.bare_select:
        lines.insert(0, _outcome(request, run, counts, seconds))
    read = [table for table in counts if table.read and table.table != CONSTANTS]
    lost = [table.table for table in read if _refused(table) == table.read]
    lines += [f"Error: Every row of table {table} was rejected or dropped." for table in lost]
    return lines, 1 if lost else 0


def _cut_short(request: RunRequest, error: str, counts: list[TableCounts]) -> str:
    read = count_rows(sum(table.read for table in counts))
    return (
        f"Error: {request.name} stopped without committing a last checkpoint. {error} "
        f"Checkpoints cover {read} of this run. Run it again to resume: it reads the rest again."
    )


def _outcome(
    request: RunRequest, run: LocalRuntime, counts: list[TableCounts], seconds: float
) -> str:
    read, written = sum(table.read for table in counts), sum(table.written for table in counts)
    totals = f"read {count_rows(read)} and wrote {count_rows(written)} in {seconds:.1f} s"
    if run.driver.state.status is Status.STOPPED:
        return f"Stopped {request.name}: {totals}. Run it again to resume."
    if run.is_resumed and not read:
        closed = (
            f" Closing windows or applying an edit wrote {count_rows(written)}." if written else ""
        )
        return f"No new input for {request.name}.{closed} To start over, use --fresh."
    return f"Finished {request.name}: {totals}."


def _refused(table: TableCounts) -> int:
    return table.late + table.bad_rejected + table.bad_dropped


def _refusals(table: TableCounts, is_sink: bool) -> str:
    kinds = (
        (table.late, "late", "rejected"),
        (table.bad_rejected, "bad", "rejected"),
        (table.bad_dropped, "bad", "dropped"),
    )
    parts = [f"{count_rows(count, kind)} {fate}" for count, kind, fate in kinds if count]
    if table.table == CONSTANTS:
        return f"The script's own rows: {', '.join(parts)}."
    if not table.read:  # Behind an aggregate or a join, rows are counted under their step.
        return f"{'Table' if is_sink else 'Step'} {table.table}: {', '.join(parts)}."
    return f"Table {table.table}: {', '.join(parts)}, of {table.read:,} read."


def _where_rejects_are(request: RunRequest, run: LocalRuntime) -> list[str]:
    if request.settings.plan.bare_select:
        shown = run.first_rejects()
        return [*shown, "A bare SELECT keeps no rejects. To keep them all, INSERT into a table."]
    command = ["tailrace", "rejects", request.name, "--state-dir", str(request.state_dir)]
    return [f"See them with: {shlex.join(command)}"]
