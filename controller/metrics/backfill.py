"""The model of a backfill in a pipeline's status."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from tailrace.controller.metrics.progress import Progress
from tailrace.controller.protocol.pipeline import Pipeline, Stage


class BackfillView(BaseModel):
    """A backfill that is under way."""

    version: int = Field(description="The version that it will switch to.")
    stage: Literal["catching_up", "switching", "paused"]
    started_at: datetime | None
    tables: list[str] = Field(description="The sources that it reads.")
    rows_read: int
    rows_to_read: int = Field(
        description="What the running version has read of those. A snapshot may have fewer."
    )
    state_bytes: int
    restarts: int
    waiting_for: str | None
    error: str | None = Field(description="Why it is recovering.")

    @classmethod
    def of(cls, state: Pipeline, pipeline: Progress, own: Progress | None) -> Self | None:
        """Describe a pipeline's backfill, until the sinks have the new version's results."""
        backfill, now, own = state.backfill, state.backfilling, own or Progress(None)
        if backfill is None or (backfill.outcome and now.stage is not Stage.DELIVERING):
            return None
        job, nodes = now.job, backfill.plan.nodes
        tables = [node.source.table.name for node in nodes if node.HasField("source")]

        def rows_read(progress: Progress) -> int:
            read = {name.lower() for name in tables}
            return sum(each.read for each in progress.counts() if each.table.lower() in read)

        is_catching_up = now.stage is Stage.CATCHING_UP
        return cls.model_validate(
            {
                "version": backfill.settings.version,
                "stage": ("paused" if backfill.is_paused else "catching_up")
                if is_catching_up
                else "switching",
                "started_at": backfill.settings.created_at,
                "tables": tables,
                "rows_read": rows_read(own),
                "rows_to_read": max(rows_read(pipeline), rows_read(own)),
                "state_bytes": own.state_bytes(),
                "restarts": job.restarts if job else 0,
                "waiting_for": own.obstacle(job, job.now) if job and not job.is_suspended else None,
                "error": now.trouble or (job.error if job else None),
            }
        )
