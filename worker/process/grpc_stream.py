"""The stream between a worker and its controller's gRPC port."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc

from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.network.rpc import Link, bearer
from tailrace.protos.control_pb2 import Order, WorkerMessage
from tailrace.protos.control_pb2_grpc import ControllerStub
from tailrace.worker.process.streams import Stream

_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)


@contextlib.contextmanager
def connect(
    link: Link, options: tuple[tuple[str, int], ...], messages: Iterator[WorkerMessage]
) -> Iterator[Stream]:
    """Open a stream. Raise RetryableError if it breaks, and TailraceError if it is refused."""
    address, metadata = link.address, [("authorization", bearer(link.token))]
    try:
        with link.channel(*options) as channel:
            yield _Call(ControllerStub(channel).Attach(messages, metadata=metadata))
    except grpc.RpcError as error:
        if error.code() in _REFUSALS:
            raise TailraceError(f"{address} refused this worker. {error.details()}") from None
        if error.code() is grpc.StatusCode.ALREADY_EXISTS:
            raise RetryableError(f"Not attaching to {address}. {error.details()}") from None
        raise RetryableError(f"No controller at {address}: {error.details()}") from None


class _Call:
    def __init__(self, call: Any) -> None:
        self._call = call

    def wait_until_accepted(self) -> bool:
        return "accepted" in dict(self._call.initial_metadata() or ())

    def orders(self) -> Iterator[Order]:
        yield from self._call

    def cancel(self) -> None:
        self._call.cancel()
