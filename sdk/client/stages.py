"""Running a program's stage functions against whichever controller answers."""

import asyncio
import contextlib
import inspect
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

import grpc

from tailrace.client.connection import Connection
from tailrace.client.consumer import Consumer
from tailrace.client.stage_task import StageFunction, StageTask
from tailrace.dataflow.errors import NotFoundError, RetryableError, TailraceError
from tailrace.dataflow.network.rpc import Link, bearer
from tailrace.protos.stages_pb2_grpc import StagesStub

_POLL_SECONDS = 0.05
_LASTING = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.INVALID_ARGUMENT)


def run_stages(
    connection: Connection,
    stages: Mapping[tuple[str, str], tuple[StageFunction, int]],
    stop: threading.Event,
) -> None:
    """Each stage has a function and its concurrency."""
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
    """One for all async functions, so that they can share connections."""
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
    """After a failure, the REST API says again where the stage service is."""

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
