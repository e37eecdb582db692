"""Asking a later version's sinks whether they could start, while the earlier version runs on.

A worker of the pipeline asks them, since the server may lack its network, files and secrets.
"""

import secrets

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.server.pipelines.dispatch import wait
from tailrace.dataflow.errors import ConflictError
from tailrace.protos.control_pb2 import CheckSinks, Order
from tailrace.protos.plan_pb2 import Plan

_TIMEOUT_SECONDS = 40.0


async def check_sinks(driver: Driver, plan: Plan) -> None:
    """Refuse a plan if one of its new or changed sinks could not start."""
    running, current = driver.state.attempt, driver.state.settings.plan
    known = [node.sink.table for node in current.nodes if node.HasField("sink")]
    tables = [node.sink.table for node in plan.nodes if node.HasField("sink")]
    is_elsewhere = plan.base_folder != current.base_folder
    changed = [table.name for table in tables if is_elsewhere or table not in known]
    if not (changed and isinstance(running, Execution)):
        return
    check = CheckSinks(number=secrets.randbits(63), plan=plan, tables=changed)
    attempts = driver.state.attempts_begun
    driver.send(running.workers[0], Order(attempt=running.attempt, check_sinks=check))

    def is_answered() -> bool:
        return driver.sinks_checked.number == check.number

    def is_over(_: object) -> bool:
        state = driver.state
        return is_answered() or state.attempt is None or state.attempts_begun != attempts

    if not await wait(driver, is_over, _TIMEOUT_SECONDS):
        problems = [f"{', '.join(changed)}: There was no answer in {_TIMEOUT_SECONDS:.0f} s."]
    else:  # An attempt that has ended needs no protection.
        problems = list(driver.sinks_checked.problems) if is_answered() else []
    if problems:
        listed = "".join(f"  - {problem}\n" for problem in problems)
        raise ConflictError(
            f"The new version of {driver.name} could not write to its sinks.\n{listed}"
            "Nothing was changed, and the earlier version runs on. If the check fails only because "
            "that version is running, stop the pipeline and then update it."
        )
