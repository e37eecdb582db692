"""The start-up of an attempt, from its fence to the moment when its sources may read.

    resuming:      Recommitting -> Enumerating -> Deploying
    rewinding:     Recommitting -> Enumerating -> Initial checkpoint -> Recommitting -> Deploying
    from nothing:  Enumerating -> Initial checkpoint -> Recommitting -> Deploying

An initial checkpoint starts a lineage, or fixes a new table's start positions, before anything is
read. From nothing, split enumeration comes first, so a start that is refused changes nothing.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tailrace.controller.edits.migration import migrate_state, note_earlier_plan
from tailrace.controller.protocol import events
from tailrace.controller.protocol.instructions import (
    Instruction,
    MarkCommitted,
    MarkComplete,
    Send,
    TakeNumber,
    WriteManifest,
)
from tailrace.controller.protocol.records import Settings
from tailrace.controller.protocol.tables import with_inherited_watermarks
from tailrace.dataflow.plan.counts import total_counts
from tailrace.dataflow.plan.placement import readers_of
from tailrace.dataflow.plan.queries import plan_of_state, state_names
from tailrace.protos import control_pb2 as pb
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot, SourceSnapshot, TableCounts
from tailrace.protos.plan_pb2 import Plan


class Phase(enum.Enum):
    """A phase of start-up. The value says what it waits for."""

    RECOMMITTING = "the sinks to commit the restored checkpoint"
    ENUMERATING = "the sources to list their splits"
    INITIAL_CHECKPOINT = "storage to record the start positions"
    DEPLOYING = "the workers to restore their state"
    READY = "nothing"


@dataclass(frozen=True)
class Startup:
    """The state of an attempt that is starting."""

    attempt: int
    job: pb.Job
    slots: tuple[pb.Deploy.Slot, ...]
    settings: Settings
    restored: Manifest | None
    phase: Phase = Phase.ENUMERATING
    checkpoint: Manifest | None = None
    """The latest complete checkpoint, or the initial one that is being written."""
    snapshot: Snapshot | None = None
    """The state of `restored`, the splits that the plan uses of it, and newly enumerated ones."""
    traits: pb.ConnectorTraits = field(default_factory=pb.ConnectorTraits)
    readers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Once deployed: by a source's state name, the worker of each task that reads it."""
    waiting: frozenset[str] = frozenset()

    @property
    def workers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(slot.worker for slot in self.slots))

    def is_for(self, settings: Settings) -> bool:
        """Whether it fits these settings. One begun only to recommit for a stop does not."""
        mine = (len(self.slots), self.settings.memory_bytes, self.settings.branch)
        return mine == (settings.parallelism, settings.memory_bytes, settings.branch)


Step = tuple[Startup, list[Instruction]]


def begin(
    begun: events.AttemptBegun, slots: tuple[pb.Deploy.Slot, ...], settings: Settings
) -> Step:
    """Begin with a recommit, or with split enumeration if there is no checkpoint."""
    state = Startup(begun.attempt, begun.job, slots, settings, begun.restored)
    if begun.latest is None:
        return _enumerate(state, begun.abandoned)
    return order_recommit(state, begun.latest)


def step(state: Startup, event: events.Event) -> Step:
    """Advance the start-up by one event."""
    attempt, manifest, url = state.attempt, state.checkpoint, state.settings.checkpoint_url
    number = manifest.checkpoint if manifest else None
    match state.phase, event:
        case Phase.RECOMMITTING, events.Reported(report=report) if manifest and _confirms(
            report, manifest
        ):
            return state, [MarkCommitted(attempt, manifest.checkpoint)]
        case Phase.RECOMMITTING, events.MarkedCommitted(checkpoint=marked) if marked == number:
            return _enumerate(state) if state.snapshot is None else _deploy(state, state.snapshot)
        case Phase.ENUMERATING, events.Reported(report=report) if report.HasField("enumerated"):
            return _enumerated(state, report.enumerated)
        case Phase.INITIAL_CHECKPOINT, events.Numbered(checkpoint=taken) if manifest is None:
            initial = Manifest(
                checkpoint=taken,
                attempt=attempt,
                lineage=state.job.lineage,
                plan=state.job.plan,
                snapshot=state.snapshot,
                replaces_output=state.restored is None and state.settings.overwrite,
                replaces_rejects=state.restored is None,
            )
            if state.restored:
                note_earlier_plan(initial, state.restored)
            return replace(state, checkpoint=initial), [WriteManifest(attempt, initial, url)]
        case Phase.INITIAL_CHECKPOINT, events.ManifestWritten() if manifest:
            return state, [MarkComplete(attempt, manifest, url)]
        case Phase.INITIAL_CHECKPOINT, events.MarkedComplete() if manifest:
            return order_recommit(state, events.Latest(state.job, manifest, is_committed=False))
        case Phase.DEPLOYING, events.Reported(worker=worker, report=report) if report.HasField(
            "deployed"
        ):
            waiting = state.waiting - {worker}
            phase = Phase.DEPLOYING if waiting else Phase.READY
            return replace(state, waiting=waiting, phase=phase), []
    return state, []


def _confirms(report: pb.Report, manifest: Manifest) -> bool:
    return report.HasField("recommitted") and report.recommitted.checkpoint == manifest.checkpoint


def order_recommit(state: Startup, latest: events.Latest) -> Step:
    """Have one worker commit the tickets of the latest checkpoint that may be uncommitted."""
    manifest = latest.manifest
    recommit = pb.Recommit(job=state.job, checkpoint=manifest.checkpoint)
    recommit.tickets.extend(
        ticket for ticket in manifest.snapshot.tickets if ticket.deferred or not latest.is_committed
    )
    if recommit.tickets or not latest.is_committed:
        # Tickets keep the tables that made them. The current plan only supplies corrected options.
        recommit.job.CopyFrom(latest.job)
        if latest.job.plan != state.job.plan:
            recommit.current.CopyFrom(state.job.plan)
    if not latest.is_committed:
        recommit.remove_earlier_output = manifest.replaces_output
        recommit.remove_earlier_rejects = manifest.replaces_rejects
    state = replace(state, phase=Phase.RECOMMITTING, checkpoint=manifest)
    return state, [Send(state.workers[0], pb.Order(attempt=state.attempt, recommit=recommit))]


def _enumerate(state: Startup, abandoned: Manifest | None = None) -> Step:
    enumerate_splits = pb.EnumerateSplits(
        job=state.job,
        known=state.restored.snapshot.sources if state.restored else [],
        refuse_earlier_output=state.restored is None and not state.settings.overwrite,
        check_removal=state.restored is None and state.settings.overwrite,
    )
    wanted = state_names(state.job.plan)
    earlier = state.checkpoint or abandoned
    for node in earlier.plan.nodes if earlier else ():
        if node.HasField("source") and node.source.state_name not in wanted:
            enumerate_splits.dropped.append(node.source.table)
    order = pb.Order(attempt=state.attempt, enumerate_splits=enumerate_splits)
    return replace(state, phase=Phase.ENUMERATING), [Send(state.workers[0], order)]


def _enumerated(state: Startup, enumerated: pb.SplitsEnumerated) -> Step:
    restored = state.restored.snapshot if state.restored else Snapshot()
    wanted = state_names(state.job.plan)
    dropped = {each.state_name: set(each.ids) for each in enumerated.obsolete}
    obsolete = {
        each.state_name: set(each.ids) for each in enumerated.obsolete if not each.is_reported
    }
    kept = (_without(s, dropped.get(s.state_name)) for s in restored.sources)
    new = (with_inherited_watermarks(each, restored.sources) for each in enumerated.found)
    # A source that gives a split again has replaced its earlier ones, and keeps their history.
    found_ids = {each.state_name: {s.id for s in each.splits} for each in enumerated.found}
    gone = {name: ids for name, ids in obsolete.items() if ids.isdisjoint(found_ids.get(name, ()))}
    snapshot = Snapshot(
        sources=[*(s for s in kept if s.state_name in wanted), *new],
        states=restored.states,
        counts=total_counts([*restored.counts, *_forgotten(state.job.plan, gone)]),
    )
    state = replace(state, snapshot=snapshot, traits=enumerated.traits)
    known = {source.state_name for source in restored.sources}
    is_same_lineage = state.checkpoint and state.checkpoint.lineage == state.job.lineage
    if is_same_lineage and all(found.state_name in known for found in enumerated.found):
        return _deploy(state, snapshot)
    state = replace(state, phase=Phase.INITIAL_CHECKPOINT, checkpoint=None)
    return state, [TakeNumber(state.attempt)]


def _forgotten(plan: Plan, obsolete: Mapping[str, set[str]]) -> list[TableCounts]:
    sources = (node.source for node in plan.nodes if obsolete.get(node.source.state_name))
    return [
        TableCounts(table=each.table.name, forgotten_splits=len(obsolete[each.state_name]))
        for each in sources
    ]


def _without(part: SourceSnapshot, ids: set[str] | None) -> SourceSnapshot:
    if not ids:
        return part
    rest = SourceSnapshot()
    rest.CopyFrom(part)
    del rest.splits[:]
    rest.splits.extend(split for split in part.splits if split.id not in ids)
    return rest


def _deploy(state: Startup, snapshot: Snapshot) -> Step:
    orders: list[Instruction] = []
    job, deployed, states = pb.Job(), pb.Job(), list(snapshot.states)
    job.CopyFrom(state.job)
    deployed.CopyFrom(state.job)
    may_be_edited = not job.HasField("backfill")
    if state.restored and may_be_edited and plan_of_state(state.restored) != job.plan:
        migration = migrate_state(state.restored, job.plan)
        job.plan.CopyFrom(migration.lasting)
        deployed.plan.CopyFrom(migration.deployed)
        states = migration.states
    for worker in state.workers:
        known = snapshot.sources if worker == state.workers[0] else []
        deploy = pb.Deploy(job=deployed, slots=state.slots, states=states, known=known)
        deploy.memory_bytes = state.settings.memory_bytes
        deploy.traits.CopyFrom(state.traits)
        orders.append(Send(worker, pb.Order(attempt=state.attempt, deploy=deploy)))
    state = replace(state, job=job, readers=readers_of(deployed.plan, state.slots, state.traits))
    return replace(state, phase=Phase.DEPLOYING, waiting=frozenset(state.workers)), orders
