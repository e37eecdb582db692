"""A controller among its database's controllers: its lease, and the pipelines that it has."""

import asyncio
import contextlib
import hashlib
import logging
import socket
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from tailrace.controller.controller import Controller
from tailrace.controller.metrics.progress import KEPT_ERRORS
from tailrace.controller.protocol import ownership
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.ownership import Assignment, ControllerInfo, Takeover
from tailrace.controller.store.cluster_store import ClusterStore, LeaseTerms
from tailrace.controller.store.pipelines import FencedError
from tailrace.controller.store.rows import StoredPipeline, UnreadableError
from tailrace.dataflow.errors import ConflictError, UsageError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.network.rpc import host_and_port
from tailrace.dataflow.process.threads import run_in_own_thread
from tailrace.dataflow.storage.folder import Folder

logger = logging.getLogger(__name__)

# A controller that has missed this many is given no more pipelines.
_LATE_HEARTBEATS = 3
# On SQLite the file lock is the lease, and lasts as long as the process.
_FOR_LIFE = LeaseTerms(1e12, 1e12)


@dataclass(frozen=True)
class MembershipOptions:
    """A controller's identity in its cluster, and the lease timings in seconds."""

    id: str | None
    advertise: str
    """The host at which other controllers and remote workers reach this one."""
    authority: Path | None
    heartbeat: float
    lease: float
    cooling: float

    def __post_init__(self) -> None:
        if self.lease < _LATE_HEARTBEATS * self.heartbeat - 1e-9:
            raise UsageError(f"--lease must be at least {_LATE_HEARTBEATS} times --heartbeat.")
        if self.id is not None and not (self.id.isprintable() and 0 < len(self.id) <= 255):
            raise UsageError("--controller-id takes 1 to 255 printable characters.")


class Membership:
    """Keeps this controller's lease, and takes over and gives up pipelines."""

    def __init__(
        self, controller: Controller, options: MembershipOptions, scheme: str, port: int
    ) -> None:
        database = controller.folder.database
        self.options = options
        self.id = options.id or f"{socket.gethostname()}:{port}"
        self.is_shared = database.file is None
        """Whether there can be other controllers."""
        self.is_leaving = False
        self._terms = LeaseTerms(_LATE_HEARTBEATS * options.heartbeat, options.lease)
        self.cluster_store = ClusterStore(
            database, self.id, self._terms if self.is_shared else _FOR_LIFE
        )
        self._controller = controller
        self._url = f"{scheme}://{host_and_port(options.advertise, port)}"
        self._syncing = asyncio.Lock()
        self._told: set[str] = set()
        self._renewed_at = self._steady_since = time.monotonic()

    @contextlib.asynccontextmanager
    async def joined(self, storage: str) -> AsyncIterator[None]:
        """Be a member during the block. The lease outlasts it, for a restarted controller."""
        if self.is_shared:
            self._controller.service.patience_seconds = self.options.lease
            await run_in_own_thread(self.check_peers, storage)
        grpc_address = host_and_port(self.options.advertise, self._controller.service.port)
        self.cluster_store.join(self._url, grpc_address, storage, is_alone=not self.is_shared)
        self._renewed_at = self._steady_since = time.monotonic()
        try:
            async with asyncio.TaskGroup() as group:
                loops = [self._keep_lease, self._keep_in_step] if self.is_shared else []
                tasks = [group.create_task(loop()) for loop in loops]
                await self.sync()
                yield
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def controllers(self) -> list[ControllerInfo]:
        return await run_in_own_thread(self.cluster_store.controllers)

    async def least_loaded(self) -> str:
        assignments = await run_in_own_thread(self.cluster_store.assignments)
        return ownership.least_loaded(await self.controllers(), assignments) or self.id

    async def read(self, assignment: Assignment) -> StoredPipeline | None:
        """Read an assigned pipeline's row. Returns None if it has been deleted."""
        with contextlib.suppress(FencedError):
            return await run_in_own_thread(self._controller.folder.store(assignment.pipeline).read)
        return None

    async def sync(self) -> None:
        """Let go of the pipelines that are no longer ours, and take those that should be."""
        async with self._syncing:
            drivers = dict(self._controller.drivers)
            assignments = await run_in_own_thread(self.cluster_store.assignments)
            # A driver that found itself shut out is no longer a hold on its pipeline.
            held = {id: "lost" if d.is_closed else d.owner for id, d in drivers.items()}
            moves = ownership.decide(
                self.id,
                held,
                await self.controllers(),
                assignments,
                cooling_seconds=self.options.cooling,
                trusts_leases=not self.is_shared or self.is_steady(),
            )
            for pipeline in moves.lost:
                is_gone = all(assignment.pipeline != pipeline for assignment in assignments)
                if not (is_gone and drivers[pipeline].is_being_deleted):  # It has files to remove.
                    self._controller.remove(drivers[pipeline])
            if self.is_leaving:
                return
            for takeover in moves.takeovers:
                try:
                    await self._take(takeover)
                except FencedError:  # It has been deleted, or taken from us.
                    pass
                except UnreadableError as error:
                    if error.name not in self._told:
                        self._told.add(error.name)
                        logger.error("%s It does not run here.", error)
            if moves.ends_balancing:
                await run_in_own_thread(self.cluster_store.mark_balanced)

    async def _take(self, takeover: Takeover) -> None:
        assignment = takeover.assignment
        await self.read(assignment)  # One that we cannot read is left as it is.
        if (token := await run_in_own_thread(self.cluster_store.take, takeover)) is None:
            return
        store = self._controller.folder.store(assignment.pipeline, token)
        stored = await run_in_own_thread(store.read)
        if self.is_shared and stored.owner == token and not stored.record.settings.checkpoint_url:
            stored = await run_in_own_thread(self.name_storage, stored)
        errors = await run_in_own_thread(store.log, "error", KEPT_ERRORS)
        if stored.owner != token or self.is_leaving:
            return
        if earlier := self._controller.drivers.get(stored.id):
            self._controller.remove(earlier)
        driver = self._controller.add(stored)
        driver.progress.errors.extend(errors)
        if self.is_shared and assignment.owner and assignment.controller not in (None, self.id):
            driver.log(Log("info", f"Controller {self.id} took over from {assignment.controller}."))

    def name_storage(self, stored: StoredPipeline) -> StoredPipeline:
        """Replace a lone server's default checkpoint storage by its URL, for all controllers."""
        folder = self._controller.folder
        storage = folder.archive(stored)
        # Another controller's, if we have joined at the same moment as the server that had it.
        local = (
            other.storage
            for other in self.cluster_store.controllers()
            if "://" not in other.storage
        )
        for url in (folder.checkpoint_url, *local):
            if stored.latest is None or Path(storage.folder_in(url).url).is_dir():
                return folder.store(stored.id, stored.owner).name_storage(stored, url)
        return stored

    def is_steady(self) -> bool:
        """Whether our heartbeats have been on time for long enough that others' could be too."""
        now = time.monotonic()
        return self._is_on_time(now) and now - self._steady_since >= self._terms.fresh_seconds

    def _is_on_time(self, now: float) -> bool:
        """Whether our last heartbeat is so recent that no other lease can have lapsed with it."""
        harmless_seconds = self.options.lease - 1.5 * self.options.heartbeat
        return now - self._renewed_at < min(self._terms.fresh_seconds, harmless_seconds)

    async def _keep_lease(self) -> None:
        trouble = None
        while True:
            await asyncio.sleep(self.options.heartbeat)
            try:
                is_ours = await run_in_own_thread(
                    self.cluster_store.renew, is_leaving=self.is_leaving
                )
            except Exception as error:
                self._steady_since = time.monotonic()
                if trouble is None:
                    trouble = failure_of(error).message
                    logger.warning("The lease of %s is not being renewed. %s", self.id, trouble)
                continue
            if not is_ours:
                raise ConflictError(f"Another controller has taken the id {self.id}.")
            now, trouble = time.monotonic(), None
            if not self._is_on_time(now):
                self._steady_since = now
            self._renewed_at = now

    async def _keep_in_step(self) -> None:
        trouble = None
        while True:
            await asyncio.sleep(self.options.heartbeat / 2)
            try:
                await self.sync()
                trouble = None
            except Exception as error:
                if trouble is None:
                    trouble = failure_of(error).message
                    logger.warning("Pipelines cannot be taken over for now. %s", trouble)

    def check_peers(self, storage: str) -> None:
        """Refuse to join as a twin, or with no way to the checkpoints that we may inherit."""
        deadline = time.monotonic() + self._terms.fresh_seconds + self.options.heartbeat
        while twins := [
            other
            for other in self.cluster_store.controllers()
            if other.id == self.id and other.is_fresh and other.url != self._url
        ]:
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"A controller named {self.id} is running at {twins[0].url}. "
                    "Give this one another --controller-id."
                )
            time.sleep(self.options.heartbeat / 2)
        for other in self.cluster_store.controllers():
            is_other = other.is_live and other.id != self.id
            if is_other and _marks(other.storage).read(_mark(other.id)) is None:
                raise ConflictError(
                    f"Controller {other.id} keeps checkpoints in {other.storage}, which is not the "
                    "same place here. Give every controller a --checkpoint-url that all can reach."
                )
        _marks(storage).write(_mark(self.id), [self.id.encode()])


def _marks(storage: str) -> Folder:
    return Folder(storage) / ".controllers"


def _mark(controller: str) -> str:
    return hashlib.sha256(controller.encode()).hexdigest()[:16]
