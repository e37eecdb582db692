"""Commands that name one replica of a set, such as `clicks@0`."""

from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.records import Intent
from tailrace.controller.protocol.replicas import Replica, set_of
from tailrace.controller.replicas.status import status_of_replica
from tailrace.controller.server.pipelines.commands import PipelineCommands
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.status import FullStatus, StatusSnapshot
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.process.threads import run_in_own_thread


class ReplicaCommands(PipelineCommands):
    """Commands to a replica: a pipeline that refuses whatever would set it apart from its set."""

    def __init__(self, reconciler: Reconciler, name: str) -> None:
        super().__init__(reconciler.registry, name)
        self._reconciler = reconciler

    async def restart(self, *, force: bool) -> None:
        stored, replica = await self._membership()
        # One that ran while its set is stopped would never be stopped.
        if stored and replica and stored.desired.goal is not Intent.RUN and not replica.is_leaving:
            raise ConflictError(f"The set {stored.name} is stopped. Start it as a whole.")
        await super().restart(force=force)
        if stored and replica:  # The reconciler tries its failed action again.
            await self._reconciler.record(stored, replica.id, trouble=None)

    async def delete(self, *, force: bool, wait: bool) -> None:
        _, replica = await self._membership()
        if replica and not (force and replica.is_leaving):  # One that cannot drain may be given up.
            raise ConflictError(
                f"{self._name} is a replica. Remove it with "
                f"`update {set_of(self._name)} --replicas N`, or delete the whole set."
            )
        await super().delete(force=force, wait=wait)

    async def _driver_to_change(self) -> Driver:
        name = self._name
        raise ConflictError(f"{name} is a replica. Give this command to its set, {set_of(name)}.")

    def _view(self, snapshot: StatusSnapshot) -> FullStatus:
        return status_of_replica(snapshot, self._listening_hosts())

    async def _membership(self) -> tuple[StoredPipeline | None, Replica | None]:
        """The set's row, and this replica's entry in it. A stray replica has no entry."""
        driver, find = await self._driver(), self._registry.controller.folder.find
        stored = await run_in_own_thread(find, set_of(self._name) or "")
        return stored, stored.desired.find(driver.id) if stored and stored.desired_state else None

    def _listening_hosts(self) -> dict[str, str]:
        """By table, the host of the worker that reads it."""
        if not (self._found and isinstance(attempt := self._found.state.attempt, Execution)):
            return {}
        members = self._registry.controller.scheduler.members()
        hosts = {member.hello.worker: member.hello.host for member in members}
        readers = {t.spec.table.name: attempt.readers[name] for name, t in attempt.tables.items()}
        workers = {s.table: readers[s.table][s.subtask] for s in self._found.progress.splits()}
        return {table: hosts[worker] for table, worker in workers.items() if worker in hosts}
