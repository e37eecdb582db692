from tailrace.protos.control_pb2 import Begin, Order, Recommit
from tailrace.worker.process.attempts import AttemptRegistry, Attempts
from tailrace.worker.tasks.supervisor import Supervisor


class Connection:
    def __init__(self, rivals):
        self.reports = []
        self.attempts = Attempts("worker", None, self.reports.append, rivals)

    def order(self, attempt, pipeline="job"):
        self.attempts.obey(Order(pipeline=pipeline, attempt=attempt, begin=Begin()))

    def failures(self):
        return [(each.pipeline, each.attempt, each.failure.message) for each in self.reports]


SUPERSEDED = "Another controller has begun a newer attempt."


def test_a_newer_attempt_displaces_only_that_pipeline_of_another_controller():
    rivals = AttemptRegistry()
    old, new = Connection(rivals), Connection(rivals)
    old.order(4)
    old.order(1, "other")
    new.order(5)
    assert old.failures() == [("job", 4, SUPERSEDED)]
    assert not old.attempts.are_over()
    old.attempts.cancel("other")
    assert old.attempts.are_over()
    assert not new.attempts.are_over() and not new.failures()


def test_an_old_owners_orders_are_refused_even_once_the_newer_attempt_is_over(monkeypatch):
    spawned = []
    monkeypatch.setattr(Supervisor, "spawn", lambda *a: spawned.append(a))
    rivals = AttemptRegistry()
    old, new = Connection(rivals), Connection(rivals)
    new.order(5)
    new.attempts.cancel("job")
    for attempt in (4, 4, 5):
        old.attempts.obey(Order(pipeline="job", attempt=attempt, recommit=Recommit()))
    assert old.failures() == [("job", 4, SUPERSEDED), ("job", 5, SUPERSEDED)]
    assert not spawned
    old.attempts.obey(Order(pipeline="job", attempt=6, recommit=Recommit()))
    assert len(spawned) == 1
