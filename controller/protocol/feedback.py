"""When a workflow's input is complete. Until then, its table of completed instances cannot end.

Events become instances when a checkpoint commits. So once the tables that feed a workflow have
ended, it takes one more checkpoint, begun after that, and that one need not wait its turn.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tailrace.controller.protocol.coordinator import Collecting, Committing, Numbering, Phase
from tailrace.controller.protocol.tables import Table
from tailrace.dataflow.plan.queries import sources_behind
from tailrace.protos.plan_pb2 import Plan
from tailrace.workflows.definition import CONNECTOR


@dataclass(frozen=True)
class Feedback:
    """Tracks which workflows have had all their input. They are named in lower case."""

    feeders: Mapping[str, set[str]] = field(default_factory=dict)
    """The state names of each workflow's sources."""
    barred: frozenset[str] = frozenset()
    """Those whose feeders had ended when the latest barrier was sent."""
    fed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, plan: Plan) -> "Feedback":
        sinks = [node for node in plan.nodes if node.sink.table.connector == CONNECTOR]
        return cls({node.sink.table.name.lower(): sources_behind(plan, node) for node in sinks})

    def needs_checkpoint(self, tables: Mapping[str, Table]) -> bool:
        return bool(self._exhausted(tables) - self.fed)

    def after(self, before: Phase, now: Phase, tables: Mapping[str, Table]) -> "Feedback":
        if isinstance(before, Numbering) and isinstance(now, Collecting):
            return replace(self, barred=self._exhausted(tables))
        if isinstance(before, Committing) and not isinstance(now, Committing):
            return replace(self, fed=self.barred)
        return self

    def _exhausted(self, tables: Mapping[str, Table]) -> frozenset[str]:
        feeders = self.feeders.items()
        return frozenset(name for name, each in feeders if all(tables[t].ended for t in each))
