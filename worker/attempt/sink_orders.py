"""The controller's orders to sinks outside any task: recommit after a restore, and check an edit.

A commit is left pending when a password, an address or a limit changes under the pipeline, so a
recommit uses the options that the script has now. Its tickets keep their own table's name, columns
and key, and the options that say how to read them.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial

from tailrace.connectors.api.destinations import destination_of, options_for_tickets
from tailrace.connectors.api.history import check_history
from tailrace.dataflow.errors import OptionError, RetryableError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.protos import plan_pb2
from tailrace.protos.control_pb2 import (
    CheckEdit,
    Failure,
    Job,
    Recommit,
    Recommitted,
    Report,
)
from tailrace.worker.tasks.sinks import REJECTS_SINK, Sinks, sinks_in
from tailrace.worker.tasks.supervisor import Supervisor


def recommit(order: Recommit, supervisor: Supervisor) -> None:
    """Commit what the restored checkpoint promised, and discard what older attempts staged."""

    def commit(name: str, job: Job) -> None:
        with closing(Sinks(job, supervisor.attempt, supervisor.controller)) as sinks:
            sinks.commit((each for each in order.tickets if each.sink == name), supervisor.report)

    def clean_up(name: str, job: Job) -> None:
        with closing(Sinks(job, supervisor.attempt, supervisor.controller)) as sinks:
            is_rejects, sink = name == REJECTS_SINK, sinks.named(name)
            if order.remove_earlier_rejects if is_rejects else order.remove_earlier_output:
                sink.remove_earlier_output(sinks.scope)
            sink.discard_staged(sinks.scope)

    # Every commit comes first, since two sinks may stage in one place.
    for name in dict.fromkeys(ticket.sink for ticket in order.tickets):
        _with_current_options(order, name, partial(commit, name))
    for name in (*sinks_in(order.job.plan), REJECTS_SINK):
        _with_current_options(order, name, partial(clean_up, name))
    supervisor.report(Report(recommitted=Recommitted(checkpoint=order.checkpoint)))


def _with_current_options(order: Recommit, name: str, work: Callable[[Job], None]) -> None:
    """Do one sink's work with its successor's options, or else with its own."""
    if name == REJECTS_SINK or not order.HasField("current"):
        return work(order.job)
    earlier = sinks_in(order.job.plan)[name]
    successor, has_moved = _successor(order, earlier.table)
    policy = (successor or sinks_in(order.current).get(name, earlier)).bad_data

    def job_with(options: Mapping[str, str], base_folder: str) -> Job:
        job = Job.FromString(order.job.SerializeToString())
        sink = sinks_in(job.plan)[name]
        job.plan.base_folder, sink.bad_data = base_folder, policy
        sink.table.options.clear()
        sink.table.options.update(options)
        return job

    own = job_with(earlier.table.options, order.job.plan.base_folder)
    why = "The script no longer writes there."
    if successor is not None:
        options = options_for_tickets(earlier.table, successor.table)
        if (edited := job_with(options, order.current.base_folder)) == own:
            return work(own)
        try:
            return work(edited)
        except OptionError as error:
            why = f"With the new options: {error}"
        except (TailraceError, OSError) as error:
            if not has_moved:
                raise
            # The new address may be another server's, which knows nothing of this commit.
            why = f"At the new address: {failure_of(error).message}"
    try:
        return work(own)
    except (TailraceError, OSError) as error:
        failure = failure_of(error)
        kind = RetryableError if failure.kind == Failure.RETRYABLE else TailraceError
        raise kind(
            f"The last commit to table {earlier.table.name} is unfinished, and failed with the "
            f"options that the table had then: {failure.message}\n  {why}\n"
            "  Let it finish under the earlier script, with only a password, address or limit "
            "changed. Then make the rest of the edit."
        ) from None


def _successor(
    order: Recommit, table: plan_pb2.ConnectorTable
) -> tuple[plan_pb2.Sink | None, bool]:
    """The current sink with this table's identity, and whether its address differs."""
    before = destination_of(table, order.job.plan.base_folder)
    namesake, renamed = None, None
    for sink in sinks_in(order.current).values():
        after = destination_of(sink.table, order.current.base_folder)
        if sink.table.name.lower() == table.name.lower() and after.identity == before.identity:
            if after == before:
                return sink, False
            namesake = sink
        elif after == before:
            renamed = sink
    return (renamed, False) if renamed else (namesake, True)


def check_edit(order: CheckEdit, running: Job, supervisor: Supervisor) -> None:
    """Report what stands in the way of a later version. That fails no attempt."""
    checked, job = check_history(order.backfill, order.replayed), Job()
    checked.number = order.number
    job.CopyFrom(running)
    job.plan.CopyFrom(order.plan)
    job.is_first_start = True  # A server that cannot be reached is likely a mistake in the edit.
    for name in order.tables:
        try:
            with closing(Sinks(job, supervisor.attempt, supervisor.controller)) as sinks:
                sinks.named(name).check()
        except Exception as error:
            checked.problems.append(f"{name}: {failure_of(error).message}")
    supervisor.report(Report(edit_checked=checked))
