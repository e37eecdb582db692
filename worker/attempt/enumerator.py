"""Finds the splits of a pipeline's sources, so that no controller has to run a connector."""

import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from tailrace.connectors import Source, Split
from tailrace.connectors.api.registry import forget_sources, source_of
from tailrace.dataflow.errors import REPLACE_OUTPUT, START_OVER, TailraceError
from tailrace.dataflow.plan.queries import sources_in_order
from tailrace.protos import plan_pb2
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import (
    EnumerateSplits,
    Job,
    ObsoleteSplits,
    Report,
    SplitsEnumerated,
)
from tailrace.worker.tasks.sinks import REJECTS_SINK, Sinks
from tailrace.worker.tasks.supervisor import Supervisor

_DISCOVERY_SECONDS = 0.25
# After a long silence, as a share of it, up to a bound.
_DISCOVERY_BACKOFF, _LONGEST_DISCOVERY_SECONDS = 0.05, 1.0
# Listing takes at most this share of the time.
_DISCOVERY_LOAD = 0.1


def enumerate_splits(order: EnumerateSplits, supervisor: Supervisor) -> None:
    """Report each source's splits as an attempt starts, after checking that it may start."""
    enumerated = SplitsEnumerated()
    with closing(Sinks(order.job, supervisor.attempt, supervisor.controller)) as sinks:
        if order.refuse_earlier_output:
            _refuse_earlier_output(sinks)
        for sink in sinks.all() if order.check_removal else ():
            sink.check_removal(sinks.scope)
        enumerated.traits.early_sinks.extend(
            s.table.name for s in sinks.all() if s.shows_rows_early
        )
    forget_sources(order.dropped, order.job, supervisor.attempt, supervisor.controller)
    for spec in (node.source for node in order.job.plan.nodes if node.HasField("source")):
        with closing(
            source_of(spec.table, order.job, supervisor.attempt, supervisor.controller)
        ) as source:
            if source.polls_block:
                enumerated.traits.blocking_sources.append(spec.state_name)
            if spec.is_replayed:  # It gets the pipeline's splits.
                continue
            found, obsolete = _Discovery(order.job, spec, source, order.known).look()
            if spec.is_read_once:
                _refuse_later_rows(spec, order, found)
            enumerated.found.append(found)
            enumerated.obsolete.append(obsolete)
    supervisor.report(Report(enumerated=enumerated))


def _refuse_later_rows(
    spec: plan_pb2.Source, order: EnumerateSplits, found: SourceSnapshot
) -> None:
    # A run that was cut short may be finished.
    has_ended = {split.finished for part in order.known for split in part.splits} == {True}
    if order.job.is_scheduled or (has_ended and found.splits):
        raise TailraceError(
            "A condition on now(), current_date or the like is tested once for each row, so a "
            f"later run of table {spec.table.name} would keep earlier rows that no longer meet it. "
            "To test each row once on purpose, write PROCTIME() instead, and apply that edit with "
            f"--keep-state. To test all the rows again, {START_OVER}."
        )


def _refuse_earlier_output(sinks: Sinks) -> None:
    for sink in sinks.all():
        if sink.table.name != REJECTS_SINK and (place := sink.earlier_output(sinks.scope)):
            raise TailraceError(
                f"Table {sink.table.name} already holds output of this pipeline, in {place}. "
                "Starting over would write those rows twice. Nothing was changed. "
                f"To start over, {REPLACE_OUTPUT}."
            )


def watch_for_splits(
    spec: plan_pb2.Source, job: Job, known: Iterable[SourceSnapshot], supervisor: Supervisor
) -> None:
    """Report an unbounded source's new and obsolete splits, until the attempt ends."""
    with closing(source_of(spec.table, job, supervisor.attempt, supervisor.controller)) as source:
        source.is_being_read = True
        discovery = _Discovery(job, spec, source, known)
        pause, found_at, took = _DISCOVERY_SECONDS, time.monotonic(), 0.0
        while not supervisor.cancelled.wait(pause):
            started = time.monotonic()
            found, obsolete = discovery.look()
            if obsolete.ids:
                supervisor.report(Report(splits_obsolete=obsolete))
            if found.splits:
                supervisor.report(Report(splits_found=found))
                found_at = started
            backoff = min((started - found_at) * _DISCOVERY_BACKOFF, _LONGEST_DISCOVERY_SECONDS)
            # One slow look, such as the first, says little of the next.
            took_before, took = took, time.monotonic() - started
            pause = max(_DISCOVERY_SECONDS, backoff, min(took, took_before) / _DISCOVERY_LOAD)


class _Discovery:
    def __init__(
        self, job: Job, spec: plan_pb2.Source, source: Source[Any], known: Iterable[SourceSnapshot]
    ) -> None:
        self._state_name = spec.state_name
        self._source = source
        source.needs_order = spec.state_name in sources_in_order(job.plan)
        parts = [part for part in known if part.state_name == spec.state_name]
        splits = [Split(s.id, s.position, s.finished) for part in parts for s in part.splits]
        self._known = splits if parts else None

    def look(self) -> tuple[SourceSnapshot, ObsoleteSplits]:
        """The splits that are new, and those that can be forgotten."""
        found, known = self._source.splits(self._known), self._known or []
        if obsolete := set(self._source.obsolete(known)):
            known = [split for split in known if split.id not in obsolete]
        self._known = [*known, *found] if found else known
        states = [SplitState(id=split.id, position=split.position) for split in found]
        is_reported = self._source.reports_obsolete_history
        return (
            SourceSnapshot(state_name=self._state_name, splits=states),
            ObsoleteSplits(state_name=self._state_name, ids=obsolete, is_reported=is_reported),
        )
