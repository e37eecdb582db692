"""One stage's consumer: it leases tasks, runs them on threads, and reports what came of them."""

import json
import logging
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import accumulate, takewhile
from typing import Any

from pydantic_core import to_jsonable_python

from tailrace.client.stage_task import StageFunction, StageTask
from tailrace.dataflow.errors import NotFoundError, RetryableError
from tailrace.dataflow.text import valid_text
from tailrace.protos import stages_pb2 as pb
from tailrace.workflows.limits import BATCH_BYTES, refusal_of_size

logger = logging.getLogger("tailrace.stages")

_WAIT_SECONDS = 1.0
# Quick tasks are fetched ahead, this much work at a time, and handed back if they wait too long.
_RESERVE_SECONDS, _LARGEST_RESERVE, _STALE_SECONDS = 0.05, 200, 1.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 3.0
_CALL_SECONDS = 3.0
_BEATS_A_LEASE = 4
_ERROR_CHARACTERS = 2000

Call = Callable[[str, Any, float], Any]
"""A method's name, its request and a timeout."""


class Consumer:
    """Leases the tasks of one stage, runs them, and reports their results."""

    def __init__(
        self,
        workflow: str,
        stage: str,
        function: StageFunction,
        concurrency: int,
        call: Call,
    ) -> None:
        self._names: dict[str, Any] = {"workflow": workflow, "stage": stage}
        self._label = f"Stage {stage} of workflow {workflow}"
        self._function, self._concurrency, self._call = function, concurrency, call
        lock = threading.Lock()
        self._has_work, self._has_capacity, self._has_results = (
            threading.Condition(lock) for _ in "123"
        )
        self._waiting: deque[pb.Task] = deque()
        self._fetched_at = 0.0
        self._beats = 0
        """Heartbeats that were answered."""
        self._running: set[str] = set()
        self._results: deque[pb.Result] = deque()
        self._task_seconds = _RESERVE_SECONDS * concurrency * 2
        self._lease_seconds = _CALL_SECONDS
        self._is_stopping = self._is_polling = False

    def loops(self) -> list[Callable[[], None]]:
        """Return loops that each need a thread, and end after `stop` once all is reported."""
        self._is_polling = True
        return [self._poll, self._report, self._keep_leases, *[self._work] * self._concurrency]

    def stop(self) -> None:
        with self._has_work:
            self._is_stopping = True
            self._release_waiting()
            for condition in (self._has_work, self._has_capacity, self._has_results):
                condition.notify_all()

    def _poll(self) -> None:
        name, told, pauses = f"{socket.gethostname()}:{os.getpid()}", None, _pauses()
        request = pb.PollRequest(**self._names, consumer=name, wait_seconds=_WAIT_SECONDS)
        while free := self._await_capacity():
            reserve = int(_RESERVE_SECONDS * self._concurrency / self._task_seconds)
            request.max_tasks, request.reserve = free, min(reserve, _LARGEST_RESERVE)
            try:
                self._take(self._call("Poll", request, _WAIT_SECONDS + _CALL_SECONDS))
            except (NotFoundError, RetryableError) as error:
                if str(error) != told:
                    logger.warning("%s is not available. %s Trying again.", self._label, error)
                told = str(error)
                with self._has_capacity:
                    self._has_capacity.wait_for(lambda: self._is_stopping, next(pauses))
                continue
            if told is not None:
                logger.warning("%s is available now.", self._label)
            told, pauses = None, _pauses()
        with self._has_results:
            self._is_polling = False
            self._has_results.notify_all()

    def _await_capacity(self) -> int:
        """How many tasks could start now. None, once it is stopping."""
        with self._has_capacity:
            while not self._is_stopping:
                if not self._waiting and (free := self._concurrency - len(self._running)):
                    return free
                self._has_capacity.wait(_STALE_SECONDS / 4)
                if time.monotonic() > self._fetched_at + _STALE_SECONDS:
                    self._release_waiting()
            return 0

    def _take(self, response: pb.PollResponse) -> None:
        with self._has_work:
            self._lease_seconds, self._fetched_at = response.lease_seconds, time.monotonic()
            self._waiting.extend(response.tasks)
            if self._is_stopping:
                self._release_waiting()
            self._has_work.notify(len(self._waiting))

    def _release_waiting(self) -> None:
        if self._waiting:
            self._results.extend(pb.Result(lease=t.lease, released=True) for t in self._waiting)
            self._waiting.clear()
            self._task_seconds = max(self._task_seconds, _STALE_SECONDS)
            self._has_results.notify_all()

    def _work(self) -> None:
        while True:
            with self._has_work:
                self._has_work.wait_for(lambda: self._waiting or self._is_stopping)
                if not self._waiting:
                    return
                task = self._waiting.popleft()
                self._running.add(task.lease)
            started = time.monotonic()
            result = self._run(task)
            with self._has_results:
                self._task_seconds += (time.monotonic() - started + 1e-6 - self._task_seconds) / 4
                self._running.remove(task.lease)
                self._results.append(result)
                if len(self._results) == 1:
                    self._has_results.notify_all()
                if not self._waiting:
                    self._has_capacity.notify()

    def _run(self, task: pb.Task) -> pb.Result:
        try:
            outputs = {name: json.loads(text) for name, text in task.outputs_json.items()}
            event = json.loads(task.event_json)
            output = self._function(
                StageTask(task.id, task.instance_id, task.attempt, event, outputs)
            )
        except BaseException as error:  # Even sys.exit() fails only the attempt.
            logger.exception("%s failed attempt %d of task %s.", self._label, task.attempt, task.id)
            message = valid_text(f"{type(error).__name__}: {error}"[:_ERROR_CHARACTERS])
            return pb.Result(lease=task.lease, error=message)
        try:
            text = json.dumps(
                output, allow_nan=False, default=to_jsonable_python, ensure_ascii=False
            )
            refusal = refusal_of_size(**self._names, output_json=text)
        except Exception as error:  # Converting it can run the user's code, as a generator does.
            refusal = valid_text(f"{self._label} returned what JSON cannot hold: {error}")
        if refusal is None:
            return pb.Result(lease=task.lease, output_json=text)
        logger.error("%s", refusal)
        return pb.Result(lease=task.lease, error=refusal)

    def _report(self) -> None:
        while True:
            with self._has_results:
                self._has_results.wait_for(lambda: self._results or self._is_over())
                if not self._results:
                    return
                sizes = accumulate(result.ByteSize() + 1000 for result in self._results)
                count = max(len(list(takewhile(lambda size: size < BATCH_BYTES, sizes))), 1)
                request = pb.ReportRequest(**self._names, results=list(self._results)[:count])
            self._deliver(request)
            with self._has_results:
                for _ in range(count):
                    self._results.popleft()
                if self._is_over():
                    self._has_results.notify_all()

    def _deliver(self, request: pb.ReportRequest) -> None:
        """For the length of a lease, and through an outage, which leases outlast."""
        deadline, last_beat = time.monotonic() + self._lease_seconds, self._beats + _BEATS_A_LEASE
        for pause in _pauses():
            try:
                refused = self._call("Report", request, _CALL_SECONDS).refused
            except (NotFoundError, RetryableError) as error:
                is_late = self._is_stopping and time.monotonic() > deadline
                if isinstance(error, RetryableError) and self._beats < last_beat and not is_late:
                    time.sleep(min(pause, self._lease_seconds / _BEATS_A_LEASE))
                    continue
                refused = {result.lease: str(error) for result in request.results}
            for reason in set(refused.values()):
                logger.warning("%s: a result was not accepted. %s", self._label, reason)
            return

    def _keep_leases(self) -> None:
        beaten_at = time.monotonic()
        while True:
            time.sleep(min(self._lease_seconds / 10, 0.1))
            with self._has_results:
                if self._is_over() and not self._results:
                    return
                now = time.monotonic()
                if now < beaten_at + (interval := self._lease_seconds / _BEATS_A_LEASE):
                    continue
                held = [*self._running, *(task.lease for task in self._waiting)]
                held += [result.lease for result in self._results]
            try:
                if held:
                    request = pb.HeartbeatRequest(**self._names, leases=held)
                    self._call("Heartbeat", request, min(interval, _CALL_SECONDS))
                    self._beats += 1
                beaten_at = now
            except NotFoundError:
                beaten_at = now  # Their reports will say so.
            except RetryableError:
                continue

    def _is_over(self) -> bool:
        return not (self._is_polling or self._running)


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
