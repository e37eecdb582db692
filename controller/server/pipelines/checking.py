"""Asks connectors about a new version: whether its sinks could start, and what history is gone."""

import secrets

from tailrace.controller.driver.backfill_effects import BackfillExecutor
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.backfill import forgotten_history
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.records import Backfill
from tailrace.controller.server.pipelines.dispatch import wait
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.protos.control_pb2 import CheckEdit, EditChecked, Order
from tailrace.protos.plan_pb2 import Plan

_CHECK_SECONDS = 40.0


async def check_sinks(driver: Driver, plan: Plan) -> None:
    """Refuse a plan if one of its new or changed sinks could not start."""
    current = driver.state.settings.plan
    known = [node.sink.table for node in current.nodes if node.HasField("sink")]
    tables = [node.sink.table for node in plan.nodes if node.HasField("sink")]
    is_elsewhere = plan.base_folder != current.base_folder
    if not (changed := [table.name for table in tables if is_elsewhere or table not in known]):
        return
    checked = await _ask_worker(driver, CheckEdit(plan=plan, tables=changed), changed)
    if checked and checked.problems:
        raise ConflictError(
            f"The new version of {driver.name} could not write to its sinks.\n{_listed(checked)}"
            "Nothing was changed, and the earlier version runs on. If the check fails only because "
            "that version is running, stop the pipeline and then update it."
        )


async def history_gaps(driver: Driver, backfill: Backfill) -> list[str]:
    """Return a line for each source of which a backfill would not get all the history."""
    executor = BackfillExecutor(driver.store, driver.storage, backfill)
    check, latest = await run_in_own_thread(executor.check_of_history)
    names = [node.source.table.name for node in backfill.plan.nodes if node.source.is_replayed]
    if (checked := await _ask_worker(driver, check, names)) is None:
        from tailrace.connectors.api.history import check_history  # With Arrow.

        checked = await run_in_own_thread(check_history, check.backfill, check.replayed)
    if checked.problems:
        raise ConflictError(
            f"A backfill of {driver.name} could not read its sources.\n{_listed(checked)}"
            "Nothing was changed."
        )
    return [*checked.gaps, *filter(None, [forgotten_history(latest, backfill)])]


async def _ask_worker(driver: Driver, check: CheckEdit, tables: list[str]) -> EditChecked | None:
    """Ask a worker, since the server may lack its network, files and secrets. None if none runs."""
    running, attempts = driver.state.attempt, driver.state.attempts_begun
    if not isinstance(running, Execution):
        return None
    check.number = secrets.randbits(63)
    driver.send(running.workers[0], Order(attempt=running.attempt, check_edit=check))

    def is_answered() -> bool:
        return driver.edit_checked.number == check.number

    def is_over(_: object) -> bool:
        state = driver.state
        return is_answered() or state.attempt is None or state.attempts_begun != attempts

    if not await wait(driver, is_over, _CHECK_SECONDS):
        silence = f"{', '.join(tables)}: There was no answer in {_CHECK_SECONDS:.0f} s."
        return EditChecked(problems=[silence])
    return driver.edit_checked if is_answered() else None


def _listed(checked: EditChecked) -> str:
    return "".join(f"  - {problem}\n" for problem in checked.problems)
