"""What one worker does for a whole pipeline, so that no controller runs a connector."""

import time
from collections.abc import Iterable
from typing import Any

from tailrace.connectors import Source, Split
from tailrace.connectors.registry import build_source
from tailrace.dataflow.errors import TailraceError
from tailrace.protos import plan_pb2
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import Report, Settle, Settled, Survey, Surveyed
from tailrace.worker.sinks import Sinks
from tailrace.worker.supervisor import Supervisor

_DISCOVERY_SECONDS = 0.25
# Listing takes at most this share of the time.
_DISCOVERY_LOAD = 0.1


def settle(order: Settle, supervisor: Supervisor) -> None:
    sinks = Sinks(order.job, supervisor.attempt)
    sinks.commit(order.tickets)
    for sink in sinks.all():
        if order.remove_earlier_output:
            sink.remove_earlier_output(sinks.scope)
        sink.discard_staged(sinks.scope)
    supervisor.report(Report(settled=Settled()))


def survey(order: Survey, supervisor: Supervisor) -> None:
    plan = order.job.plan
    found = [
        _Discovery(node.source, plan.base_folder, order.known).look()
        for node in plan.nodes
        if node.HasField("source")
    ]
    if order.refuse_earlier_output:
        sinks = Sinks(order.job, supervisor.attempt)
        for sink in sinks.all():
            if place := sink.earlier_output(sinks.scope):
                raise TailraceError(
                    f"Table {sink.table.name} already holds output of this pipeline, in {place}. "
                    "Starting over would write those rows twice. Nothing was changed. "
                    "To remove that output and start over, run with --fresh --overwrite."
                )
    supervisor.report(Report(surveyed=Surveyed(found=found)))


def watch_for_splits(
    spec: plan_pb2.Source, base_folder: str, known: Iterable[SourceSnapshot], supervisor: Supervisor
) -> None:
    discovery = _Discovery(spec, base_folder, known)
    pause = _DISCOVERY_SECONDS
    while not supervisor.cancelled.wait(pause):
        started = time.monotonic()
        if (found := discovery.look()).splits:
            supervisor.report(Report(splits_found=found))
        pause = max(_DISCOVERY_SECONDS, (time.monotonic() - started) / _DISCOVERY_LOAD)


class _Discovery:
    def __init__(
        self, spec: plan_pb2.Source, base_folder: str, known: Iterable[SourceSnapshot]
    ) -> None:
        self._state_name = spec.state_name
        self._source: Source[Any] = build_source(spec.table, base_folder)
        parts = [part for part in known if part.state_name == spec.state_name]
        splits = [Split(s.id, s.position, s.finished) for part in parts for s in part.splits]
        self._known = splits if parts else None

    def look(self) -> SourceSnapshot:
        found = self._source.splits(self._known)
        self._known = [*(self._known or []), *found]
        return SourceSnapshot(
            state_name=self._state_name,
            splits=[SplitState(id=split.id, position=split.position) for split in found],
        )
