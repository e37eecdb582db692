"""Retrying through an outage, with exponential backoff and a time limit."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from tailrace.dataflow.errors import RetryableError

logger = logging.getLogger(__name__)
T = TypeVar("T")


class OutageError(RetryableError):
    """A server does not answer, or cannot serve just now, so the same request may succeed later."""

    def __init__(self, message: str, *, answered: bool = True, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.answered = answered
        """False if no connection was made. The HTTP connectors then suspect a wrong address."""
        self.retry_after = retry_after
        """How many seconds the server asked for. The HTTP connectors wait that long."""


@dataclass
class RetryPolicy:
    """How long to retry, and how long to pause between tries. All times are in seconds.

    Pauses double up to `longest_pause`. Each is cut by a random share of up to half, which keeps
    many clients out of step.
    """

    seconds: float = 30.0
    """The time limit. It counts from the first failure, so a slow first try does not use it up."""
    first_pause: float = 0.1
    longest_pause: float = 2.0
    tries: int = sys.maxsize
    quiet: bool = False
    """Whether to leave out the warning at the first failure."""

    def call(
        self,
        work: Callable[[], T],
        on: type[Exception] = OutageError,
        only_if: Callable[[Any], bool] = lambda error: True,
    ) -> T:
        """Repeat `work` while it raises `on`. Past the limit, its last error is raised."""
        backoff = Backoff(self)
        while True:
            try:
                return work()
            except on as error:
                if not only_if(error):
                    raise
                time.sleep(backoff.pause_after(error))


class Backoff:
    """The pauses of a policy, for a caller that waits by itself, such as a reader in `poll`."""

    def __init__(self, policy: RetryPolicy, warn: Callable[[str], None] = logger.warning) -> None:
        self._policy, self._warn = policy, warn
        self._tries: Iterator[Any] | None = None
        self._pause = 0.0

    @property
    def is_failing(self) -> bool:
        """Whether there has been a failure since the last `reset`."""
        return self._tries is not None

    def pause_after(self, error: Exception) -> float:
        """Return how long to wait before the next try, or raise `error` if the limit is reached."""
        if self._tries is None:
            self._tries = self._begin()
            self._try = next(self._tries)
            if not self._policy.quiet:
                self._warn(f"{error} Trying again for up to {self._policy.seconds:.0f} seconds.")
        with self._try:
            raise error
        if (following := next(self._tries, None)) is None:  # It has given up before.
            raise error
        self._try = following
        return self._pause

    def reset(self) -> None:
        """Note a success: the next failure begins a new outage."""
        self._tries = None

    def _begin(self) -> Iterator[Any]:
        import tenacity  # Most runs never fail, and so never load it.

        policy = self._policy
        halves = policy.first_pause / 2, policy.longest_pause / 2
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_delay(policy.seconds)
            | tenacity.stop_after_attempt(policy.tries),
            wait=tenacity.wait_exponential(*halves) + tenacity.wait_random_exponential(*halves),
            sleep=self._note_pause,
            reraise=True,
        )
        return iter(retrying)

    def _note_pause(self, seconds: float) -> None:
        self._pause = float(seconds)
