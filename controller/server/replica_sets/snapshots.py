"""Asking a set's replicas, whichever controllers have them."""

import asyncio
from functools import partial

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.server.cluster.relay import Relay
from tailrace.controller.server.commands import savepoints
from tailrace.controller.server.dependencies import snapshot_of, unattended
from tailrace.controller.server.pipelines import Pipelines
from tailrace.controller.server.routes import PREFIX
from tailrace.controller.store.finding import find_replicas
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.replica_sets import (
    FullStatus,
    ReplicaCheckpoint,
    SetSavepoint,
    full_status,
    status_of_set,
)
from tailrace.controller.views.status import StatusSnapshot
from tailrace.dataflow.process.threads import run_in_own_thread


async def status_of(
    target: Driver | StoredPipeline, pipelines: Pipelines, peers: Relay
) -> FullStatus:
    """Of a pipeline, a replica or a set."""
    if isinstance(target, Driver):
        return full_status(snapshot_of(target), _listening_hosts(target, pipelines))
    if target.desired_state is None:
        store = pipelines.controller.folder.store(target.id)
        return full_status(
            unattended(await run_in_own_thread(partial(StatusSnapshot.of, target, store)))
        )
    stored = await pipelines.stored(target.name)
    rows = await _replicas_of(stored, pipelines)
    seen = await asyncio.gather(*(ask_owner(row, pipelines, peers) for row in rows.values()))
    return status_of_set(stored, dict(zip(rows, seen, strict=True)))


async def ask_owner(row: StoredPipeline, pipelines: Pipelines, peers: Relay) -> FullStatus:
    if (driver := pipelines.find(row.name)) and driver.owner == (row.owner or driver.owner):
        return await status_of(driver, pipelines, peers)
    for peer in await pipelines.membership.controllers():
        path = f"{PREFIX}/pipelines/{row.name}"
        if peer.id == row.controller and (status := await peers.ask(peer, path)):
            return FullStatus(**status)
    return await status_of(row, pipelines, peers)


async def pin_all(stored: StoredPipeline, pipelines: Pipelines, peers: Relay) -> SetSavepoint:
    async def pin(name: str) -> ReplicaCheckpoint:
        if driver := pipelines.find(name):
            number = (await savepoints.pin(driver, await savepoints.begin(driver))).number
        else:
            number = (await peers.tell(name, f"{PREFIX}/pipelines/{name}/savepoint"))["number"]
        return ReplicaCheckpoint(name=name, number=number)

    rows = await _replicas_of(stored, pipelines)
    names = [rows[each.id].name for each in stored.desired.staying if each.id in rows]
    return SetSavepoint(replicas=await asyncio.gather(*map(pin, names)))


async def _replicas_of(stored: StoredPipeline, pipelines: Pipelines) -> dict[str, StoredPipeline]:
    database = pipelines.controller.folder.database
    return await run_in_own_thread(partial(find_replicas, database, stored))


def _listening_hosts(driver: Driver, pipelines: Pipelines) -> dict[str, str]:
    if not (set_of(driver.name) and isinstance(attempt := driver.state.attempt, Execution)):
        return {}
    hosts = {m.hello.worker: m.hello.host for m in pipelines.controller.scheduler.members()}
    readers = {each.spec.table.name: attempt.readers[name] for name, each in attempt.tables.items()}
    workers = {s.table: readers[s.table][s.subtask] for s in driver.progress.splits()}
    return {table: hosts[worker] for table, worker in workers.items() if worker in hosts}
