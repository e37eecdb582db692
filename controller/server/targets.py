"""Finding, creating and listing by name. Only here does it matter what kind of thing has the name.

That is a pipeline, a replica set or one replica. Routes see the same `Commands` for all three.
"""

import asyncio
import contextlib
import secrets

from fastapi import Request

from tailrace.controller.protocol.records import Record
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.server.api.requests import Submission
from tailrace.controller.server.api.responses import Paging
from tailrace.controller.server.cluster.relay import RELAYED_HEADER
from tailrace.controller.server.pipelines.commands import Commands, PipelineCommands
from tailrace.controller.server.pipelines.registry import snapshot_of, without_controller
from tailrace.controller.server.replica_sets.commands import ReplicaCommands, ReplicaSetCommands
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.views.status import FullStatus, PipelineSummary, StatusSnapshot
from tailrace.dataflow.errors import NotFoundError
from tailrace.dataflow.process.threads import run_in_own_thread


async def commands_for(reconciler: Reconciler, name: str) -> Commands:
    """Return the commands of whatever has the name."""
    registry = reconciler.registry
    if not registry.find(name) and (stored := await registry.stored(name)).desired_state:
        return ReplicaSetCommands(reconciler, stored)
    return ReplicaCommands(reconciler, name) if set_of(name) else PipelineCommands(registry, name)


async def create(reconciler: Reconciler, submission: Submission) -> FullStatus:
    """Compile and store a new pipeline or replica set, and return its status."""
    registry = reconciler.registry
    name, record = submission.name, Record(await registry.settings_for(submission))
    if count := submission.replicas:
        return await (await ReplicaSetCommands.create(reconciler, name, record, count)).status()
    stored = await registry.create(name, secrets.token_hex(5), record)
    return await PipelineCommands(registry, name).status_from_owner(stored)


async def summaries(
    reconciler: Reconciler, request: Request, paging: Paging[str]
) -> list[PipelineSummary]:
    """Summarize at least a page of pipelines and sets. Another controller gets only our own."""
    registry, sets = reconciler.registry, reconciler.names()
    drivers = [driver for driver in registry.all() if not set_of(driver.name)]
    known = {driver.name: PipelineSummary.of(snapshot_of(driver)) for driver in drivers}
    if RELAYED_HEADER in request.headers:
        return list(known.values())
    if registry.membership.is_shared:
        theirs = [PipelineSummary(**item) for item in await registry.relay.gather(request, paging)]
        told = {(each.name, each.controller): each for each in (*known.values(), *theirs)}
        rows = await run_in_own_thread(find_pipelines, registry.controller.folder.database)
        sets = [row.name for row in rows if row.desired_state]
        known = {each.name: known[each.name] for each in drivers if each.is_being_deleted} | {
            row.name: told.get((row.name, row.controller))
            or PipelineSummary.of(without_controller(StatusSnapshot.of(row)))
            for row in rows
            if row.is_served and row.desired_state is None and not set_of(row.name)
        }

    async def add_set(name: str) -> None:
        with contextlib.suppress(NotFoundError):  # It has just been deleted.
            status = await (await commands_for(reconciler, name)).status()
            known[name] = PipelineSummary(**dict(status))

    later = sorted(name for name in sets if name > (paging.after or ""))
    await asyncio.gather(*map(add_set, later[: paging.limit + 1]))
    return list(known.values())
