"""What a workflow should do, in the plainest terms, for the store to be compared with."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stage:
    attempts: int = 0
    failures: int = 0
    expiries: int = 0
    not_before: float = 0
    lease: str | None = None
    until: float = 0
    output: int | None = None


@dataclass
class Instance:
    state: str = "queued"
    stages: dict = field(default_factory=dict)


class Model:
    def __init__(self, definition):
        self.definition, self.now = definition, 1000.0
        self.instances, self.started = {}, 0

    def counts(self):
        return Counter(instance.state for instance in self.instances.values())

    def start(self, count):
        for _ in range(count):
            self.started += 1
            self.instances[self.started] = Instance()
        self.settle()

    def offers(self, key):
        """By instance, the tasks that a poll may be given."""
        self.settle()
        for instance in self.instances.values():
            if (stage := instance.stages.get(key)) and stage.lease and stage.until <= self.now:
                stage.lease, stage.not_before = None, 0
                stage.failures, stage.expiries = stage.failures + 1, stage.expiries + 1
        return {
            number: stage
            for number, instance in self.instances.items()
            if self._is_free(instance, key)
            and not (stage := instance.stages[key]).lease
            and stage.output is None
            and stage.not_before <= self.now
        }

    def holder(self, number, key, lease):
        instance = self.instances.get(number)
        stage = instance and instance.stages.get(key)
        return stage if stage and stage.lease == lease and self.now < stage.until else None

    def before(self, key):
        after = self.definition.stages[key].after
        return set(after).union(*map(self.before, after))

    def stuck(self, instance):
        return [s for s in instance.stages.values() if s.failures >= self.definition.max_attempts]

    def settle(self):
        for instance in self.instances.values():
            if instance.state == "completed":
                continue
            instance.stages = {k: instance.stages.get(k, Stage()) for k in self.definition.stages}
            stages = instance.stages.values()
            if all(stage.output is not None for stage in stages):
                instance.state = "completed"
            elif self.stuck(instance) and not any(stage.lease for stage in stages):
                instance.state = "parked"
            elif instance.state == "parked":
                instance.state = "queued"
            for key, stage in instance.stages.items():
                if not self._is_free(instance, key):
                    stage.not_before = 0
        for instance in self.instances.values():
            has_room = self.counts()["running"] < self.definition.max_parallel
            if instance.state == "queued" and has_room:
                instance.state = "running"

    def _is_free(self, instance, key):
        return (
            instance.state == "running"
            and not self.stuck(instance)
            and all(instance.stages[each].output is not None for each in self.before(key))
        )
