"""A controller makes the replicas that it has follow their sets' wishes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tailrace.controller.checkpoints.deletion import remove_remains
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol import replicas
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.ownership import Holding
from tailrace.controller.protocol.records import Intent, Record, Status
from tailrace.controller.protocol.replicas import Duty, Goal, Replica, Wish
from tailrace.controller.replicas.plans import plan_of_replica
from tailrace.controller.server.commands.dispatch import UNATTENDED_SECONDS
from tailrace.controller.server.replica_sets.actions import Errand, OutdatedError
from tailrace.controller.store.pipelines import FencedError, SupersededError
from tailrace.controller.store.replica_sets import change_set, revisions_of_sets
from tailrace.controller.store.rows import LogEntry, StoredPipeline, UnreadableError
from tailrace.dataflow.errors import ConflictError, NotFoundError, RetryableError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.threads import run_in_own_thread

if TYPE_CHECKING:
    from tailrace.controller.server.pipelines import Pipelines

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 1.0


class Follower:
    def __init__(self, pipelines: "Pipelines") -> None:
        self._pipelines = pipelines
        self._membership = pipelines.membership
        self._folder = pipelines.controller.folder
        self._sets: dict[str, StoredPipeline] = {}
        self._errands: dict[Driver, asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._last_warning = ""

    def wake(self) -> None:
        self._news.set()

    def names(self) -> list[str]:
        """Of the sets that it last saw, which needs no database."""
        return [stored.name for stored in self._sets.values()]

    def notice(self, created: StoredPipeline) -> None:
        self._sets = {**self._sets, created.id: created}
        self.wake()

    async def run(self) -> None:
        try:
            while True:
                self._news.clear()
                try:
                    await self._look()
                    may_change = bool(self._sets) or self._membership.is_shared
                except Exception as error:
                    self._warn(error)
                    may_change = True
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), _LOOK_SECONDS if may_change else None)
        finally:
            for errand in self._errands.values():
                errand.cancel()

    async def amend(self, stored: StoredPipeline, change: Callable[[Wish], Wish]) -> None:
        await run_in_own_thread(
            lambda: change_set(
                self._folder.database, stored.id, lambda s: (s.record.settings, change(s.wished))
            )
        )
        self.wake()

    async def record(self, stored: StoredPipeline, replica_id: str, **values: Any) -> None:
        await self.amend(stored, partial(_with_fields, replica_id, values))

    async def note(self, stored: StoredPipeline, message: str, level: str = "info") -> None:
        """In the set's own log."""
        logger.log(logging.getLevelNamesMapping()[level.upper()], "%s: %s", stored.name, message)
        entries = [LogEntry(time.time(), level, message)]
        await run_in_own_thread(partial(self._folder.store(stored.id).write_log, entries))

    def _warn(self, error: Exception) -> None:
        if self._sets and (reason := failure_of(error).message) != self._last_warning:
            self._last_warning = reason
            logger.warning("Changes to replica sets are held up. %s", reason)

    async def _look(self) -> None:
        # Before the wishes are read, lest a new replica be taken for one that no set wants.
        drivers = [each for each in self._pipelines.all() if replicas.set_of(each.name)]
        # Likewise, lest an errand that has just ended be begun again.
        self._errands = {d: task for d, task in self._errands.items() if not task.done()}
        known = self._sets
        found, unreadable = await run_in_own_thread(self._read_sets)
        self._sets = {id: each for id, each in self._sets.items() if id not in known} | found
        for driver in drivers:
            is_beyond_us = driver.is_closed or replicas.set_of(driver.name) in unreadable
            if not (driver in self._errands or is_beyond_us):
                self._begin_errand(driver)
        unsettled = [
            stored
            for stored in self._sets.values()
            if stored.wished.is_deleting
            or not all(map(stored.wished.is_settled, stored.wished.replicas))
        ]
        if not unsettled:
            return
        rows = await run_in_own_thread(self._membership.roster.holdings)
        fresh = {peer.id for peer in await self._membership.peers() if peer.is_fresh}
        statuses = {row.pipeline: row.status for row in rows if row.controller in fresh}
        for stored in unsettled:
            with contextlib.suppress(FencedError, SupersededError):  # Another controller was first.
                await self._tend(stored, rows, statuses)

    def _read_sets(self) -> tuple[dict[str, StoredPipeline], set[str]]:
        """By id, and the names of those that cannot be read, whose replicas are no strays."""
        found, unreadable = {}, set()
        for set_id, revision in revisions_of_sets(self._folder.database).items():
            known = self._sets.get(set_id)
            try:
                is_known = known is not None and known.owner == revision
                found[set_id] = known if known and is_known else self._folder.store(set_id).read()
            except FencedError:
                pass
            except UnreadableError as error:
                unreadable.add(error.name)
        return found, unreadable

    async def _tend(
        self, stored: StoredPipeline, rows: list[Holding], statuses: Mapping[str, Status]
    ) -> None:
        """What needs no replica's driver, and so falls to whichever controller sees it first."""
        wish, ids, names = stored.wished, {r.pipeline for r in rows}, {r.name for r in rows}
        for replica in (each for each in wish.replicas if each.id not in ids):
            name = replicas.replica_name(stored.name, replica.index)
            if replica.is_leaving:
                await self.amend(stored, partial(_forget, replica.id))
            elif name not in names:
                await self._create(stored, replica, name)
        if wish.is_deleting and not wish.replicas:
            await run_in_own_thread(self._folder.store(stored.id, stored.owner).delete)
            remains = (stored.record.settings, self._folder.archive(stored), ())
            await run_in_own_thread(partial(remove_remains, stored.name, stored.id, *remains))
        elif chosen := replicas.next_turn(wish, statuses):
            granted = replicas.with_turn(wish, chosen)
            await self.amend(stored, lambda now: granted if now == wish else now)

    async def _create(self, stored: StoredPipeline, replica: Replica, name: str) -> None:
        settings = stored.record.settings
        record = Record(replace(settings, plan=plan_of_replica(settings.plan, replica.index)))
        if stored.wished.goal is not Goal.RUN:
            record = replace(record, intent=Intent.STOP, status=Status.STOPPED)
        with contextlib.suppress(ConflictError):
            await self._pipelines.place(name, replica.id, record)
        self.wake()

    def _begin_errand(self, driver: Driver) -> None:
        for stored in self._sets.values():
            if replica := stored.wished.find(driver.id):
                if duty := stored.wished.duty_of(replica):
                    work = self._carry_out(driver, stored, replica, duty)
                    self._errands[driver] = asyncio.create_task(work)
                return
        self._errands[driver] = asyncio.create_task(self._remove_stray(driver))

    async def _carry_out(
        self, driver: Driver, stored: StoredPipeline, replica: Replica, duty: Duty
    ) -> None:
        def is_asked_by(wish: Wish) -> bool:
            now = wish.find(replica.id)
            return now is not None and (wish.serial, wish.duty_of(now)) == (serial, duty)

        def is_current() -> bool:
            return stored.id in self._sets and is_asked_by(self._sets[stored.id].wished)

        def with_trouble(reason: str, wish: Wish) -> Wish:
            return (
                _with_fields(replica.id, {"trouble": reason}, wish) if is_asked_by(wish) else wish
            )

        serial, record = stored.wished.serial, partial(self.record, stored, replica.id)
        try:
            try:
                await Errand(self._pipelines, driver, stored, replica, is_current, record).run(duty)
            except (OutdatedError, RetryableError, SupersededError, NotFoundError):
                raise
            except Exception as error:
                reason = failure_of(error).message
                await self.amend(stored, partial(with_trouble, reason))
                await self.note(stored, f"{driver.name} holds up the set. {reason}", "error")
            else:
                if duty is Duty.LEAVE and not stored.wished.is_deleting:
                    await self.note(stored, f"{driver.name} is drained and deleted.")
        except OutdatedError:
            pass
        except Exception as error:  # The database or storage is away, or the replica has moved.
            if not driver.is_closed:
                self._warn(error)
            await asyncio.sleep(_RETRY_SECONDS)
        self.wake()

    async def _remove_stray(self, driver: Driver) -> None:
        """A controller that was held up has made it for a wish that had since changed."""
        try:
            await self._pipelines.stop_for_deletion(driver, force=False)
            await self._pipelines.delete_once_stopped(driver, UNATTENDED_SECONDS, force=False)
        except Exception as error:
            if not driver.is_closed:
                reason = failure_of(error).message
                driver.log(Log("error", f"No set has this replica, but it remains. {reason}"))
                await driver.until(lambda _: False)


def _with_fields(replica_id: str, values: Mapping[str, Any], wish: Wish) -> Wish:
    replica = wish.find(replica_id)
    return replicas.with_replica(wish, replace(replica, **values)) if replica else wish


def _forget(replica_id: str, wish: Wish) -> Wish:
    return replicas.without(wish, replica) if (replica := wish.find(replica_id)) else wish
