"""Waiting for what a client has asked of a pipeline to take effect."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import get_args

from tailrace.client.connection import UnreachableError
from tailrace.dataflow.errors import TailraceError, UsageError, WaitTimeoutError
from tailrace.results import Status, StatusName

TERMINAL_STATUSES = ("Stopped", "Finished", "Failed")

# One may wait for Compiling, but a script is compiled before its pipeline exists.
_STATUSES = ("Compiling", *get_args(StatusName))
_STEADY = ("Running", "Waiting", *TERMINAL_STATUSES)
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 0.25


@dataclass(frozen=True)
class Poller:
    """Polls a pipeline's status until a command has taken effect."""

    status_of: Callable[[str], Status]
    timeout: float
    on_poll: Callable[[Status], None]

    def until(
        self, name: str, is_over: Callable[[Status], bool], timeout: float | None = None
    ) -> Status:
        timeout = self.timeout if timeout is None else timeout
        deadline, pause = time.monotonic() + timeout, _FIRST_POLL_SECONDS
        while True:
            try:
                if is_over(status := self.status_of(name)):
                    return status
                self.on_poll(status)
                awaited = status["waiting_for"] and f", waiting for {status['waiting_for']}"
                news = f"The pipeline {name} is {status['status']}{awaited or ''}."
            except UnreachableError as error:  # The server may be restarting.
                news = str(error)
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"Gave up waiting after {timeout:g} s. {news}")
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)

    def one_of(self, name: str, statuses: Collection[str], timeout: float | None) -> Status:
        wanted = [each.capitalize() for each in statuses]
        if unknown := [each for each in wanted if each not in _STATUSES]:
            raise UsageError(f"{unknown[0]} is not a status. Choose from {', '.join(_STATUSES)}.")
        final = {*wanted, "Failed", "Finished"}
        seen = self.until(name, lambda now: now["status"] in final, timeout)
        if seen["status"] not in wanted:
            raise _ended_otherwise(seen)
        return seen

    def steady(self, status: Status, wait: bool) -> Status:
        if wait and status["status"] not in _STEADY:
            status = self.until(status["name"], lambda now: now["status"] in _STEADY)
        if wait and status["status"] == "Failed":
            raise _ended_otherwise(status)
        return status

    def switched(self, status: Status, wait: bool) -> Status:
        """Wait for a backfill's switch. The timeout bounds only a spell with no progress."""
        if not (wait and (begun := status["backfill"])):
            return status
        name, last_error = status["name"], status["errors"][-1:]

        def progress(now: Status) -> object:
            backfill = now["backfill"]
            is_ours = backfill and backfill["started_at"] == begun["started_at"]
            return (backfill["stage"], backfill["rows_read"]) if backfill and is_ours else None

        while seen := progress(status):
            if status["backfill"] and status["backfill"]["stage"] == "paused":
                raise TailraceError(
                    f"The pipeline {name} was stopped. `start` resumes its backfill."
                )
            status = self.until(name, lambda now: progress(now) != seen)
            if progress(status):
                self.on_poll(status)
                time.sleep(_LONGEST_POLL_SECONDS / 2)
        if status["version"] < begun["version"]:
            if status["errors"][-1:] != last_error:
                raise TailraceError(status["errors"][-1]["message"])
            raise TailraceError(f"The backfill of {name} was cancelled.")
        return status

    def resized(self, status: Status, parallelism: int | None, wait: bool) -> Status:
        last_error = status["errors"][-1:]
        status = self.steady(status, wait)
        if wait and parallelism not in (None, status["parallelism"]):
            if status["errors"][-1:] != last_error:
                raise TailraceError(status["errors"][-1]["message"])
            raise TailraceError(f"The pipeline {status['name']} was not rescaled to {parallelism}.")
        return status


def _ended_otherwise(status: Status) -> TailraceError:
    if status["status"] == "Failed":
        return TailraceError(f"The pipeline {status['name']} failed. {status['error']}")
    return TailraceError(f"The pipeline {status['name']} has finished.")
