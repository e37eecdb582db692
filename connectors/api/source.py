"""A source lists its splits, and reads one from a position.

The engine does the rest: watermarks, idleness, rate limits, the `bad_data` policy, checkpoints
and moving splits between workers.
"""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

import pyarrow as pa

from tailrace.connectors.api.lookup import Lookup
from tailrace.connectors.api.pruning import RowFilter, Statistics
from tailrace.connectors.api.reader import Chunk, History, Problems, Reader, Split
from tailrace.connectors.api.runtime import Runtime
from tailrace.connectors.api.table import Options, Table
from tailrace.dataflow.errors import UsageError

OptionsT = TypeVar("OptionsT", bound=Options)


class SourceEventTime:
    """The optional members by which a source says where its event time comes from."""

    event_time_metadata: ClassVar[str | None] = None
    """The metadata key that is the event time of a table with no WATERMARK."""
    is_snapshot: ClassVar[bool] = False
    """Whether it is a bounded copy of a table, whose order says nothing of time. A split's
    watermark then moves only at its end, so none of its rows makes another late."""
    gives_watermarks: ClassVar[bool] = False
    """Whether it says by `Chunk.watermark_us` up to which event time it has read, even while it
    is silent. The table's delay is taken off that. Without this, a versioned table that has long
    been silent is taken to be up to date."""


class SourceScheduling:
    """The optional members that tell the engine where and how often to poll a source."""

    runs_python: ClassVar[bool] = False
    """Whether its splits' readers make a Python call for each record, and so need processes."""
    can_replay: ClassVar[bool] = False
    """Whether records wait upstream while no reader is open, so that a restart loses none."""
    rest_seconds: float = 0
    """Set by the engine before `open`: the longest that it leaves a caught-up split unpolled."""

    @property
    def polls_block(self) -> bool:
        """Whether polls wait for a network, so that more reading threads than cores help."""
        return True

    @property
    def longest_rest_seconds(self) -> float | None:
        """The longest linger: how long a caught-up split may go unpolled with no record lost.

        If it is not known, the engine watches for a buffer that fills. Each task that reads asks
        once, before `open`, so the answer may come from a server.
        """
        return None

    def awakened(self, dormant: Collection[Split]) -> Collection[str]:
        """The ids of those dormant splits that may have more to read now.

        Called on the reading thread, and less often the longer it takes. A split that it does
        not name counts as polled and silent, and so can go idle.
        """
        return [split.id for split in dormant]


class SourceCleanup:
    """The optional members by which a source lets go of what a pipeline no longer needs."""

    wants_acknowledge: ClassVar[bool] = True
    """Whether to call `acknowledge`. Unset it to save listing very many splits at a checkpoint."""

    def acknowledge(self, splits: Sequence[Split]) -> None:
        """Learn that a checkpoint with these positions is complete, so no recovery precedes them.

        Called on the instance that opens these splits, but on another thread, and perhaps after
        their readers have closed. After a crash a call may be missed; the next one covers it.
        """

    def obsolete(self, known: Sequence[Split]) -> Collection[str]:
        """The ids of known splits that need not be remembered, since their input is gone for good.

        Called after each `splits`, on the same instance. They leave `known` and the checkpoints.
        Unless the source `is_being_read`, that `splits` may have given a new split under such an
        id, as for the records after a finished split's end. A replay then reads both as one.
        """
        return ()

    def forget(self) -> None:
        """Release what the pipeline holds upstream: it will never read this table again."""


class SourceHistory:
    """The optional members of a source that can give its records again, for a backfill.

    A backfill calls neither `splits` nor `acknowledge`. It takes the running pipeline's splits,
    opens each at the start of its history, and tells the reader where to stop.
    """

    reports_obsolete_history: ClassVar[bool] = False
    """Whether the history of its other splits covers obsolete ones, or says that they are missing.
    Otherwise a backfill takes each obsolete split for a gap."""

    @property
    def has_history(self) -> bool:
        """Whether it has `history_of`, and its readers have `stop_at`."""
        return False

    def history_of(self, split: Split) -> History:
        """Say from where to read again what the pipeline has read of a split, up to its position.

        It must change nothing upstream, since a dry run asks too. A source of row edits gives the
        position of a new snapshot instead, and its reader stops anywhere at or after the end.
        """
        raise NotImplementedError(f"{type(self).__name__} has no history_of()")


class SourceChanges:
    """The optional members of a source whose records update and delete rows."""

    @property
    def emits_changes(self) -> bool:
        """Whether its batches end in WEIGHT. Changes to one row must come from one split.

        With a primary key, an insertion replaces the key's row, and a retraction needs only the
        key. Without one, a retraction must equal the row that it retracts.
        """
        return False

    @property
    def emits_revisions(self) -> bool:
        """Whether its changes come with `Chunk.revisions`, which may order them across splits."""
        return False

    @property
    def can_truncate(self) -> bool:
        """Whether a revision may be a truncate, which removes every row."""
        return False

    @property
    def moves_values(self) -> bool:
        """Whether a change of key may keep long values of the old key's row. One subtask then
        holds all rows, if the query reads a column that can be long."""
        return False

    @property
    def emits_edits(self) -> bool:
        """Whether it changes rows by `Chunk.edits` instead: from one split, each exactly once."""
        return False

    def position_of_new_copy(self, position: bytes, *, keeps_history: bool) -> bytes:
        """The position from which a source of row edits sends every row again, as a new snapshot.

        It is asked when changed SQL has dropped the engine's copy of the rows. Unless the engine
        `keeps_history`, the new copy stands for all the time before it, as the first one does.
        """
        return position


class SourceLookups:
    """The optional members of a source that can be the table of a lookup join."""

    lookup_only: ClassVar[bool] = False
    """Whether it has no splits, and can only be looked up by all of `self.table.primary_key`."""

    @property
    def supports_lookup(self) -> bool:
        """Whether it has `open_lookup`."""
        return False

    def open_lookup(self, key_columns: Sequence[str], columns: Sequence[str]) -> Lookup:
        """Find rows by `key_columns`, and return their `columns`."""
        raise NotImplementedError(f"{type(self).__name__} has no open_lookup()")


class SourcePlanning:
    """The optional members by which a source and the optimiser save each other work."""

    wanted: RowFilter | None = None
    """Set by the engine before `open`, if it `can_skip`: no query wants any other row.

    A reader may then give no row for records that cannot meet it. It must still count them, by
    `Chunk.row_records`, and move its position past them. The engine tests the rows that it gives.
    """

    @property
    def can_skip(self) -> bool:
        """Whether its readers make use of `wanted`."""
        return False

    def statistics(self) -> Statistics:
        """About how large a bounded table is, if that is quick to tell. The compiler may ask."""
        return Statistics()


class SourceInspection:
    """The optional members that serve previews and `tailrace state`."""

    @property
    def preview_harm(self) -> str | None:
        """What harm a preview would do by reading it, as in 'it would take others' messages'."""
        return None

    @staticmethod
    def describe_position(split: Split) -> object:
        """A split's position as a JSON value, for `tailrace state`. No source is built for it.

        By default it is shown as JSON if it is that, else as text, else in hex.
        """
        try:
            text = split.position.decode()
        except UnicodeDecodeError:
            return split.position.hex()
        with contextlib.suppress(ValueError):
            return json.loads(text, parse_constant=str)
        return text if text.isprintable() else split.position.hex()


class Source(
    SourceEventTime,
    SourceScheduling,
    SourceCleanup,
    SourceHistory,
    SourceChanges,
    SourceLookups,
    SourcePlanning,
    SourceInspection,
    ABC,
    Generic[OptionsT],
):
    """The reading side of a connector. It needs `options_model`, `bounded`, `splits` and `open`.

    Each base is an optional ability, whose defaults leave it off. The compiler and every task that
    reads build their own instance, so the constructor must do no I/O.
    """

    options_model: ClassVar[type[Options]]
    identity_options: ClassVar[Sequence[str]] = ()
    """The options that say which data is read. If one changes, saved positions no longer apply."""
    metadata_types: Mapping[str, pa.DataType] = {}
    """What `METADATA FROM 'key'` may name."""

    is_being_read: bool = False
    """Set by the engine before `splits`: whether readers have moved on from the known positions."""
    needs_order: bool = False
    """Set by the engine before `splits`: whether the order of the records decides the query's ties.
    What the user sees as one sequence should then be one split."""
    runtime: Runtime
    """Set by the engine once the source is built, but not by the compiler."""
    vet: Callable[[Chunk], Problems | None] | None = None
    """Set by the engine before `open`, if bad data fails the pipeline. It gives the records of a
    chunk that would do so, for a source that can still turn them away. One thread may call it."""

    def __init__(self, options: OptionsT, table: Table) -> None:
        """Raise OptionError for options that do not fit each other or the table."""
        self.options = options
        self.table = table

    @property
    @abstractmethod
    def bounded(self) -> bool:
        """Whether the input ends. If it does not, `splits` is asked again while it is read."""

    @abstractmethod
    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        """The splits that are not in `known`, at their start positions.

        `known` is None at a pipeline's very first start. After that it holds every split
        returned so far, with positions as of the checkpoint that this attempt restored.
        Boundaries must not depend on parallelism. Raise if what was read has since changed.
        """

    @abstractmethod
    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        """Read `split` from its position, decoding only these columns and metadata keys."""

    def infer_schema(self) -> pa.Schema:
        """The columns of a table that declares none. Asked once, by the compiler."""
        raise UsageError("this connector cannot infer columns; list them after the table's name")

    def close(self) -> None:
        """Release connections, after this instance's readers and lookups have closed."""
