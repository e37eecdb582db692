"""The status of a replica, and that of a replica set, which sums up its replicas."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailrace.controller.metrics.progress import KEPT_ERRORS
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Intent, RowTotals, Status
from tailrace.controller.protocol.replicas import (
    Action,
    DesiredState,
    Replica,
    next_turn,
    replica_name,
)
from tailrace.controller.replicas.plans import addresses_of, plan_of_replica
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.status import FullStatus, ReplicaView, Rows, StatusSnapshot, Table

_STEADY = (Status.RUNNING, *TERMINAL_STATUSES)


def status_of_replica(snapshot: StatusSnapshot, worker_hosts: dict[str, str]) -> FullStatus:
    """A pipeline's status, with the addresses at which the replica listens."""
    status = FullStatus.of(snapshot)
    status.addresses = addresses_of(snapshot.record.settings.plan, worker_hosts)
    return status


def status_of_set(stored: StoredPipeline, seen: Mapping[str, FullStatus]) -> FullStatus:
    """Sum up a set. `seen` has its replicas' statuses by id, read after the set's row."""
    desired, own = stored.desired, FullStatus.of(StatusSnapshot.of(stored))
    ordered = sorted(desired.replicas, key=lambda each: each.index)
    present = [seen[each.id] for each in ordered if each.id in seen]
    views = {each.id: _view_of(stored, each, seen.get(each.id)) for each in ordered}
    status, waiting_for = _status_of(desired, views, seen)
    departed = [desired.departed_rows, *(each.rows for each in ordered if each.id not in seen)]
    checkpoints = [view.last_checkpoint for view in views.values()]
    errors = [
        error.model_copy(update={"message": f"{each.name}: {error.message}"})
        for each in present
        for error in each.errors
    ]
    summed: dict[str, Any] = {
        "status": status,
        "waiting_for": waiting_for,
        "error": _error_of(desired, views, own.version),
        "errors": sorted(errors, key=lambda error: error.time)[-KEPT_ERRORS:],
        "restarts": sum(each.restarts for each in present),
        "state_bytes": sum(each.state_bytes for each in present),
        "last_checkpoint": min(checkpoints, key=lambda n: -1 if n is None else n, default=None),
        "tables": _tables_of(present),
        "replicas": list(views.values()),
        **_rows_of([*present, *departed]),
    }
    if own.autoscale and present:
        summed["parallelism"] = max(each.parallelism for each in present)
    return own.model_copy(update=summed)


def _view_of(stored: StoredPipeline, replica: Replica, seen: FullStatus | None) -> ReplicaView:
    if seen is None:
        plan = plan_of_replica(stored.record.settings.plan, replica.index)
        absent = {
            "name": replica_name(stored.name, replica.index),
            "status": Status.STOPPED if replica.is_leaving else Status.CREATED,
            "addresses": addresses_of(plan, {}),
        }
        seen = FullStatus.of(StatusSnapshot.of(stored)).model_copy(update=absent)
    own = {"address": next(iter(seen.addresses.values())), "leaving": replica.is_leaving}
    return ReplicaView.model_validate(dict(seen) | own | {"error": replica.trouble or seen.error})


def _status_of(
    desired: DesiredState, views: Mapping[str, ReplicaView], seen: Mapping[str, FullStatus]
) -> tuple[Status, str | None]:
    """Return a set's status and what it waits for. It is steady once no replica can do more."""

    def awaited(replica: Replica) -> str:
        view, reason = views[replica.id], replica.id in seen and seen[replica.id].waiting_for
        return f"replica {view.name}, which is {view.status}" + (
            f" and waits for {reason}" if reason else ""
        )

    def has_failed(replica: Replica) -> bool:
        if replica.trouble is None:
            return views[replica.id].status is Status.FAILED and desired.is_reconciled(replica)
        return desired.is_deleting or desired.turn == replica.id or not desired.needs_turn(replica)

    is_running = desired.goal is Intent.RUN
    has_halted = any(map(has_failed, desired.replicas))
    busy = [each for each in desired.replicas if desired.action_of(each)]
    if desired.is_deleting and (busy or not has_halted):
        return Status.STOPPING, awaited(busy[0]) if busy else None
    if has_halted:  # One that waits for the name of a leaver in trouble would wait for ever.
        occupied = {each.index for each in desired.replicas if each.is_leaving}
        busy = [each for each in busy if each.is_leaving or each.index not in occupied]
        if chosen := next_turn(desired, {id: view.status for id, view in views.items()}):
            busy.append(chosen)
    else:
        busy = busy or [each for each in desired.replicas if desired.needs_turn(each)]
    if first := min(busy, key=lambda each: each.id != desired.turn, default=None):
        if desired.action_of(first) is Action.START_OR_STOP:
            return Status.SCHEDULING if is_running else Status.STOPPING, awaited(first)
        is_resizing = first.is_leaving or first.changed < desired.resized_at
        return Status.RESCALING if is_resizing else Status.RESTARTING, awaited(first)
    if has_halted:
        return Status.FAILED, None
    for replica in desired.replicas:
        if (status := views[replica.id].status) not in _STEADY:
            return status, awaited(replica)
    return Status.RUNNING if is_running else Status.STOPPED, None


def _error_of(desired: DesiredState, views: Mapping[str, ReplicaView], version: int) -> str | None:
    holder = views.get(desired.turn or "")
    view = next((each for each in (holder, *views.values()) if each and each.error), None)
    if view is None:
        return None
    error = f"{view.name}: {view.error}"
    behind = [v.name for v in views.values() if v.version != version and not v.leaving]
    if behind and (view.status is Status.FAILED or any(each.trouble for each in desired.replicas)):
        error += (
            f"\nThe rollout of version {version} has halted before {', '.join(behind)}. "
            "Update it, roll it back, or fix the cause and restart it."
        )
    return error


def _tables_of(replicas: Sequence[FullStatus]) -> list[Table]:
    by_name: dict[str, list[Table]] = {}
    for table in (table for each in replicas for table in each.tables):
        by_name.setdefault(table.name, []).append(table)
    return [
        Table(name=name, watermark=min(t.watermark or "" for t in parts) or None, **_rows_of(parts))
        for name, parts in by_name.items()
    ]


def _rows_of(parts: Sequence[Rows | RowTotals]) -> dict[str, int]:
    return {name: sum(getattr(each, name) for each in parts) for name in RowTotals._fields}
