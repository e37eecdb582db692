"""The keys by which schedulers and workers know a pipeline, or its backfill as another pipeline."""

from tailrace.controller.protocol.events import Event, OfBackfill

_SEPARATOR = "-backfill-"


def backfill_key(pipeline_id: str, backfill_id: str) -> str:
    """The key of a backfill. A pipeline's own key is its id."""
    return f"{pipeline_id}{_SEPARATOR}{backfill_id}"


def pipeline_of(key: str) -> str:
    """The id of the pipeline that a key belongs to."""
    return key.partition(_SEPARATOR)[0]


def for_pipeline(key: str, event: Event) -> Event:
    """An event about this key, as its pipeline takes it."""
    backfill_id = key.partition(_SEPARATOR)[2]
    return OfBackfill(backfill_id, event) if backfill_id else event
