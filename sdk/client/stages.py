"""Running a program's stage functions: a consumer for each stage leases tasks from a controller."""

import asyncio
import contextlib
import inspect
import json
import logging
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, takewhile
from typing import Any

import grpc
from pydantic_core import to_jsonable_python

from tailrace.client.connection import Connection
from tailrace.client.stage_task import StageFunction, StageTask
from tailrace.dataflow.errors import NotFoundError, RetryableError, TailraceError
from tailrace.dataflow.network.rpc import Link, bearer
from tailrace.dataflow.text import valid_text
from tailrace.protos import stages_pb2 as pb
from tailrace.protos.stages_pb2_grpc import StagesStub
from tailrace.workflows.limits import BATCH_BYTES, refusal_of_size

_POLL_SECONDS = 0.05
_LASTING = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.INVALID_ARGUMENT)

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


def run_stages(
    connection: Connection,
    stages: Mapping[tuple[str, str], tuple[StageFunction, int]],
    stop: threading.Event,
) -> None:
    """Run each stage's function at its concurrency, until `stop`, Ctrl-C or SIGTERM."""
    service, failures = _StageService(connection), list[Exception]()

    def do(work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            failures.append(error)

    with contextlib.closing(service), _event_loop() as loop:
        consumers = [
            Consumer(workflow, stage, partial(_call, function, loop), concurrency, service.call)
            for (workflow, stage), (function, concurrency) in stages.items()
        ]
        loops = [work for consumer in consumers for work in consumer.loops()]
        threads = [threading.Thread(target=do, args=[work], daemon=True) for work in loops]
        with contextlib.suppress(KeyboardInterrupt), _terminating_as_interrupt():
            for thread in threads:
                thread.start()
            while not (stop.is_set() or failures):
                time.sleep(_POLL_SECONDS)
        for consumer in consumers:
            consumer.stop()
        for thread in threads:
            while thread.is_alive() and not failures:
                thread.join(_POLL_SECONDS)
    if failures:
        raise failures[0]


def _call(function: StageFunction, loop: asyncio.AbstractEventLoop, task: StageTask) -> object:
    output = function(task)
    if inspect.iscoroutine(output):
        return asyncio.run_coroutine_threadsafe(_contained(output), loop).result()
    return output


async def _contained(work: Awaitable[object]) -> object:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:  # These would stop the loop.
        raise RuntimeError(f"The function raised {error!r}.") from error


@contextlib.contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Run one event loop for all async functions, so that they can share connections."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield loop
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


@contextlib.contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL):
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _StageService:
    """Calls a controller's stage service. After a failure, it asks the REST API where that is."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._channels: dict[str, grpc.Channel] = {}
        self._current: tuple[Link, StagesStub] | None = None

    def call(self, method: str, request: Any, timeout: float) -> Any:
        with self._lock:
            current = self._current = self._current or self._open()
        link, stub = current
        try:
            return getattr(stub, method)(request, timeout, [("authorization", bearer(link.token))])
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.NOT_FOUND:
                raise NotFoundError(error.details()) from None
            if error.code() in _LASTING:
                raise TailraceError(f"{link.address} refused a call. {error.details()}") from None
            if self._current is current:
                self._current = None
            raise RetryableError(f"No answer from {link.address}: {error.details()}.") from None

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def _open(self) -> tuple[Link, StagesStub]:
        link = self._connection.grpc_link()
        if link.address not in self._channels:
            self._channels[link.address] = link.channel()
        return link, StagesStub(self._channels[link.address])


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
        """Wait until tasks could start, and return how many. Zero means that it is stopping."""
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
        """Report results, retrying for the length of a lease, or through an outage."""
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
