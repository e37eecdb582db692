"""A table whose splits appear and grow. A row is a split and an offset, which is its time too."""

from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.plan_pb2 import Plan, State, StateSpec

POSITIONS = "positions"
_ROWS_PER_SECOND = 3


class Source:
    """A simulated source."""

    def __init__(self, random, complete_at):
        """By `complete_at`, every row is there."""
        self.is_bounded = random.random() < 0.25
        self.complete_at = complete_at * (random.random() if self.is_bounded else 1)
        self.appears_at = {"0": 0.0, "1": 0.0}
        self.appears_at["2"] = 0.0 if self.is_bounded else random.uniform(0, complete_at - 1)

    def plan(self, revision, weight=1, *, is_replayed=False):
        """It counts each row `weight` times, so only revisions of one weight share their state."""
        plan, name = Plan(base_folder=str(revision)), state_name(weight)
        source = plan.nodes.add(id="source").source
        source.state_name, source.bounded = POSITIONS, self.is_bounded
        source.is_replayed = is_replayed
        source.event_time.SetInParent()
        state = State(name=name, fingerprint=name, unfiltered_fingerprint=name)
        state.spec.CopyFrom(StateSpec(label="counter"))
        plan.nodes.add(id="counter", state=state)
        return plan

    def length(self, split, now):
        return int((min(now, self.complete_at) - self.appears_at[split]) * _ROWS_PER_SECOND)

    def lengths(self):
        return {split: self.length(split, self.complete_at) for split in self.appears_at}

    def discover(self, known, now):
        new = [s for s, time in self.appears_at.items() if time <= now and s not in known]
        splits = [SplitState(id=split, position=b"0") for split in new]
        return SourceSnapshot(state_name=POSITIONS, splits=splits)


def revision_of(plan):
    return int(plan.base_folder)


def state_name(weight):
    return f"counts-{weight}"


def weight_of(plan):
    return int(plan.nodes[1].state.name.rpartition("-")[2])


def positions_in(sources):
    return {split.id: int(split.position) for part in sources for split in part.splits}
