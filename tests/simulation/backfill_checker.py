"""Checks on one pipeline's backfills: how far they read, how they switch, and what they leave."""

from simulation.data_checker import files_of
from simulation.lifecycle_checker import BAD_DATA
from simulation.metadata import directly
from simulation.source import positions_in
from simulation.trace import require
from tailrace.controller.checkpoints.manifests import read_manifest
from tailrace.controller.protocol import events
from tailrace.controller.protocol.instructions import ForBackfill, Log, Send, Switch
from tailrace.controller.protocol.records import Intent, Outcome
from tailrace.dataflow.storage import paths
from tailrace.dataflow.times import BEGINNING, END


class BackfillChecker:
    """Checks that a backfill follows its pipeline, and changes it only by a whole switch."""

    def __init__(self, world, pipeline):
        self.doomed = set()
        """The ids of the backfills whose query fails on a row."""
        self.is_paused = False
        self._world, self._trace, self._pipeline = world, world.trace, pipeline
        self._folder = pipeline.folder(directly)
        self._furthest, self._closed_us, self._has_ended = {}, BEGINNING, False
        """What the pipeline's complete checkpoints have reached."""
        self._latest = self._stored = None
        self._switches, self._unreleased = set(), set()
        self._own, self._own_files = None, []
        """The backfill's latest checkpoint, and the URLs of its files."""

    def reads(self, positions):
        is_within = all(n <= self._furthest.get(split, 0) for split, n in positions.items())
        require(is_within, "target", f"A backfill is at {positions}, past {self._furthest}.")

    def closes(self, watermark_us):
        is_within = self._has_ended if watermark_us == END else watermark_us <= self._closed_us
        require(is_within, "target", f"A backfill's time is {watermark_us}, not {self._closed_us}.")

    def released(self, backfill_id):
        backfill = self._stored.backfill
        is_active = backfill and backfill.id == backfill_id and backfill.outcome is None
        require(not is_active, "released", f"A crash now would resume {backfill_id}, released.")
        self._unreleased.discard(backfill_id)
        self._trace.reach("backfill released", backfill_id)

    def loaded(self, state):
        self.is_paused = bool(state.backfill and state.backfill.is_paused)
        if backfill := state.active_backfill:
            has_switched = backfill.id in self._switches
            self._trace.reach("switch taken over" if has_switched else "backfill taken over")

    def stepped(self, driver, before, event, instructions):
        state, intent = driver.state, self._pipeline.lifecycle.intent
        if isinstance(event, events.Stop):
            self.is_paused = True
        elif intent is Intent.RUN or isinstance(event, events.BeginBackfill):
            self.is_paused = False
        if not before.active_backfill:
            return
        was, now = before.backfilling, state.backfilling
        if isinstance(event, events.Stop | events.CancelBackfill):
            self._trace.reach(f"{type(event).__name__} in {was.stage.name}".lower())
        if now.yields != was.yields and state.active_backfill and not self.is_paused:
            self._trace.reach("old version yields" if now.yields else "yielding is no use")
        if isinstance(was.asked, Switch) and event == events.OfBackfill(
            before.backfill.id, events.BackfillOutcome()
        ):
            self._trace.reach("switch finds a later checkpoint")
        if was.job and now.job and now.job.restarts > was.job.restarts:
            self._trace.reach("backfill recovers")
            require(not self._world.faults.is_gentle, "needless failure", now.job.error)
        if not state.active_backfill:
            self._ended(before, state, instructions)
        for each in instructions:
            self._check_instruction(state, each)

    def database_changed(self, stored):
        before, self._stored = self._stored, stored.record
        if (latest := self._pipeline.data.latest) is not self._latest:
            self._completed(latest, stored)
        if before and (backfill := before.backfill) and backfill.outcome is None:
            is_new = stored.record.settings.origin == backfill.id
            has_switched = backfill.id in self._switches
            now = stored.record.backfill
            is_over = now is None or now.id != backfill.id or now.outcome
            message = f"The version is {stored.record.settings.version} after {backfill.id}."
            require(is_new == bool(has_switched and is_over), "switch", message)
            self._unreleased.add(backfill.id)
        backfill, fence = stored.record.backfill, stored.backfill_fence
        if not (backfill and backfill.outcome is None and fence and fence.id == backfill.id):
            self._own, self._own_files = None, []
        elif (own := fence.latest) and own != self._own:
            folder = paths.backfill(self._folder, backfill.id)
            manifest = read_manifest(paths.manifests(folder, own.lineage), own.number, own.attempt)
            self._own, self._own_files = own, files_of(manifest, folder)
        self.check_files()

    def check_files(self):
        missing = [url for url in self._own_files if url not in self._pipeline.files]
        require(not missing, "files", f"The backfill's latest checkpoint lacks {missing}.")

    def check_all_released(self):
        require(not self._unreleased, "released", f"{self._unreleased} were never released.")

    def _completed(self, manifest, stored):
        before, self._latest = self._latest, manifest
        positions = positions_in(manifest.snapshot.sources)
        for split, position in positions.items():
            self._furthest[split] = max(self._furthest.get(split, 0), position)
        if backfill_id := stored.latest.backfill:
            self._switches.add(backfill_id)
            earlier = positions_in(before.snapshot.sources)
            require(positions == earlier, "switch", f"It went from {earlier} to {positions}.")
            require(_closed_us(manifest) >= _closed_us(before), "switch", "Windows are open again.")
            self._trace.reach("switch's checkpoint", manifest.checkpoint)
            if not stored.latest_is_committed:
                self._trace.reach("switch with a pending commit")
        elif (backfill := stored.record.backfill) and backfill.outcome is None:
            require(backfill.id not in self._switches, "switch", "The old version ran on after it.")
        self._has_ended |= any(part.has_ended for part in manifest.snapshot.sources)
        self._closed_us = max(self._closed_us, _promised_us(manifest))

    def _ended(self, before, state, instructions):
        outcome = state.backfill.outcome
        self._trace.reach(f"backfill {outcome}")
        if outcome is Outcome.SWITCHED:
            require(before.backfill.id in self._switches, "switch", "It has no checkpoint.")
            return
        is_alike = state.settings.differences(before.settings) in ([], ["parallelism"])
        is_untouched = before.backfill.runs_alone or state.terminal_status is before.terminal_status
        is_free = is_alike and is_untouched and not state.is_held
        require(is_free, "old version", f"A backfill that {outcome} has changed the pipeline.")
        if outcome is Outcome.FAILED:
            news = next(
                e.message for e in instructions if isinstance(e, Log) and e.level == "error"
            )
            job = before.backfilling.job
            is_rewound = "rewound" in news and self._pipeline.data.was_asked_to_rewind
            has_cause = BAD_DATA in news or is_rewound or (job and job.restarts)
            require(has_cause, "needless failure", news)
            if is_rewound:
                self._trace.reach("backfill meets a rewind")

    def _check_instruction(self, state, instruction):
        if isinstance(instruction, ForBackfill) and isinstance(instruction.instruction, Send):
            starts = instruction.instruction.order.HasField("begin")
            require(not (starts and self.is_paused), "stopped", "Its backfill runs, unwanted.")
        elif isinstance(instruction, Send) and instruction.order.HasField("begin"):
            is_free = not state.active_backfill or state.backfill.id not in self._switches
            require(is_free, "switch", "The old version runs after the switch's checkpoint.")


def _promised_us(manifest):
    parts = manifest.snapshot.sources
    return max((p.watermark_us for p in parts if p.HasField("watermark_us")), default=BEGINNING)


def _closed_us(manifest):
    has_ended = any(part.has_ended for part in manifest.snapshot.sources)
    return END if has_ended else _promised_us(manifest)
