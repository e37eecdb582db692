"""What an edit would do to a set's replicas, which may each have a different version."""

from collections.abc import Mapping

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.edits.effects import Edit, assess
from tailrace.controller.protocol import replicas
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Intent, Status
from tailrace.controller.protocol.replicas import DesiredState
from tailrace.controller.replicas.plans import plan_of_replica, ports_of
from tailrace.controller.replicas.store import find_replicas
from tailrace.controller.server.api.requests import UpdateOptions
from tailrace.controller.server.pipelines import updating
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.errors import ConflictError
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan


def assess_replicas(
    folder: StateFolder,
    stored: StoredPipeline,
    plan: Plan,
    count: int | None,
    options: UpdateOptions,
) -> Edit:
    """Assess a plan against each replica that would take it, and merge the results. Blocks."""
    rows, edits = find_replicas(folder.database, stored), []
    for replica in stored.desired.replicas:
        row = rows.get(replica.id)
        is_leaving = replica.is_leaving or replica.index >= (count or replicas.MAX_REPLICAS)
        if row is None or (is_leaving and row.record.status is not Status.FAILED):
            continue
        own = plan_of_replica(plan, replica.index)
        if stored.desired.goal is Intent.RUN:
            _check_ports_are_free(row, own, rows)
        before = own if own == row.record.settings.plan else _state_of(folder, row, stored.desired)
        edits.append(
            assess(before, own, keep_state=options.keep_state, current=row.record.settings.plan)
        )
        updating.check_state_loss(row.name, edits[-1], options)
    if not edits:
        edits.append(assess(Manifest(plan=stored.record.settings.plan), plan))
    kinds = ("kept", "new", "dropped", "losses")
    lines = ([line for edit in edits for line in getattr(edit, kind)] for kind in kinds)
    return Edit(plan, *(list(dict.fromkeys(each)) for each in lines))


def _state_of(folder: StateFolder, row: StoredPipeline, desired: DesiredState) -> Manifest | Plan:
    status, plan = row.record.status, row.record.settings.plan
    may_read = status not in TERMINAL_STATUSES or desired.goal is Intent.RUN
    if may_read and status is not Status.FAILED:
        return plan
    return folder.archive(row).read(row.latest) if row.latest else Manifest(plan=plan)


def _check_ports_are_free(
    row: StoredPipeline, plan: Plan, rows: Mapping[str, StoredPipeline]
) -> None:
    wanted = ports_of(plan) - ports_of(row.record.settings.plan)
    for other in rows.values():
        is_listening = other.id != row.id and other.record.status not in TERMINAL_STATUSES
        if wanted and is_listening and (taken := wanted & ports_of(other.record.settings.plan)):
            raise ConflictError(
                f"{row.name} would move to port {min(taken)} while {other.name} has it. Pick ports "
                "that the set does not use, or stop it first. Nothing was changed."
            )
