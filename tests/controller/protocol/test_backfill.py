"""Examples of a backfill's decisions. The simulation covers their races."""

from dataclasses import replace

import pytest

from tailrace.controller.protocol import backfill, commands, events, instructions, lifecycle
from tailrace.controller.protocol.events import BackfillOutcome, OfBackfill, Start, Stop
from tailrace.controller.protocol.pipeline import PATIENCE_SECONDS, Pipeline, Stage
from tailrace.controller.protocol.records import Backfill, Branch, Intent, Record, Settings, Status
from tailrace.protos import control_pb2 as control
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Node, Plan, Source

PLAN = Plan(nodes=[Node(source=Source(state_name="input"))])
REPLAY = Plan(nodes=[Node(source=Source(state_name="input", is_replayed=True))])
BUG = control.Failure(kind=control.Failure.FATAL, message="It broke.")


class Bench:
    """A running pipeline whose backfill has begun. All is answered at once but reads and Switch."""

    def __init__(self, slots=4, parallelism=1):
        settings = Settings(PLAN, parallelism=parallelism, checkpoint_interval=1000)
        self.state = Pipeline.loaded(Record(settings), has_pending_commit=False)
        self.slots, self.held = slots, {False: 0, True: 0}
        self.latest = {False: Manifest(lineage="a", plan=PLAN), True: Manifest(plan=REPLAY)}
        """This and `held` are by whether they are the backfill's."""
        self.job_fits = True
        self._claims, self._attempts = {}, {}
        self._number = self._target = 0
        self.wait(0)
        self.tell(events.BeginBackfill(Backfill("b", replace(settings, version=2), REPLAY)))

    @property
    def stage(self):
        return self.state.backfilling.stage

    @property
    def is_running(self):
        return self.state.attempt is not None

    def tell(self, event, *, is_job=False):
        queue = [OfBackfill("b", event) if is_job else event]
        while queue:
            self.state, more = lifecycle.step(self.state, queue.pop(0))
            for each in more:
                is_own = isinstance(each, instructions.ForBackfill)
                answers = self._answers(each.instruction if is_own else each, is_own)
                queue += [OfBackfill("b", answer) if is_own else answer for answer in answers]
            queue += self._grants()
            if not queue and self.state.deadline <= self.state.now:
                queue.append(events.Tick(self.state.now))
        return self

    def wait(self, seconds):
        return self.tell(events.Tick(self.state.now + seconds))

    def rounds(self, *lengths):
        """Have the backfill reach each of its next targets after so many seconds."""
        for seconds in lengths:
            self.wait(seconds)
            progress = {"state_name": "input", "reached": self._target}
            self.report(progress={"sources": [progress]})
        return self

    def report(self, **body):
        return self.tell(self._report(is_job=True, **body), is_job=True)

    def switch(self):
        assert isinstance(self.state.backfilling.asked, instructions.Switch)
        return self.tell(BackfillOutcome(self.latest[False]), is_job=True)

    def _report(self, *, is_job, **body):
        return events.Reported(self._attempts[is_job], "w", control.Report(**body))

    def _grants(self):
        for is_job, claim in sorted(self._claims.items()):
            fits = claim.slot_count + self.held[not is_job] <= self.slots
            fits &= self.job_fits or not is_job
            self.held[is_job] = max(claim.slot_count * fits, len(claim.occupied))
            slots = (control.Deploy.Slot(worker="w"),) * (claim.slot_count * fits)
            answer = events.Reserved(claim.serial, slots, None if fits else "more slots")
            state = self.state.backfilling.job if is_job else self.state
            if state and (state.capacity.slots, state.capacity.lacking) != (slots, answer.lacking):
                yield OfBackfill("b", answer) if is_job else answer

    def _answers(self, instruction, is_job):
        match instruction:
            case instructions.Claim():
                self._claims[is_job] = instruction
            case instructions.Save(record):
                yield events.SaveEnded(record)
            case instructions.ReadLatest():
                yield BackfillOutcome(self.latest[False])
            case instructions.Release():
                yield BackfillOutcome()
            case instructions.BeginAttempt(serial):
                self._attempts[is_job], manifest = serial, self.latest[is_job]
                job = control.Job(plan=manifest.plan, lineage=manifest.lineage)
                latest = events.Latest(job, manifest, is_committed=True)
                yield events.AttemptBegun(serial, serial, job, latest, manifest)
            case instructions.TakeNumber(attempt):
                self._number += 1
                yield events.Numbered(attempt, self._number)
            case instructions.WriteManifest(attempt, manifest):
                yield events.ManifestWritten(attempt, manifest.checkpoint)
            case instructions.MarkComplete(attempt, manifest):
                self.latest[is_job] = manifest
                yield events.MarkedComplete(attempt, manifest.checkpoint)
            case instructions.MarkCommitted(attempt, checkpoint):
                yield events.MarkedCommitted(attempt, checkpoint)
            case instructions.Send(order=order) if order.HasField("read_up_to"):
                self._target = order.read_up_to.target
            case instructions.Send(order=order) if body := _reply_to(order):
                yield self._report(is_job=is_job, **body)


def _reply_to(order):
    return {
        "recommit": {"recommitted": {"checkpoint": order.recommit.checkpoint}},
        "enumerate_splits": {"enumerated": {}},
        "deploy": {"deployed": {}},
        "barrier": {"saved": {"checkpoint": order.barrier.checkpoint}},
        "commit": {"committed": {"checkpoint": order.commit.checkpoint}},
    }.get(order.WhichOneof("kind"))


IN_STAGE = {
    Stage.CATCHING_UP: lambda: Bench().rounds(100),
    Stage.HALTING: lambda: Bench().rounds(100, 0.5),
    Stage.SWITCHING: lambda: Bench().rounds(100, 0.5, 0.1),
}


@pytest.mark.parametrize(
    ("lengths", "halts"),
    [
        ([0.1], False),  # Its target may have been old when it began.
        ([600, 60, 6], False),
        ([600, 60, 6, 0.6], True),
        ([600, 20, 19], True),  # They have stopped shrinking.
        ([600, 100, 100, 100], False),  # So have these, but are too long a pause.
    ],
)
def test_the_pipeline_halts_once_rounds_are_short_or_stop_shrinking(lengths, halts):
    bench = Bench().rounds(*lengths[:-1])
    assert bench.is_running
    assert bench.rounds(lengths[-1]).is_running is not halts


def test_a_pipeline_that_is_recovering_is_not_held_for_a_long_round():
    bench = Bench().wait(600).tell(events.WorkerLost("w", "it died")).rounds(0)
    assert bench.stage is Stage.CATCHING_UP
    assert bench.wait(1).is_running


@pytest.mark.parametrize(
    "setback",
    [
        lambda bench: bench.report(failure={"message": "It broke."}),
        lambda bench: bench.wait(backfill.LONGEST_HALT_SECONDS),
    ],
)
def test_output_goes_on_if_the_last_round_fails_or_hangs(setback):
    bench = IN_STAGE[Stage.HALTING]()
    assert not bench.is_running
    assert setback(bench).is_running
    assert bench.rounds(1, 0.5, 0.1).switch().state.settings.version == 2


@pytest.mark.parametrize("intent", [Intent.STOP, Intent.STOP_IMMEDIATELY])
@pytest.mark.parametrize("stage", [Stage.CATCHING_UP, Stage.HALTING])
def test_a_backfill_pauses_and_resumes_with_its_pipeline(stage, intent):
    bench = IN_STAGE[stage]()
    assert bench.stage is stage
    saved = bench.latest[True]
    state = bench.tell(Stop(intent)).state
    assert (state.status, state.is_idle, sum(bench.held.values())) == (Status.STOPPED, True, 0)
    assert (bench.latest[True] is saved) is (intent is Intent.STOP_IMMEDIATELY)
    assert bench.wait(1000).tell(Start()).rounds(0.1).is_running
    state = bench.rounds(0.5, 0.1).switch().state
    assert (state.settings.version, state.backfill, bench.is_running) == (2, None, True)


def test_a_switch_that_has_begun_is_neither_paused_nor_cancelled():
    bench = IN_STAGE[Stage.SWITCHING]()
    assert "switching already" in commands.refusal(bench.state, events.CancelBackfill())
    state = bench.tell(Stop()).switch().state
    assert (state.status, state.settings.version, state.backfill) == (Status.STOPPED, 2, None)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_switch_wakes_a_failed_pipeline_unless_it_was_told_to_stop(is_stopped):
    bench = Bench().tell(events.Faulted(BUG)).rounds(1, 1)
    if is_stopped:
        bench.tell(Stop())
    assert bench.switch().is_running is not is_stopped


def test_the_pipeline_gives_up_its_slots_only_while_that_is_of_use():
    bench = Bench(slots=1)
    assert not bench.wait(PATIENCE_SECONDS).is_running
    assert bench.held == {False: 0, True: 1}
    assert bench.rounds(600, 0).switch().is_running

    bench = Bench(slots=1)
    bench.job_fits = False
    assert not bench.wait(PATIENCE_SECONDS).is_running
    assert bench.wait(PATIENCE_SECONDS).is_running
    assert bench.wait(backfill.YIELD_RETRY_SECONDS - 1).is_running
    assert not bench.wait(1).is_running


def test_a_backfill_that_lacks_slots_shrinks_with_its_pipeline():
    bench = Bench(slots=4, parallelism=3)
    assert bench.held == {False: 3, True: 0}
    bench.tell(events.Reconfigure(replace(bench.state.settings, parallelism=2)))
    assert bench.held == {False: 2, True: 2}


def test_a_backfill_fails_if_the_pipeline_turns_out_to_be_rewound():
    bench = IN_STAGE[Stage.CATCHING_UP]().tell(Stop())
    assert "under way" in commands.refusal(bench.state, Start(Branch("a", 0)))
    bench.latest[False].lineage = "of a rewind whose outcome was in doubt"
    state = bench.tell(Start()).rounds(0.1).wait(1).state
    assert (state.settings.version, state.backfill, bench.is_running) == (1, None, True)


@pytest.mark.parametrize("event", [events.WorkerLeaving("w"), BackfillOutcome()])
def test_a_bug_on_a_backfills_event_fails_only_the_backfill(event):
    bench = Bench()
    attempt = bench.state.attempt.attempt
    state = bench.tell(backfill.fault_in(OfBackfill("b", event), BUG)).wait(1).state
    assert (state.backfill, state.attempt.attempt, state.error) == (None, attempt, None)
