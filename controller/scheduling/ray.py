"""The Ray scheduler's launcher: workers are actors in placement groups.

Neither is detached, so Ray removes both when this process dies.
"""

import asyncio
import itertools
import logging
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tailrace.controller.scheduling.launchers import Group, Launch, RemoteLauncher, RemoteOptions
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import LOOPBACK, is_loopback
from tailrace.dataflow.units import format_size

_JOIN_SECONDS = 30.0
_PLACING_SECONDS = 2.0
_POLL_SECONDS = 0.2
_CLOSE_SECONDS = 15.0


@dataclass
class _Placed:
    group_handle: PlacementGroup
    actors: dict[str, Any] = field(default_factory=dict)
    """By worker. None for one that waits for the placement group."""


def connect(address: str | None) -> None:
    """Join a running cluster. This never starts one."""
    address = address or os.environ.get("RAY_ADDRESS") or "auto"
    if address == "local" or "://" in address:
        raise UsageError(
            "--ray-address takes HOST:PORT of a running cluster, or auto. "
            "Run the server on one of its nodes."
        )
    refusal = f"Cannot join the Ray cluster at {address}"

    def give_up() -> None:
        print(f"Error: {refusal}: no answer in {_JOIN_SECONDS:.0f} s.", file=sys.stderr, flush=True)
        os._exit(2)

    # ray.init takes no timeout, and goes on retrying for minutes.
    alarm = threading.Timer(_JOIN_SECONDS, give_up)
    alarm.start()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, namespace="tailrace", log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise UsageError(f"{refusal}: {error}") from None
    finally:
        alarm.cancel()
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's would exit with no last checkpoint.


class ActorLauncher(RemoteLauncher):
    """Runs each worker as a Ray actor, in a placement group with those that start with it."""

    starts_in_groups = True

    def __init__(self, options: RemoteOptions, worker_class: type) -> None:
        super().__init__(options)
        self._actor_class: Any = ray.remote(worker_class)
        # No other node could reach a server on loopback.
        self._node = ray.get_runtime_context().get_node_id() if is_loopback(options.host) else None
        # Ray's calls block. On one thread, a removal cannot overtake what it is to remove.
        self._calls = ThreadPoolExecutor(1, "ray")
        self._placed: dict[Group, _Placed] = {}
        """Only that thread touches it."""
        self._numbers = itertools.count(1)

    async def run(self, launch: Launch) -> str:
        loop = asyncio.get_running_loop()
        overdue_at = loop.time() + _PLACING_SECONDS
        try:
            while not (ending := await loop.run_in_executor(self._calls, self._try_start, launch)):
                if is_overdue := loop.time() > overdue_at:
                    launch.report_lack(self._describe_lack(launch.group))
                await asyncio.sleep(_PLACING_SECONDS / 2 if is_overdue else _POLL_SECONDS)
            launch.report_lack(None)
            return str(await ending[0])
        except RayError as error:
            return f"its actor died ({_cause_of(error)})"
        finally:
            self._calls.submit(self._end, launch)

    def sweep(self, pipeline: str) -> None:
        self._calls.submit(self._sweep, pipeline)

    async def close(self) -> None:
        last_call = asyncio.get_running_loop().run_in_executor(self._calls, lambda: None)
        await asyncio.wait([last_call], timeout=_CLOSE_SECONDS)

    def _try_start(self, launch: Launch) -> list[Any]:
        """Start a worker and return the future of its end, or [] while its group is not placed."""
        group, options = launch.group, self._options
        if group not in self._placed:
            self._placed[group] = _Placed(self._request_placement(group))
        placed = self._placed[group]
        placed.actors[launch.worker] = None
        state = placement_group_table(placed.group_handle).get("state")
        if state == "REMOVED":
            placed.group_handle = self._request_placement(group)
        if state != "CREATED":
            return []
        actor = placed.actors[launch.worker] = self._actor_class.options(
            name=launch.worker,
            num_cpus=group.size.slots,
            memory=group.size.memory_bytes or None,
            scheduling_strategy=PlacementGroupSchedulingStrategy(placed.group_handle),
        ).remote()
        # The token is an argument, because Ray's dashboard shows an actor's environment.
        address, token = options.address_for(launch), launch.service.token
        host = LOOPBACK if self._node else None
        return [actor.run.remote(address, launch.worker, token, host, options.uses_tls)]

    def _request_placement(self, group: Group) -> PlacementGroup:
        bundle: dict[str, float] = {"CPU": group.size.slots}
        if group.size.memory_bytes:
            bundle["memory"] = group.size.memory_bytes
        nodes = {"ray.io/node-id": self._node} if self._node else {}
        group_handle: PlacementGroup = placement_group(
            [bundle] * group.count,
            name=f"tailrace/{group.pipeline}/{self._life}/{next(self._numbers)}",
            bundle_label_selector=[nodes] * group.count,
        )
        return group_handle

    def _end(self, launch: Launch) -> None:
        if placed := self._placed.get(launch.group):
            if actor := placed.actors.pop(launch.worker, None):
                ray.kill(actor)
            if not placed.actors:
                remove_placement_group(self._placed.pop(launch.group).group_handle)

    def _sweep(self, pipeline: str) -> None:
        """A frozen controller still holds its groups. Removing one ends its actors."""
        prefix = f"tailrace/{pipeline}/"
        for identity, found in placement_group_table().items():
            name = found["name"]
            is_foreign = name.startswith(prefix) and not name.startswith(f"{prefix}{self._life}/")
            if is_foreign and found["state"] != "REMOVED":
                remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(identity)))

    def _describe_lack(self, group: Group) -> str:
        slots, memory_bytes = group.size.slots, group.size.memory_bytes
        memory = f" and {format_size(memory_bytes)} of memory" if memory_bytes else ""
        place = "the server's Ray node" if self._node else "the Ray cluster"
        return (
            f"room on {place} for a placement group of {group.count} "
            f"worker{'s' * (group.count > 1)} with {slots} CPU{'s' * (slots > 1)}{memory} each"
        )


def _cause_of(error: RayError) -> str:
    """Return the cause in Ray's message, without its heading, details and traceback."""
    lines = [line for line in str(error).splitlines() if line and not line[0].isspace()]
    return " ".join(lines[1:] or lines)[:500].removesuffix(".")
