"""Examples of the pure lifecycle. The simulation covers their races."""

from dataclasses import replace

import pytest

from tailrace.controller.metrics.progress import Progress
from tailrace.controller.protocol import commands, coordinator, events, instructions, lifecycle
from tailrace.controller.protocol.events import Reconfigure, Restart, Start, Stop
from tailrace.controller.protocol.execution import OPENING_SECONDS
from tailrace.controller.protocol.pipeline import HEALTHY_SECONDS, PATIENCE_SECONDS, Pipeline
from tailrace.controller.protocol.records import Branch, Intent, Record, Settings, Status
from tailrace.protos import control_pb2 as control
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Node, Plan, Source

PLAN = Plan(nodes=[Node(source=Source(state_name="input", bounded=True))])
FIRST_CHECKPOINT = Manifest(lineage="lineage", plan=PLAN)
FIRST_CHECKPOINT.snapshot.sources.add(state_name="input")


class Bench:
    """A pipeline with one worker of four slots, whose answers wait until `answer` is called."""

    def __init__(self, *, has_pending_commit=False, **settings):
        record = Record(Settings(PLAN, **settings))
        self.state = Pipeline.loaded(record, has_pending_commit=has_pending_commit)
        self.progress = Progress(None)
        self.slots, self.is_source_slow = 4, False
        self.barriers, self.deployed = [], []
        self._unanswered = []
        self._attempt = self._checkpoint = 0
        self.wait(0)

    def tell(self, event):
        self.state, more = lifecycle.step(self.state, event)
        self._unanswered += more
        self.progress.observe(event, self.state)
        return self

    def wait(self, seconds):
        return self.tell(events.Tick(self.state.now + seconds))

    def rescale(self, parallelism):
        return self.tell(Reconfigure(replace(self.state.settings, parallelism=parallelism)))

    def report(self, **body):
        return self.tell(events.Reported(self._attempt, "w", control.Report(**body)))

    def progress_of_source(self, **fields):
        subtasks = range(len(self.deployed[-1].slots))
        fields |= {"state_name": "input", "lowest_unfinished_us": 0}
        return self.report(progress={"sources": [fields | {"subtask": n} for n in subtasks]})

    def fail(self, kind=control.Failure.RETRYABLE):
        return self.report(failure=control.Failure(kind=kind, message="It broke."))

    def answer(self, until=lambda state: False):
        while self._unanswered and not until(self.state):
            self._answer(self._unanswered.pop(0))
            self.wait(0)
        return self

    def recover(self):
        return self.wait(max(self.state.retry_at - self.state.now, 0)).answer()

    def _answer(self, instruction):
        match instruction:
            case instructions.Claim(serial, count) if count > self.slots:
                self.tell(events.Reserved(serial, (), "more slots"))
            case instructions.Claim(serial, count):
                self.tell(events.Reserved(serial, (control.Deploy.Slot(worker="w"),) * count))
            case instructions.Save(record):
                self.tell(events.SaveEnded(record))
            case instructions.BeginAttempt(serial):
                self._attempt += 1
                job = control.Job(plan=PLAN, lineage="lineage")
                latest = events.Latest(job, FIRST_CHECKPOINT, not self.state.has_pending_commit)
                self.tell(events.AttemptBegun(serial, self._attempt, job, latest, FIRST_CHECKPOINT))
            case instructions.TakeNumber(attempt):
                self._checkpoint += 1
                self.tell(events.Numbered(attempt, self._checkpoint))
            case instructions.WriteManifest(attempt, manifest):
                self.tell(events.ManifestWritten(attempt, manifest.checkpoint))
            case instructions.MarkComplete(attempt, manifest):
                self.tell(events.MarkedComplete(attempt, manifest.checkpoint))
            case instructions.MarkCommitted(attempt, checkpoint):
                self.tell(events.MarkedCommitted(attempt, checkpoint))
            case instructions.Send(order=order) if order.attempt == self._attempt:
                self._obey(order)

    def _obey(self, order):
        match order.WhichOneof("kind"):
            case "recommit":
                self.report(recommitted=control.Recommitted(checkpoint=order.recommit.checkpoint))
            case "enumerate_splits":
                self.report(enumerated=control.SplitsEnumerated())
            case "deploy":
                self.deployed.append(order.deploy)
                self.report(deployed=control.Deployed())
            case "begin":
                self.progress_of_source(is_opening=self.is_source_slow)
            case "barrier":
                self.barriers.append(order.barrier)
                self.report(saved=control.Saved(checkpoint=order.barrier.checkpoint))
            case "commit":
                self.report(committed=control.Committed(checkpoint=order.commit.checkpoint))


def running(**settings):
    return Bench(**settings).answer()


IN_STATUS = {
    "Scheduling": Bench,
    "Running": running,
    "Rescaling": lambda: running().rescale(2),
    "Restarting": lambda: running().tell(Restart()),
    "Recovering": lambda: running().fail(),
    "Stopping": lambda: running().tell(Stop()),
    "Finishing": lambda: running().report(progress={"sources": [{"state_name": "input"}]}),
    "Stopped": lambda: running().tell(Stop()).answer(),
    "Finished": lambda: IN_STATUS["Finishing"]().answer(),
    "Failed": lambda: running().fail(control.Failure.FATAL).answer(),
}
COMMANDS = {
    "start": Start(),
    "rewind": Start(Branch("lineage", 0)),
    "stop": Stop(),
    "drain": Stop(Intent.DRAIN),
    "immediate": Stop(Intent.STOP_IMMEDIATELY),
    "restart": Restart(),
    "force": Restart(force=True),
    "rescale": Reconfigure(Settings(PLAN, parallelism=3)),
}
# Where each command leads once everything has answered.
RESULTS = """
            start     rewind   stop      drain     immediate restart   force    rescale
Scheduling  Running   refused  Stopped   Stopped   Stopped   Running   Running  Running
Running     Running   refused  Stopped   Stopped   Stopped   Running   Running  Running
Rescaling   Running   refused  Stopped   Stopped   Stopped   Running   Running  Running
Restarting  Running   refused  Stopped   Stopped   Stopped   Running   Running  Running
Recovering  Running   refused  Stopped   Stopped   Stopped   Running   Running  Running
Stopping    Running   refused  Stopped   Stopped   Stopped   Running   Running  Stopped
Finishing   Finished  refused  Finished  Finished  Stopped   Finished  Running  Finished
Stopped     Running   Running  Stopped   refused   Stopped   Running   Running  Stopped
Finished    Running   Running  Finished  Finished  Finished  Running   Running  Finished
Failed      refused   Running  Failed    refused   Failed    Running   Running  Running
"""
HEADER, *ROWS = (line.split() for line in RESULTS.strip().splitlines())
CASES = [(row[0], *cell) for row in ROWS for cell in zip(HEADER, row[1:], strict=True)]


@pytest.mark.parametrize(("status", "command", "result"), CASES)
def test_each_command_has_its_result_in_each_status(status, command, result):
    bench = IN_STATUS[status]()
    assert bench.state.status == status
    if commands.refusal(bench.state, COMMANDS[command]):
        assert result == "refused"
        return
    assert bench.tell(COMMANDS[command]).recover().state.status == result
    if command == "rescale":
        assert bench.state.settings.parallelism == 3


@pytest.mark.parametrize(
    ("command", "closes_windows"),
    [
        ("stop", [False]),
        ("restart", [False]),
        ("rescale", [False]),
        ("drain", [True]),
        ("immediate", []),
        ("force", []),
    ],
)
def test_which_commands_take_a_final_checkpoint(command, closes_windows):
    bench = running().tell(COMMANDS[command]).answer()
    assert [barrier.close_windows for barrier in bench.barriers if barrier.halt] == closes_windows


def test_a_rescale_beyond_capacity_leaves_the_old_layout_running():
    bench = running().rescale(5).answer()
    assert (bench.state.status, bench.state.waiting_for) == (Status.RESCALING, "more slots")
    state = bench.wait(PATIENCE_SECONDS).answer().state
    assert (state.status, state.settings.parallelism) == (Status.RUNNING, 1)
    assert len(bench.deployed) == 1


def test_the_checkpoint_interval_changes_with_no_restart():
    bench = running(checkpoint_interval=100)
    bench.tell(Reconfigure(Settings(PLAN, checkpoint_interval=1))).wait(1).answer()
    assert (len(bench.barriers), len(bench.deployed)) == (1, 1)


def test_the_back_off_doubles_up_to_a_bound():
    bench, pauses = running(max_restarts=20), []
    for _ in range(11):
        pauses.append(bench.fail().state.retry_at - bench.state.now)
        bench.recover()
    assert pauses == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30])


def test_one_failure_too_many_fails_the_pipeline():
    bench = running(max_restarts=1).fail().recover()
    assert bench.state.status is Status.RUNNING
    assert bench.fail().state.status is Status.FAILED


def test_a_healthy_spell_resets_the_count():
    bench = running(max_restarts=1).fail().recover().wait(HEALTHY_SECONDS + 1).answer()
    assert bench.fail().recover().state.status is Status.RUNNING
    assert bench.state.restarts == 2


def test_a_healthy_spell_counts_though_it_ended_in_a_restart():
    bench = running(max_restarts=1).fail().recover().wait(HEALTHY_SECONDS + 1).answer()
    assert bench.tell(Restart()).answer().fail().recover().state.status is Status.RUNNING


def test_a_spell_in_which_no_checkpoint_completes_is_not_healthy():
    bench = running(max_restarts=1).fail().recover().wait(HEALTHY_SECONDS + 1)
    assert bench.fail().state.status is Status.FAILED


def test_a_stop_looks_for_one_slot_to_commit_though_the_pipeline_lacked_more():
    bench = Bench(has_pending_commit=True, parallelism=5).answer().wait(PATIENCE_SECONDS)
    state = bench.tell(Stop()).answer().state
    assert (state.status, state.has_pending_commit) == (Status.STOPPED, False)


@pytest.mark.parametrize("phase", [coordinator.Collecting, coordinator.Committing])
def test_a_stop_that_fails_has_its_final_checkpoint_only_past_the_commit_point(phase):
    bench = Bench().answer().tell(Stop())
    bench.answer(until=lambda state: isinstance(state.attempt.checkpoints.phase, phase))
    state = bench.fail().recover().state
    assert (state.status, state.error, state.has_pending_commit) == (
        Status.STOPPED,
        "It broke.",
        False,
    )
    assert bench.progress.has_final_checkpoint == (phase is coordinator.Committing)


def test_a_stop_gives_up_its_commit_if_no_worker_is_free():
    bench = Bench(has_pending_commit=True)
    bench.slots = 0
    assert bench.tell(Stop()).answer().state.status is Status.STOPPING
    state = bench.wait(PATIENCE_SECONDS).state
    assert (state.status, state.has_pending_commit) == (Status.STOPPED, True)


def test_a_start_does_not_run_in_the_slot_that_a_stop_got_with_no_memory():
    bench = Bench(has_pending_commit=True, memory_bytes=100).tell(Stop())
    bench.answer(until=lambda state: state.capacity.claim.occupied).tell(Start()).answer()
    assert bench.state.status is Status.RUNNING
    assert bench.state.capacity.claim.occupied_slot_bytes == 100


def reschedule(bench, schedule, **more):
    return bench.tell(Reconfigure(replace(bench.state.settings, schedule=schedule, **more)))


def reach_the_end(bench):
    return bench.report(progress={"sources": [{"state_name": "input"}]})


def test_a_rescale_that_a_new_schedule_overtakes_does_not_hang():
    bench = reschedule(running().fail().rescale(2), "manual", parallelism=2).recover()
    assert (bench.state.status, bench.state.settings.parallelism) == (Status.WAITING, 2)


def test_a_pipeline_that_is_given_a_schedule_as_it_finishes_keeps_to_it():
    bench = reschedule(reach_the_end(running()), "manual").answer()
    assert reach_the_end(bench).answer().state.status is Status.WAITING


def test_a_run_is_not_ended_by_what_was_read_before_it_began():
    bench = reach_the_end(Bench(schedule="manual").tell(events.Trigger()).answer())
    reschedule(reschedule(bench, None), "manual").answer()
    assert (bench.state.runs.open_run.id, bench.state.status) == (2, Status.RUNNING)


@pytest.mark.parametrize("has_answer", [True, False])
def test_it_is_running_once_its_sources_answer_or_have_had_their_time(has_answer):
    bench = Bench()
    bench.is_source_slow = True
    state = bench.answer().state
    assert (state.status, state.waiting_for) == (Status.SCHEDULING, "the sources to answer")
    assert state.deadline == OPENING_SECONDS
    if has_answer:
        bench.progress_of_source(is_opening=False)
    else:
        bench.wait(OPENING_SECONDS)
    assert bench.progress_of_source(is_opening=True).state.status is Status.RUNNING
