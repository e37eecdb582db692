"""A backfill's fence and latest checkpoint, which are one column of its pipeline's row."""

from dataclasses import fields, replace
from typing import Any

from tailrace.controller.store.pipelines import FencedError, PipelineStore, SupersededError
from tailrace.controller.store.rows import BackfillFence, Checkpoint, StoredPipeline


class BackfillStore(PipelineStore):
    """Shows a backfill as a pipeline of its own, which keeps only its latest checkpoint."""

    def __init__(self, pipeline: PipelineStore, backfill_id: str) -> None:
        self._pipeline, self._owner, self._backfill_id = pipeline, pipeline.owner, backfill_id

    @property
    def waits_for_resources(self) -> bool:
        return self._pipeline.waits_for_resources

    def read(self) -> StoredPipeline:
        stored = self._pipeline.read()
        fence = self._fence_in(stored)
        return replace(stored, **{f.name: getattr(fence, f.name) for f in fields(fence)[1:]})

    def checkpoints(self) -> list[Checkpoint]:
        return []

    def mark_complete(self, checkpoint: Checkpoint, *, is_committed: bool = False) -> None:
        values = {"latest": checkpoint, "latest_is_committed": is_committed}
        self._change(checkpoint.attempt, checkpoint.number, **values)

    def mark_committed(self, attempt: int, checkpoint: int) -> None:
        self._change(attempt, checkpoint, latest_is_committed=True)

    def compare_and_set(self, expected_attempt: int, *conditions: Any, **values: Any) -> None:
        self._change(expected_attempt, None, **values)

    def _list(self, checkpoint: Checkpoint) -> None:
        pass

    def _change(self, expected_attempt: int, checkpoint: int | None, **values: Any) -> None:
        """Change the fence, unless it has a later attempt, or a later checkpoint than this."""
        stored = self._pipeline.read()
        fence = self._fence_in(stored)
        is_overtaken = checkpoint is not None and fence.latest and fence.latest.number > checkpoint
        if fence.attempt != expected_attempt or is_overtaken:
            raise FencedError
        self._pipeline.swap_backfill_fence(stored.backfill_fence, replace(fence, **values))

    def _fence_in(self, stored: StoredPipeline) -> BackfillFence:
        backfill, fence = stored.record.backfill, stored.backfill_fence
        if stored.owner != self._owner:
            raise SupersededError
        if backfill is None or backfill.id != self._backfill_id:
            raise FencedError
        return fence if fence and fence.id == backfill.id else BackfillFence(backfill.id)
