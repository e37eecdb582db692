"""What a connector is told about the pipeline that runs it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.storage.folder import Folder


@dataclass(frozen=True)
class Scope:
    """Identifies the pipeline and attempt that wrote some rows, so destinations can be shared."""

    owner: str
    """Hex digits that stand for this pipeline, for as long as it exists."""
    lineage: str
    """Hex digits that a fresh start or a rewind renews."""
    attempt: int
    """Grows with every start and recovery, across lineages."""


@dataclass(frozen=True)
class Runtime:
    """The running pipeline, as a source or sink sees it in `self.runtime`."""

    pipeline: str
    """The pipeline's name."""
    scope: Scope
    folder_url: str
    keeps_state: bool = True
    """False for a bare SELECT, which is never resumed or deleted: leave nothing upstream for it."""
    is_first_start: bool = True
    """Whether the pipeline has read nothing yet and is not recovering.

    An unreachable server is then more likely misconfigured than down.
    """
    is_scheduled: bool = False
    """Whether later runs will look for more input, so that having none yet is no error."""
    controller: Link | None = None
    """The link to the controller, for workflows' tables. It is not part of the plugin API."""
    backfill: str | None = None
    """Hex digits that name the backfill, for a source that reads its history beside the pipeline.

    It must then leave alone what the pipeline holds upstream, also in `forget`. What it needs there
    for itself, it names with these digits.
    """
    feeds_appends: bool = False
    """In a backfill: whether an append-only sink gets the rows after the ends of the splits."""

    @cached_property
    def folder(self) -> Folder:
        """The table's own folder in checkpoint storage. It lasts until the pipeline is deleted."""
        return Folder(self.folder_url)


@contextlib.contextmanager
def failing_at_first_start(
    is_first_start: bool = True, outage: type[RetryableError] = RetryableError
) -> Iterator[None]:
    """Make an outage fail a pipeline's first start, since the address is probably wrong."""
    try:
        yield
    except outage as error:
        if is_first_start:
            raise TailraceError(str(error)) from None
        raise
