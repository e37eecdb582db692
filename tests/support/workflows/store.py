"""One workflow in a real database, with no server, and a clock that the test moves."""

import sqlalchemy as sa

from tailrace.controller.store.database import Database
from tailrace.protos import stages_pb2 as pb
from tailrace.protos import workflow_tables_pb2 as tables
from tailrace.workflows import consumer_calls, worker_calls
from tailrace.workflows.definition import Definition, Stage
from tailrace.workflows.store import WorkflowStore


def definition_of(graph, **options):
    stages = {key: Stage(name=key, after=tuple(after)) for key, after in graph.items()}
    defaults = {"max_parallel": 100, "max_backlog": 10_000, "max_attempts": 5}
    defaults |= {"backoff_seconds": 1, "lease_seconds": 10}
    return Definition(name="w", triggers=(), stages=stages, **defaults | options)


class StoredWorkflow(Database):
    def __init__(self, url):
        super().__init__(url)
        self.now, self.attempt, self._parcel = 1000.0, 1, 0
        self.is_back = False
        """From an outage, just now."""
        attempt = sa.bindparam("current", callable_=lambda: self.attempt, type_=sa.Integer)
        names = (sa.literal("p").label("id"), sa.literal("job").label("name"))
        pipelines = sa.select(*names, attempt.label("attempt"), sa.false().label("is_stopped"))
        self.store = WorkflowStore(
            self, pipelines.subquery(), follows_outage=lambda _: self.is_back
        )
        if self.file:
            with self.connect() as connection:
                connection.exec_driver_sql("PRAGMA synchronous = OFF")

    def clock(self):
        return sa.cast(sa.bindparam("clock", callable_=lambda: self.now), sa.Double)

    def caller(self, attempt=None):
        return tables.WorkflowCaller(pipeline="p", attempt=attempt or self.attempt, workflow="w")

    def define(self, definition, attempt=None):
        request = tables.DefineRequest(caller=self.caller(attempt))
        request.definition_json = definition.model_dump_json()
        worker_calls.define(self.store, request)

    def start(self, events):
        """Gives the request, for a repeat."""
        self._parcel += 1
        request = tables.StartRequest(caller=self.caller(), events_json=map(str, events))
        request.writer, request.writer_attempt = f"writer-{self.attempt}", self.attempt
        request.parcel = self._parcel
        assert worker_calls.start(self.store, request)
        return request

    def poll(self, stage, count=1000, **others):
        request = pb.PollRequest(workflow="w", stage=stage, max_tasks=count, **others)
        return list(consumer_calls.poll(self.store, request).tasks)

    def report(self, stage, lease, **outcome):
        """Whether it is accepted."""
        results = [pb.Result(lease=lease, **outcome)]
        request = pb.ReportRequest(workflow="w", stage=stage, results=results)
        return not consumer_calls.report(self.store, request).refused
