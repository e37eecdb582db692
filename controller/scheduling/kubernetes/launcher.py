"""The Kubernetes scheduler's launcher: each worker is a pod."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from kubernetes.client import V1ContainerStateTerminated, V1ContainerStatus, V1Pod, V1PodStatus

from tailrace.controller.scheduling.kubernetes.api import PodApi
from tailrace.controller.scheduling.kubernetes.template import (
    CONTAINER,
    LIFE_LABEL,
    PIPELINE_LABEL,
    PodTemplate,
)
from tailrace.controller.scheduling.launchers import (
    Group,
    Launch,
    RemoteLauncher,
    RemoteOptions,
    Size,
)
from tailrace.dataflow.errors import RetryableError, TailraceError, UsageError
from tailrace.dataflow.process.threads import run_in_own_thread, spawn

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_REMOVAL_SECONDS = 3600.0
_CLOSE_SECONDS = 15.0
_MAX_REMOVALS_AT_ONCE = 16

_ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
# The worker's own errors, and the runtime's. After any other, the message is just the log's end.
_EXPLAINED_EXITS = (1, 128)
_MAX_MESSAGE_LENGTH = 500


class PodLauncher(RemoteLauncher):
    """Runs each worker in a pod, follows its status, and deletes it afterwards."""

    attach_seconds = 600.0  # A node may have to pull the image.

    def __init__(self, options: RemoteOptions, template: PodTemplate, api: PodApi) -> None:
        super().__init__(options)
        self._api = api
        self._pod = partial(
            template.pod, life=self._life, namespace=api.namespace, uses_tls=options.uses_tls
        )
        self._removals: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_MAX_REMOVALS_AT_ONCE)

    def check(self) -> None:
        """Find a bad template or a missing permission now, and change nothing."""
        worker, group = self.name_worker("trial", 0), Group("trial", "trial", 1, Size(1))
        try:
            self._api.names(f"{LIFE_LABEL}={self._life}")
            self._api.delete(worker, is_trial=True)
            self._api.create(self._pod(worker, group, address=self._options.host), is_trial=True)
        except TailraceError as error:
            if "quota" not in str(error).partition(" is forbidden: ")[2]:  # Pipelines wait for it.
                place = f"the Kubernetes namespace {self._api.namespace}"
                raise UsageError(f"Cannot run workers in {place}: {error}") from None

    async def run(self, launch: Launch) -> str:
        pod = self._pod(launch.worker, launch.group, address=self._options.address_for(launch))
        creating: asyncio.Task[None] | None = None
        try:
            while True:
                creating = asyncio.create_task(run_in_own_thread(self._api.create, pod))
                try:
                    await asyncio.shield(creating)
                    break
                except RetryableError as error:
                    launch.report_lack(f"Kubernetes to accept a worker's pod ({error})")
                await asyncio.sleep(_RETRY_SECONDS)
            return await self._follow(launch)
        finally:
            spawn(self._delete(launch.worker, creating), self._removals)

    def sweep(self, pipeline: str) -> None:
        spawn(self._sweep(pipeline), self._removals)

    async def close(self) -> None:
        if self._removals:
            _, unfinished = await asyncio.wait(self._removals, timeout=_CLOSE_SECONDS)
            if unfinished:
                logger.warning("Some pods are left for their pipelines' next controller to delete.")

    async def _follow(self, launch: Launch) -> str:
        """Watch a pod until its worker ends. An outage of the API ends no worker."""
        while True:
            changes = self._api.follow(launch.worker)
            try:
                while change := await run_in_own_thread(partial(next, changes, None)):
                    pod, is_gone = change
                    if end := _end_of(pod, is_gone=is_gone):
                        return end
                    launch.report_lack(_lack_of(pod))
            except TailraceError as error:
                launch.report_lack(f"Kubernetes to report on a worker's pod ({error})")
            await asyncio.sleep(_RETRY_SECONDS)

    async def _delete(self, name: str, creating: Awaitable[None] | None = None) -> None:
        if creating is not None:
            with contextlib.suppress(TailraceError):
                await creating  # Or the pod could appear after its deletion.
        await self._persist(f"delete the pod {name}", partial(self._api.delete, name))

    async def _sweep(self, pipeline: str) -> None:
        names: list[str] = []
        selector = f"{PIPELINE_LABEL}={pipeline},{LIFE_LABEL}!={self._life}"
        await self._persist(
            f"list pods with {selector}", lambda: names.extend(self._api.names(selector))
        )
        await asyncio.gather(*map(self._delete, names))

    async def _persist(self, action: str, call: Callable[[], None]) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + _REMOVAL_SECONDS
        while True:
            try:
                async with self._turns:
                    return await run_in_own_thread(call)
            except TailraceError as error:
                if clock() > deadline:
                    return logger.warning("Could not %s: %s", action, error)
            await asyncio.sleep(_RETRY_SECONDS)


def _lack_of(pod: V1Pod) -> str | None:
    """Say what keeps a pod from starting, unless that is only time."""
    status = pod.status or V1PodStatus()
    for condition in status.conditions or ():
        if (condition.type, condition.status) == ("PodScheduled", "False"):
            return f"a node for a worker's pod ({_told(condition.reason, condition.message)})"
    for container in _containers(status):
        waiting = container.state and container.state.waiting
        if waiting and waiting.reason not in _ON_ITS_WAY:
            return f"a worker's pod to start ({_told(waiting.reason, waiting.message)})"
    return None


def _end_of(pod: V1Pod, *, is_gone: bool) -> str | None:
    """Say how a pod's worker ended, if it has. One that is being deleted may still run."""
    status = pod.status or V1PodStatus()
    is_deleted = is_gone or bool(pod.metadata and pod.metadata.deletion_timestamp)
    exits = {
        container.name: container.state.terminated
        for container in _containers(status)
        if container.state and container.state.terminated
    }
    # A sidecar keeps a pod Running without its worker.
    if not (is_gone or CONTAINER in exits or status.phase in ("Failed", "Succeeded")):
        return None
    if status.reason:
        return f"its pod failed ({_told(status.reason, status.message)})"
    for condition in status.conditions or ():
        if (condition.type, condition.status) == ("DisruptionTarget", "True"):
            return f"its pod was evicted ({_told(condition.reason, condition.message)})"
    if is_deleted:
        return "its pod was deleted"
    failed = (name for name, ended in exits.items() if ended.exit_code)
    name = CONTAINER if CONTAINER in exits else next(failed, None)
    return f"its pod's container {name} {_exit(exits[name])}" if name else "its pod failed"


def _containers(status: V1PodStatus) -> list[V1ContainerStatus]:
    return [*(status.init_container_statuses or ()), *(status.container_statuses or ())]


def _exit(ended: V1ContainerStateTerminated) -> str:
    last_line = (ended.message or "").strip().rpartition("\n")[2]
    message = last_line if ended.exit_code in _EXPLAINED_EXITS else None
    return f"exited with status {ended.exit_code} ({_told(ended.reason, message)})"


def _told(reason: str | None, message: str | None) -> str:
    parts = (reason, (message or "")[:_MAX_MESSAGE_LENGTH].strip().removesuffix("."))
    return ": ".join(filter(None, parts)) or "no reason given"
