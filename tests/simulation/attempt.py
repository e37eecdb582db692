"""One attempt on one worker. It copies rows to the sink, and counts each split's in keyed state."""

from functools import partial

from simulation.clock import Lane
from simulation.source import POSITIONS, positions_in, weight_of
from simulation.state import KeyedState
from simulation.trace import require
from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.storage import paths
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos import control_pb2 as control
from tailrace.protos.checkpoint_pb2 import Snapshot, Ticket


class Attempt:
    """A simulated attempt on one worker."""

    def __init__(self, worker, pipeline, key, number):
        self.pipeline, self.key, self.number = pipeline, key, number
        self.is_cancelled = False
        self.subtasks = {}
        """The splits of each of this worker's."""
        self.memory_bytes = 0
        self.unconfirmed = []
        self._worker, self._link, self._faults = worker, worker.link, worker.world.faults
        self._uploads, self._commits = Lane(worker), Lane(worker)
        self._positions, self._prepared_up_to = {}, {}
        self._is_reading = False
        self._rows_read = 0
        self._promised_us, self._has_ended = BEGINNING, False
        self._read_now, self._caught_up_with = None, {}

    def obey(self, order):
        match order.WhichOneof("kind"):
            case "recommit":
                Lane(self._worker).submit(self._guard(self.recommit(order.recommit)))
            case "enumerate_splits":
                found = self._discover(positions_in(order.enumerate_splits.known))
                self.report(enumerated=control.SplitsEnumerated(found=[found]))
            case "deploy":
                self._uploads.submit(self._guard(self._deploy(order.deploy)))
            case "add_splits":
                self._add_splits(order.add_splits)
            case "begin":
                self._begin()
            case "table_progress":
                self._has_ended = order.table_progress.watermark_us == END
                if not self._has_ended:
                    self._promised_us = order.table_progress.watermark_us
            case "read_now":
                self._read_now = order.read_now.number
                self._report_progress()
            case "barrier":
                self._barrier(order.barrier)
            case "commit":
                self._commits.submit(self._guard(self._commit(order.commit.checkpoint)))
            case "cancel":
                self.is_cancelled = True

    def report(self, *, may_repeat=True, **body):
        if not self.is_cancelled:
            link, report = self._link, control.Report(attempt=self.number, **body)
            deliver = partial(link.controller.worker_reported, link, self.key, report)
            link.send(link.controller, deliver, may_repeat=may_repeat)

    def recommit(self, order):
        yield from self.commit_tickets(order.tickets)
        yield self._faults.latency()
        self._faults.unreliably("discard", partial(self.pipeline.sink.discard_staged, self.number))
        if order.tickets:
            self._worker.world.trace.reach("recovery commits tickets")
        self.report(recommitted=control.Recommitted(checkpoint=order.checkpoint))

    def commit_tickets(self, tickets):
        """A cancelled attempt goes on with this, as a worker that wakes late does."""
        for ticket in sorted(tickets, key=lambda ticket: ticket.checkpoint):
            yield self._faults.latency("stalling commit")
            if self.number < self.pipeline.data.attempt:
                self._worker.world.trace.reach("commit by a fenced attempt", ticket.payload)
            self._faults.unreliably("commit", partial(self.pipeline.sink.commit, ticket.payload))

    def tickets_up_to(self, checkpoint):
        return [ticket for ticket in self.unconfirmed if ticket.checkpoint <= checkpoint]

    def _guard(self, steps):
        try:
            yield from steps
        except TailraceError as error:
            self.report(failure=failure_of(error))

    def _deploy(self, deploy):
        self._order = deploy
        name, slots = self._worker.name, deploy.slots
        self.subtasks = {n: [] for n, slot in enumerate(slots) if slot.worker == name}
        self.memory_bytes = self.pipeline.memory_bytes // len(slots) * len(self.subtasks)
        yield self._faults.latency()
        folder = paths.state(self._folder(), deploy.job.lineage)
        self._state = KeyedState(folder, deploy.states, weight_of(deploy.job.plan))
        self.report(deployed=control.Deployed())

    def _folder(self):
        return self.pipeline.folder(self._faults.unreliably)

    def _add_splits(self, hand):
        for split in hand.splits:
            self.subtasks[hand.subtask].append(split.id)
            position = 0 if split.starts_over else int(split.position)
            self._positions[split.id] = self._prepared_up_to[split.id] = position
            count = self._state.adopt(split.id) / self._state.weight
            require(count == position, "state", f"Split {split.id} is at {position}, not {count}.")
        if self._is_reading:
            self._catch_up_soon()

    def _begin(self):
        self._is_reading, source = True, self.pipeline.source
        self._catch_up_soon()
        if not source.is_bounded and self.number % 2:  # Every other attempt lets rows gather.
            self._read_now = 0
            self._report_progress()
        if source.is_bounded:
            self._worker.at(source.complete_at, self._reach_the_end)
        elif self._order.slots[0].worker == self._worker.name:
            known = positions_in(self._order.known)
            for time in {time for split, time in source.appears_at.items() if split not in known}:
                self._worker.at(time, lambda: self.report(splits_found=self._discover(known)))

    def _discover(self, known):
        return self.pipeline.source.discover(known, self._worker.clock.now)

    def _catch_up_soon(self):
        if self._worker.world.schedules and not self.pipeline.source.is_bounded:
            seconds = self._worker.world.random.choice([0, 0.3, 1]) + self._faults.latency()
            self._worker.after(seconds, self._reach_the_end)

    def _reach_the_end(self):
        if self._is_reading:
            self.read_source()
            self._report_progress(has_caught_up=True)

    def _report_progress(self, *, has_caught_up=False):
        for subtask, splits in self.subtasks.items():
            if has_caught_up:
                self._caught_up_with[subtask] = len(splits)
            self.report(progress={"sources": [self._progress_of(subtask)]})

    def _progress_of(self, subtask):
        times = [self._positions[split] for split in self.subtasks[subtask]]
        has_caught_up = self._caught_up_with.get(subtask) == len(times)
        is_finished = has_caught_up and self.pipeline.source.is_bounded
        lowest_us = None if is_finished else min(times, default=None)
        return control.SourceProgress(
            state_name=POSITIONS,
            subtask=subtask,
            split_count=len(times),
            has_caught_up=has_caught_up,
            read_now=self._read_now,
            lowest_unfinished_us=lowest_us,
            lowest_active_us=lowest_us,
            highest_us=max(times, default=BEGINNING),
        )

    def read_source(self):
        for split in self._positions:
            self._read(split, self.pipeline.source.length(split, self._worker.clock.now))

    def _read(self, split, end):
        count, self._positions[split] = end - self._positions[split], end
        self._state.counts[split] += count * self._state.weight
        self._rows_read += count

    def _barrier(self, barrier):
        if self._is_reading:
            self.read_source()
        self._is_reading &= not barrier.halt
        writer = f"{barrier.checkpoint:012d}-{self.number}-{self._worker.name}"
        self._stage(barrier.checkpoint, writer)
        snapshot = Snapshot()
        snapshot.counts.add(table=POSITIONS, read=self._rows_read)
        part = snapshot.sources.add(state_name=POSITIONS, watermark_us=self._promised_us)
        part.has_ended = self._has_ended or barrier.close_windows
        for split, position in self._positions.items():
            part.splits.add(id=split, position=b"%d" % position, watermark_us=position)
        counts = dict(self._state.counts)
        self._uploads.submit(self._save(barrier.checkpoint, snapshot, writer, counts))

    def _stage(self, checkpoint, writer):
        rows = {s: range(self._prepared_up_to[s], end) for s, end in self._positions.items()}
        self._prepared_up_to = dict(self._positions)
        if any(rows.values()):
            ticket = Ticket(checkpoint=checkpoint, payload=writer.encode())
            self.pipeline.sink.stage(ticket.payload, self.number, self._order.job.lineage, rows)
            self.unconfirmed.append(ticket)

    def _save(self, checkpoint, snapshot, file, counts):
        yield self._faults.latency()
        try:
            self._faults.maybe_fail("failed upload", file)
            snapshot.states.append(self._state.upload(file, counts))
        except RetryableError as error:
            self.report(save_failed=control.SaveFailed(checkpoint=checkpoint, message=str(error)))
        else:
            snapshot.tickets.extend(self.tickets_up_to(checkpoint))
            self.report(saved=control.Saved(checkpoint=checkpoint, snapshot=snapshot))

    def _commit(self, checkpoint):
        yield from self.commit_tickets(self.tickets_up_to(checkpoint))
        self.unconfirmed = [t for t in self.unconfirmed if t.checkpoint > checkpoint]
        self.report(committed=control.Committed(checkpoint=checkpoint))
