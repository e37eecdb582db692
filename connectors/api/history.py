"""Asks the sources that a backfill would read again whether they still have their history."""

from collections.abc import Iterable
from contextlib import closing

from tailrace.connectors.api.reader import Split
from tailrace.connectors.api.registry import source_of
from tailrace.dataflow.failures import failure_of
from tailrace.protos.checkpoint_pb2 import SourceSnapshot
from tailrace.protos.control_pb2 import EditChecked, Job

_GAPS_SHOWN = 3


def check_history(job: Job, parts: Iterable[SourceSnapshot]) -> EditChecked:
    """Return the gaps in the history of these splits, for the job of a backfill."""
    checked, parts = EditChecked(), list(parts)
    for spec in (node.source for node in job.plan.nodes if node.source.is_replayed):
        splits = (s for part in parts if part.state_name == spec.state_name for s in part.splits)
        try:
            with closing(source_of(spec.table, job, 0)) as source:
                found = [source.history_of(Split(s.id, s.position, s.finished)) for s in splits]
        except Exception as error:
            checked.problems.append(f"{spec.table.name}: {failure_of(error).message}")
            continue
        if gaps := list(dict.fromkeys(each.missing for each in found if each.missing)):
            others = len(gaps) - _GAPS_SHOWN
            rest = [f"So it is with {others:,} more."] if others > 0 else []
            lead = f"Some history of {spec.table.name} is gone."
            checked.gaps.append(" ".join([lead, *gaps[:_GAPS_SHOWN], *rest]))
    return checked
