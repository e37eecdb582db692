"""A checkpoint first has the sources read the rows that they have let gather."""

from dataclasses import replace

import pytest

from tailrace.controller.protocol import coordinator, events, execution, instructions
from tailrace.controller.protocol.records import Settings
from tailrace.controller.protocol.startup import Startup
from tailrace.protos import control_pb2 as control
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Node, Plan, Source

PLAN = Plan(nodes=[Node(source=Source(state_name="t"))])
SETTINGS = Settings(PLAN, checkpoint_interval=10)


class Running:
    """Two workers, each of which reads one split."""

    def __init__(self, read_now=0):
        manifest = Manifest(plan=PLAN)
        manifest.snapshot.sources.add(state_name="t", splits=[{"id": "a"}, {"id": "b"}])
        slots = tuple(control.Deploy.Slot(worker=name) for name in "vw")
        ready = Startup(1, control.Job(plan=PLAN), slots, SETTINGS, None)
        ready = replace(ready, checkpoint=manifest, snapshot=manifest.snapshot)
        self.state, _ = execution.begin(replace(ready, readers={"t": ("v", "w")}), 0)
        for subtask in (0, 1):
            self.report(1, subtask, 100, read_now)

    def tell(self, now, event=None):
        """What the first worker and the database are told."""
        self.state, told = execution.step(self.state, event or events.Tick(now), SETTINGS, now)
        return [
            each.order.WhichOneof("kind") if isinstance(each, instructions.Send) else "number"
            for each in told
            if not (isinstance(each, instructions.Send) and each.worker == "w")
        ]

    def report(self, now, subtask, watermark_us, read_now, is_idle=False):
        progress = control.SourceProgress(state_name="t", subtask=subtask, split_count=1)
        progress.lowest_unfinished_us = watermark_us
        if not is_idle:
            progress.lowest_active_us = watermark_us
        if read_now is not None:
            progress.read_now = read_now
        return self.tell(
            now, events.Reported(1, "v", control.Report(progress={"sources": [progress]}))
        )


@pytest.mark.parametrize("is_stopping", [False, True])
def test_the_watermarks_of_gathered_rows_are_announced_before_the_barrier(is_stopping):
    running = Running()
    if is_stopping:
        running.state = execution.halt(running.state)
    assert running.tell(10) == ["read_now"]
    assert running.report(10.01, 0, 200, read_now=1) == []
    assert running.report(10.02, 1, 200, read_now=1) == ["table_progress", "number"]


def test_an_idle_split_is_polled_again_so_that_it_can_follow():
    running = Running()
    running.tell(10)
    running.report(10.01, 0, 200, read_now=1)
    assert running.report(10.02, 1, 100, read_now=1, is_idle=True) == ["table_progress", "read_now"]
    running.report(10.03, 0, 210, read_now=2)
    assert running.report(10.04, 1, 200, read_now=2, is_idle=True) == ["table_progress", "number"]


def test_a_source_that_is_held_up_delays_a_checkpoint_only_briefly():
    running = Running()
    running.tell(10)
    assert running.state.deadline == 10 + coordinator.READ_NOW_SECONDS
    assert running.tell(running.state.deadline) == ["number"]


def test_sources_that_let_nothing_gather_are_not_asked():
    assert Running(read_now=None).tell(10) == ["number"]


def test_no_watermark_follows_the_last_barrier():
    running = Running()
    running.state = execution.halt(running.state)
    running.tell(10)
    running.tell(11)
    assert running.tell(11, events.Numbered(1, 2)) == ["barrier"]
    assert running.report(12, 0, 200, read_now=1) + running.report(12, 1, 200, read_now=1) == []


def test_a_split_that_was_forgotten_can_be_found_again():
    running = Running()
    gone = control.Report(splits_obsolete={"state_name": "t", "ids": ["a"]})
    found = control.Report(splits_found={"state_name": "t", "splits": [{"id": "a"}]})
    assert running.tell(2, events.Reported(1, "v", found)) == []
    assert running.tell(3, events.Reported(1, "v", gone)) == ["drop_splits"]
    assert running.tell(4, events.Reported(1, "v", found)) == ["add_splits"]
