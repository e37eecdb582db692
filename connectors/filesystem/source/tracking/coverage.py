"""Works out which byte ranges of a file its splits cover.

A split that finishes at the end of the file covers its range only that far. Later splits take the
rest, so that every record has one owner, wherever an edit moves it.
"""

import math
from collections.abc import Iterator, Sequence

from tailrace.connectors import Split
from tailrace.connectors.filesystem.listing import UNSETTLED
from tailrace.connectors.filesystem.source.tracking.position import Position


def gaps(splits: Sequence[Split]) -> Iterator[Position]:
    """The start of each range that no split covers, with a stamp at which it was empty, if any."""
    covered: list[tuple[int, float]] = []
    stopped: dict[int, Position] = {}
    for split in splits:
        position = Position.of(split)
        end = math.inf if position.end is None else position.end
        if split.finished and position.is_short:
            end, stopped[position.reached] = position.reached, position
        if position.begin < end:
            covered.append((position.begin, end))
    reached: float = 0
    for begin, end in [*sorted(covered), (math.inf, math.inf)]:
        if reached < begin:
            start = _start_at(int(reached), stopped.get(int(reached)))
            yield start._replace(end=None if begin == math.inf else int(begin))
        reached = max(reached, end)


def _start_at(begin: int, stopped: Position | None) -> Position:
    """The start of a split that goes on where another one has stopped, if one has."""
    if stopped is None:
        return Position(begin, grown=True)
    start = Position(begin, stamp=stopped.stamp if stopped.caught_up else UNSETTLED)
    if not stopped.started or stopped.offset < begin:
        return start._replace(grown=stopped.grown)
    return start._replace(
        start=begin, offset=begin, started=True, skipping=stopped.skipping, grown=True
    )


def continued_by(splits: Sequence[Split], later: Sequence[Position]) -> list[Split]:
    """The finished splits from which these later ones take over."""
    return [split for split in splits if split.finished and _takes_over(later, Position.of(split))]


def reopened(splits: Sequence[Split]) -> list[Position]:
    """Positions from which these splits can be opened again. No two of them overlap."""
    positions = list(map(Position.of, splits))
    return [
        each.closed_at(each.reached) if _takes_over(positions[place + 1 :], each) else each
        for place, each in enumerate(positions)
    ]


def _takes_over(later: Sequence[Position], position: Position) -> bool:
    reached = position.reached
    return position.is_short and any(
        each.begin <= reached and (each.end is None or reached < each.end) for each in later
    )
