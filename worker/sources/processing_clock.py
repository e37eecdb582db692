"""The watermark of a table whose time is when its rows were read."""

import time
from collections.abc import Sequence

from tailrace.dataflow.times import BEGINNING
from tailrace.protos.checkpoint_pb2 import SplitState, StateSnapshot
from tailrace.protos.control_pb2 import SourceProgress
from tailrace.protos.plan_pb2 import Node, Plan

TICK_SECONDS = 0.1


class ProcessingClock:
    """One for all the splits of a subtask, so that one that waits its turn holds nothing back."""

    def __init__(self, earliest_us: int) -> None:
        self.next_us = earliest_us
        """No row will be stamped with an earlier time, even if the machine's clock goes back."""

    def take_over(self, split: SplitState) -> SplitState:
        """The split without its watermark, which then plays no part in whose turn it is."""
        if split.HasField("watermark_us"):
            self.next_us = max(self.next_us, split.watermark_us)
        return SplitState(id=split.id, position=split.position, finished=split.finished)

    def tick(self, progress: SourceProgress) -> None:
        """Read the machine's clock, and report it as every split's watermark."""
        tick_us = int(TICK_SECONDS * 1e6)
        self.next_us = max(self.next_us, time.time_ns() // 1000 // tick_us * tick_us)
        progress.highest_us = self.next_us
        for field in ("lowest_unfinished_us", "lowest_active_us", "lowest_busy_us"):
            if progress.HasField(field):
                setattr(progress, field, self.next_us)


def closed_until_us(plan: Plan, source: Node, restored: Sequence[StateSnapshot]) -> int:
    """How far the steps that a source feeds have closed time.

    The end of an earlier run's input closes windows that the clock has yet to reach.
    """
    fed, names = {source.id}, set()
    for node in plan.nodes:
        if any(edge.node in fed for edge in node.inputs):
            fed.add(node.id)
            names.add(node.state.name)
    ours = [s for s in restored if s.state_name in names and s.HasField("closed_until_us")]
    return max((state.closed_until_us for state in ours), default=BEGINNING)
