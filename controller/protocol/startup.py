"""An attempt, from its fence to the moment that its sources may read.

    resuming:      Settling -> Surveying -> Deploying
    from nothing:  Surveying -> Founding -> Settling -> Deploying

Founding is a checkpoint that fixes new tables' start positions before anything is read. From
nothing, the survey comes first, so that a start that is refused has changed nothing.
"""

import enum
from dataclasses import dataclass, replace

from tailrace.controller.protocol.events import (
    AttemptBegun,
    Event,
    ManifestWritten,
    MarkedCommitted,
    MarkedComplete,
    Numbered,
    Reported,
)
from tailrace.controller.protocol.instructions import (
    Instruction,
    MarkCommitted,
    MarkComplete,
    Send,
    TakeNumber,
    WriteManifest,
)
from tailrace.dataflow.plans import state_names
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot
from tailrace.protos.control_pb2 import Deploy, Job, Order, Settle, Survey, Surveyed


class Phase(enum.Enum):
    SETTLING = "the sinks to commit the restored checkpoint"
    SURVEYING = "the sources to list their splits"
    FOUNDING = "storage to record the start positions"
    DEPLOYING = "the workers to restore their state"
    READY = "nothing"


@dataclass(frozen=True)
class Startup:
    attempt: int
    job: Job
    slots: tuple[Deploy.Slot, ...]
    overwrite: bool
    phase: Phase
    checkpoint: Manifest | None
    """The latest complete checkpoint, or the one being founded."""
    snapshot: Snapshot | None = None
    """What to deploy, once surveyed: what the plan uses of the checkpoint, and the new splits."""
    waiting: frozenset[str] = frozenset()

    @property
    def workers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(slot.worker for slot in self.slots))


Step = tuple[Startup, list[Instruction]]


def begin(begun: AttemptBegun, slots: tuple[Deploy.Slot, ...], *, overwrite: bool) -> Step:
    state = Startup(begun.attempt, begun.job, slots, overwrite, Phase.SETTLING, begun.restored)
    if begun.restored is None:
        return _survey(state)
    return _settle(state, begun.restored, is_committed=begun.restored_is_committed)


def step(state: Startup, event: Event) -> Step:
    attempt, manifest = state.attempt, state.checkpoint
    match state.phase, event:
        case Phase.SETTLING, Reported(report=report) if report.HasField("settled") and manifest:
            return state, [MarkCommitted(attempt, manifest.checkpoint)]
        case Phase.SETTLING, MarkedCommitted(checkpoint=n) if manifest and n == manifest.checkpoint:
            return _survey(state) if state.snapshot is None else _deploy(state, state.snapshot)
        case Phase.SURVEYING, Reported(report=report) if report.HasField("surveyed"):
            return _surveyed(state, report.surveyed)
        case Phase.FOUNDING, Numbered(checkpoint=checkpoint):
            founding = Manifest(
                checkpoint=checkpoint,
                attempt=attempt,
                lineage=state.job.lineage,
                plan=state.job.plan,
                snapshot=state.snapshot,
                replaces_output=state.overwrite and manifest is None,
            )
            return replace(state, checkpoint=founding), [WriteManifest(attempt, founding)]
        case Phase.FOUNDING, ManifestWritten() if manifest:
            return state, [MarkComplete(attempt, manifest)]
        case Phase.FOUNDING, MarkedComplete() if manifest:
            return _settle(state, manifest, is_committed=False)
        case Phase.DEPLOYING, Reported(worker=worker, report=report) if report.HasField("deployed"):
            waiting = state.waiting - {worker}
            return replace(
                state, waiting=waiting, phase=state.phase if waiting else Phase.READY
            ), []
    return state, []


def _settle(state: Startup, manifest: Manifest, *, is_committed: bool) -> Step:
    settle = Settle(job=state.job)
    if not is_committed:
        # The tickets belong to the sinks that made them, whatever the SQL says now.
        settle.job.plan.CopyFrom(manifest.plan)
        settle.tickets.extend(manifest.snapshot.tickets)
        settle.remove_earlier_output = manifest.replaces_output
    order = Order(attempt=state.attempt, settle=settle)
    return replace(state, phase=Phase.SETTLING), [Send(state.workers[0], order)]


def _survey(state: Startup) -> Step:
    survey = Survey(
        job=state.job,
        known=state.checkpoint.snapshot.sources if state.checkpoint else [],
        refuse_earlier_output=state.checkpoint is None and not state.overwrite,
    )
    order = Order(attempt=state.attempt, survey=survey)
    return replace(state, phase=Phase.SURVEYING), [Send(state.workers[0], order)]


def _surveyed(state: Startup, surveyed: Surveyed) -> Step:
    restored = state.checkpoint.snapshot if state.checkpoint else Snapshot()
    wanted = state_names(state.job.plan)
    snapshot = Snapshot(
        sources=[*(s for s in restored.sources if s.state_name in wanted), *surveyed.found],
        states=[part for part in restored.states if part.state_name in wanted],
        counts=restored.counts,
    )
    state = replace(state, snapshot=snapshot)
    known = {source.state_name for source in restored.sources}
    if state.checkpoint and all(found.state_name in known for found in surveyed.found):
        return _deploy(state, snapshot)
    return replace(state, phase=Phase.FOUNDING), [TakeNumber(state.attempt)]


def _deploy(state: Startup, snapshot: Snapshot) -> Step:
    orders: list[Instruction] = []
    for worker in state.workers:
        known = snapshot.sources if worker == state.workers[0] else []
        deploy = Deploy(job=state.job, slots=state.slots, states=snapshot.states, known=known)
        orders.append(Send(worker, Order(attempt=state.attempt, deploy=deploy)))
    return replace(state, phase=Phase.DEPLOYING, waiting=frozenset(state.workers)), orders
