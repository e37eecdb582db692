"""Totals of 8, 64, 512... slides, so that a window of many panes is added up from few rows."""

from dataclasses import dataclass
from typing import NamedTuple

from tailrace.dataflow import times
from tailrace.dataflow.kernels.buffers import as_microseconds, column_of
from tailrace.worker.operators.window.assign import TIMESTAMP
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable

FANOUT = 8


class Piece(NamedTuple):
    """The rows of a table from one time to before another."""

    table: StateTable
    start_us: int
    end_us: int


@dataclass
class _Level:
    table: StateTable
    length_us: int
    filled_until_us: int = times.BEGINNING


class Rollups:
    """Tables like that of the panes, each with panes FANOUT times as long as the one before.

    Nothing is subtracted, so they serve MIN and MAX too. They are in no checkpoint.
    """

    def __init__(
        self, store: StateStore, panes: StateTable, shortest_us: int, pass_rows: int
    ) -> None:
        self._store, self._panes, self._shortest_us = store, panes, shortest_us
        self._pass_rows = pass_rows
        self._levels: list[_Level] = []

    def cover(self, whole: Piece, start_us: int, end_us: int) -> list[Piece]:
        """Cut a piece of the panes into pieces in order of time, with totals between two times.

        The panes between those are final, and neither time is ever less than in an earlier call.
        """
        before, after, finer, depth = list[Piece](), list[Piece](), whole, 0
        while True:
            level = self._level(depth)
            length_us = level.length_us
            piece = Piece(
                level.table, start_us + -start_us % length_us, end_us - end_us % length_us
            )
            if piece.start_us >= piece.end_us:
                return [*before, finer, *reversed(after)]
            self._fill(level, finer.table, piece)
            before.append(finer._replace(end_us=piece.start_us))
            after.append(finer._replace(start_us=piece.end_us))
            finer, depth = piece, depth + 1

    def expire_before(self, time_us: int) -> None:
        for level in self._levels:
            level.table.expire_before(time_us)

    def _level(self, depth: int) -> _Level:
        if depth == len(self._levels):
            table = self._store.derived_table(self._panes.layout)
            self._levels.append(_Level(table, self._shortest_us * FANOUT**depth))
        return self._levels[depth]

    def _fill(self, level: _Level, finer: StateTable, piece: Piece) -> None:
        start_us, place = max(piece.start_us, level.filled_until_us), finer.layout.key_count
        if start_us >= piece.end_us:
            return
        for hashes in finer.partition(start_us, piece.end_us, self._pass_rows):
            rows = finer.scan(start_us, piece.end_us, hashes)
            starts_us = as_microseconds(rows.column(place)) // level.length_us * level.length_us
            field = rows.schema.field(place)
            level.table.insert(rows.set_column(place, field, column_of(starts_us, TIMESTAMP)))
            level.table.freeze()  # Adds the rows up now, so that they do not gather in its buffer.
        level.filled_until_us = piece.end_us
