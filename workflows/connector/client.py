"""What a workflow's source and sink share: their options, and a client of the controller."""

from functools import cached_property
from typing import Any

import grpc
from pydantic import Field

from tailrace.connectors import Options, RetryableError, Runtime, TailraceError
from tailrace.dataflow.network.rpc import bearer
from tailrace.protos.workflow_tables_pb2 import WorkflowCaller
from tailrace.protos.workflow_tables_pb2_grpc import WorkflowTablesStub

_TIMEOUT_SECONDS = 60.0
_LASTING = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)


class WorkflowOptions(Options):
    """The options that the compiler writes for a workflow's two tables."""

    definition: str = Field("", description="For the sink.")
    bounded: bool = Field(False, description="For the source: whether the workflow's input is.")


class WorkflowClient:
    """Makes gRPC calls about one workflow, to the controller that deployed this attempt."""

    def __init__(self, runtime: Runtime, workflow: str) -> None:
        assert runtime.controller is not None
        scope = runtime.scope
        self.caller = WorkflowCaller(pipeline=scope.owner, attempt=scope.attempt, workflow=workflow)
        self._channel = runtime.controller.channel()
        self._stub = WorkflowTablesStub(self._channel)
        self._metadata = [("authorization", bearer(runtime.controller.token))]

    def call(self, method: str, request: Any) -> Any:
        request.caller.CopyFrom(self.caller)
        try:
            return getattr(self._stub, method)(request, _TIMEOUT_SECONDS, self._metadata)
        except grpc.RpcError as error:
            kind = TailraceError if error.code() in _LASTING else RetryableError
            raise kind(f"Workflow {self.caller.workflow}: {error.details()}") from None

    def close(self) -> None:
        self._channel.close()


class HasClient:
    """A mix-in that gives a source or sink a `client`, which connects at its first use."""

    runtime: Runtime
    table: Any

    @cached_property
    def client(self) -> WorkflowClient:
        return WorkflowClient(self.runtime, self.table.name)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()
