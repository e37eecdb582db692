"""Checks on one pipeline's data: who commits, what the sink gets, and which files stay."""

from collections import defaultdict

from simulation.source import positions_in, revision_of
from simulation.trace import require
from tailrace.controller.checkpoints.manifests import manifest_name, read_manifest
from tailrace.controller.protocol.instructions import Send, WriteManifest
from tailrace.dataflow.storage import paths


class DataChecker:
    """Checks that the sink gets each row exactly once, and that kept checkpoints keep files."""

    def __init__(self, store, folder, files, trace):
        """The store and the folder are ones that no fault touches."""
        self.store = store
        self.attempt, self.owner = 0, ""
        self.published_rows = 0
        self.was_rewound = self.was_asked_to_rewind = False
        self.barriers = {}
        """By checkpoint, with the attempt that sent each."""
        self.rewinds = []
        """The checkpoints that a user has asked for, and not been given yet."""
        self._folder, self._files, self._trace = folder, files, trace
        self._manifests, self._needs = {}, {}
        self.latest = None
        self._kept = set()
        self._due_tickets = set()
        self._sunk = {}
        """For each lineage and split, the offset of the row that the sink must get next."""

    @property
    def sunk(self):
        return self._sunk[self.latest.lineage]

    def instructed(self, instruction):
        if isinstance(instruction, WriteManifest):
            self._expect(instruction.manifest)
        elif isinstance(instruction, Send) and instruction.order.HasField("barrier"):
            order = instruction.order
            first = self.barriers.setdefault(order.barrier.checkpoint, order)
            require(first == order, "numbers", f"{order.barrier.checkpoint} is used twice.")

    def database_changed(self):
        stored = self.store.read()
        self.attempt, self.owner = stored.attempt, stored.owner
        self._kept = {checkpoint.number for checkpoint in self.store.checkpoints()}
        if stored.latest is not None:
            self._kept.add(stored.latest.number)
            if (latest := stored.latest).backfill and latest.number not in self._manifests:
                manifests = paths.manifests(self._folder, latest.lineage)  # A switch wrote it.
                self._expect(read_manifest(manifests, latest.number, latest.attempt))
            if (manifest := self._manifests[stored.latest.number]) is not self.latest:
                self._completed(manifest, stored)
        self.check_files()
        return stored

    def has_state(self, number, name):
        states = self._manifests[number].snapshot.states
        return not states or any(each.state_name == name for each in states)

    def check_files(self):
        for number in self._kept:
            if missing := [url for url in self._needs[number] if url not in self._files]:
                require(False, "files", f"The kept checkpoint {number} lacks {missing}.")

    def published(self, ticket, lineage, rows):
        self._trace.note("the sink publishes", ticket, rows)
        require(ticket in self._due_tickets, "commit point", f"No checkpoint holds {ticket}.")
        sunk = self._sunk[lineage]
        for split, offsets in rows.items():
            if offsets:
                message = f"Split {split} is at {sunk[split]} in the sink, which gets {offsets}."
                require(offsets.start == sunk[split], "exactly once", message)
                sunk[split] = offsets.stop
                self.published_rows += len(offsets)

    def check_sink_holds(self, lengths):
        sunk = self.sunk
        is_whole = all(sunk[split] == length for split, length in lengths.items())
        require(is_whole, "exactly once", f"The sink holds {dict(sunk)}, not {lengths}.")

    def check_committed(self, number, sink):
        tickets = [ticket.payload for ticket in self._manifests[number].snapshot.tickets]
        require(sink.published.issuperset(tickets), "exactly once", f"{number} is not committed.")

    def _expect(self, manifest):
        number = manifest.checkpoint
        require(number not in self._manifests, "numbers", f"{number} is used twice.")
        self._manifests[number] = manifest
        self._needs[number] = files_of(manifest, self._folder)

    def _completed(self, manifest, stored):
        number, before = manifest.checkpoint, self.latest
        self._trace.reach("checkpoint", number)
        message = f"Attempt {manifest.attempt} completed {number} after {stored.attempt} began."
        require(manifest.attempt == stored.attempt, "fence", message)
        require(before is None or before.checkpoint < number, "numbers", f"{number} went back.")
        is_stored = revision_of(manifest.plan) <= revision_of(stored.record.settings.plan)
        require(is_stored, "intent", f"A crash now would restore {number} into an older plan.")
        if before is None:
            self._sunk[manifest.lineage] = defaultdict(int)
        elif before.lineage != manifest.lineage:
            self._rewound(manifest)
        if any(ticket.checkpoint < number for ticket in manifest.snapshot.tickets):
            self._trace.reach("tickets of an aborted checkpoint carried on")
        self._due_tickets.update(ticket.payload for ticket in manifest.snapshot.tickets)
        self.latest = manifest

    def _rewound(self, manifest):
        """The sink may get again just the rows after the checkpoint that was asked for."""
        self._trace.reach("rewind")
        self.was_rewound = True
        self.check_sink_holds(_rows_read(self.latest))
        start = _rows_read(manifest)
        asked = [n for n in self.rewinds if _rows_read(self._manifests[n]) == start]
        require(asked, "exactly once", f"Nobody asked to go back to {start}.")
        self.rewinds.remove(asked[0])
        self._sunk[manifest.lineage] = defaultdict(int, start)


def files_of(manifest, folder):
    """The URLs of all that a checkpoint needs."""
    state, manifests = (
        paths.state(folder, manifest.lineage),
        paths.manifests(folder, manifest.lineage),
    )
    return [
        manifests.url_of(manifest_name(manifest.checkpoint, manifest.attempt)),
        *(state.url_of(run.file) for part in manifest.snapshot.states for run in part.runs),
    ]


def _rows_read(manifest):
    return {split: n for split, n in positions_in(manifest.snapshot.sources).items() if n}
