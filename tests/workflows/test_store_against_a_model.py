"""Random histories, after each step of which the database must agree with a plain model."""

import contextlib
import json
import random
from collections import Counter

import pytest
import sqlalchemy as sa

from support.soak import soak_all_but
from support.workflows.model import Model
from support.workflows.store import StoredWorkflow, definition_of
from tailrace import ConflictError, NotFoundError
from tailrace.protos import stages_pb2 as pb
from tailrace.protos import workflow_tables_pb2 as tables
from tailrace.workflows import admin, consumer_calls, worker_calls
from tailrace.workflows.schema import instances, tasks

WEIGHTS = {"start": 3, "poll": 10, "report": 12, "heartbeat": 2, "wait": 5, "read": 3}
WEIGHTS |= {"retry": 3, "cancel": 1, "redefine": 1, "repeat": 2}


class History:
    def __init__(self, real, seed):
        self.real, self.random, self.seen = real, random.Random(seed), Counter()
        self.max_attempts = self.random.randint(1, 3)
        self.model = Model(self._definition())
        real.define(self.model.definition)
        self.id = real.store.named("w")[0].id
        self.leases, self.repeats, self.place = [], [], tables.WorkflowPlace()

    def start(self):
        count = self.random.randint(1, 3)
        request = self.real.start(range(self.model.started + 1, self.model.started + 1 + count))
        self.repeats.append(lambda: worker_calls.start(self.real.store, request))
        self.model.start(count)

    def poll(self):
        definition = self.model.definition
        key, consumer = self.random.choice(list(definition.stages)), str(self.random.random())
        given = {int(t.event_json): t for t in self.real.poll(key, consumer=consumer)}
        offers = self.model.offers(key)
        suspects = {
            n for n, s in offers.items() if s.expiries >= (1 if self.max_attempts < 3 else 2)
        }
        assert given.keys() - suspects == offers.keys() - suspects
        assert len(given.keys() & suspects) == min(len(suspects), 1)
        for number, task in given.items():
            stage, stages = offers[number], self.model.instances[number].stages
            stage.attempts, stage.lease = stage.attempts + 1, task.lease
            stage.until = self.model.now + definition.lease_seconds
            assert (task.id, task.attempt) == (f"{self.id}-{number}-{key}", stage.attempts)
            assert task.outputs_json == {k: str(stages[k].output) for k in self.model.before(key)}
            self.leases.append((number, key, task.lease))

    def report(self):
        if not (chosen := self._lease()):
            return
        self.leases.remove(chosen)
        (_, key, lease), stage = chosen, self.model.holder(*chosen)
        output = self.random.randrange(10**9)
        outcomes = [{"output_json": str(output)}, {"error": "no"}, {"released": True}]
        (outcome,) = self.random.choices(outcomes, [6, 2, 1])
        assert self.real.report(key, lease, **outcome) == bool(stage)
        self.seen["accepted" if stage else "refused"] += 1
        self.repeats.append(lambda: self.real.report(key, lease, output_json="-1"))
        if stage is None:
            return
        stage.lease, stage.not_before = None, 0
        if "error" in outcome:
            stage.not_before = self.model.now + 2**stage.failures
            stage.failures, stage.expiries = stage.failures + 1, 0
        elif "released" in outcome:
            stage.attempts -= 1
        else:
            stage.output = output

    def heartbeat(self):
        if chosen := self._lease():
            request = pb.HeartbeatRequest(workflow="w", stage=chosen[1], leases=[chosen[2]])
            stage = self.model.holder(*chosen)
            assert bool(consumer_calls.heartbeat(self.real.store, request).lost) == (stage is None)
            if stage:
                stage.until = self.model.now + self.model.definition.lease_seconds

    def wait(self):
        self.real.now = self.model.now = self.model.now + self.random.choice([1, 4, 10])

    def read(self):
        store, caller = self.real.store, self.real.caller()
        request = tables.ReadRequest(caller=caller, after=self.place, max_instances=1000)
        found = worker_calls.read(store, request, has_input_ended=True, leaves_parked=False)
        assert found.has_ended == (not self.model.instances)
        done = {n: i for n, i in self.model.instances.items() if i.state == "completed"}
        rows = zip(map(int, found.events_json), map(json.loads, found.outputs_json), strict=True)
        expected = [(n, {k: s.output for k, s in i.stages.items()}) for n, i in done.items()]
        assert sorted(rows) == expected
        self.seen["rows"] += len(done)
        if self.random.random() < 0.7:  # Or else the checkpoint is lost, and they are read again.
            self.place, request = (
                found.reached,
                tables.ReadRequest(caller=caller, after=found.reached),
            )
            worker_calls.acknowledge(store, request)
            self.repeats.append(lambda: worker_calls.acknowledge(store, request))
            self.model.instances = {n: i for n, i in self.model.instances.items() if n not in done}

    def retry(self):
        number = self.random.choice([0, *self.model.instances])
        stuck = self.model.stuck(self.model.instances[number]) if number else []
        assert self._obeys(admin.retry, number) == bool(stuck)
        for stage in stuck:
            stage.failures, stage.not_before = 0, 0
            self.seen["retried"] += 1

    def cancel(self):
        number = self.random.choice([0, *self.model.instances])
        may = bool(number) and self.model.instances[number].state != "completed"
        assert self._obeys(admin.cancel, number) == may
        if may:
            del self.model.instances[number]

    def redefine(self):
        old, attempt = self.model.definition, self.real.attempt
        self.repeats.append(lambda: self.real.define(old, attempt))
        self.real.attempt += 1
        self.model.definition = self._definition()
        self.real.define(self.model.definition)

    def repeat(self):
        """A late or repeated call, which must change nothing."""
        if self.repeats:
            with contextlib.suppress(NotFoundError):  # Its stage has been removed.
                self.random.choice(self.repeats)()

    def compare(self):
        self.model.settle()
        store = self.real.store
        counters = store.named("w")[0].counters
        states = dict(store.database.rows(sa.select(instances.c["number", "state"])))
        assert states == {number: each.state for number, each in self.model.instances.items()}
        assert +counters.held == Counter(states.values()) and not -counters.held
        assert counters.started == self.model.started
        assert counters.started == counters.unfinished + counters.completed + counters.cancelled
        assert {
            row.instance for row in store.database.rows(sa.select(tasks.c.instance))
        } <= states.keys()

    def _definition(self):
        keys = self.random.sample("abcd", self.random.randint(1, 3))
        graph = {k: [e for e in keys[:n] if self.random.random() < 0.6] for n, k in enumerate(keys)}
        parallel = self.random.randint(1, 6)
        return definition_of(graph, max_attempts=self.max_attempts, max_parallel=parallel)

    def _lease(self):
        leases = [each for each in self.leases if each[1] in self.model.definition.stages]
        return self.random.choice(leases) if leases else None

    def _obeys(self, command, number):
        try:
            command(self.real.store, "w", f"{self.id}-{number}")
        except (ConflictError, NotFoundError):
            return False
        return True


@pytest.mark.parametrize("seed", soak_all_but(range(12), 5))
def test_the_store_does_what_the_model_does(database_url, seed):
    with contextlib.closing(StoredWorkflow(database_url)) as real:
        history = History(real, seed)
        for step in history.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=400):
            getattr(history, step)()
            history.compare()
    assert history.seen.keys() >= {"accepted", "refused", "rows"}
