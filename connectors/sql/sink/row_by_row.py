"""Writes a refused batch row by row, to find the rows that the database will not take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailrace.connectors import Indices
from tailrace.connectors.sql.catalog import Constraints
from tailrace.connectors.sql.database import Change, Database, Refusal, RolledBackError, Vacate

# A refused row may be taken once another has gone in, as a child is after its parent.
_MOST_PASSES = 16
# Each round finds the rows that want a value of a row that the last round left unchanged.
_MOST_SWAP_ROUNDS = 32


@dataclass(frozen=True)
class ChangedRows:
    """Some rows of a batch, and the change to make with them."""

    change: Change
    rows: pa.RecordBatch
    numbers: Indices

    def only(self, numbers: Sequence[int]) -> "ChangedRows":
        return replace(self, numbers=np.array(numbers, np.int64))

    def without(self, refused: Mapping[int, object]) -> "ChangedRows":
        return replace(self, numbers=self.numbers[~np.isin(self.numbers, list(refused))])

    @property
    def batch(self) -> pa.RecordBatch:
        rows = self.rows.select([each.field.name for each in self.change.bindings])
        is_whole = np.array_equal(self.numbers, np.arange(len(rows)))
        return rows if is_whole else rows.take(self.numbers)


class RowByRowWriter:
    """Makes every change that the database takes in some order. Use it inside a transaction."""

    def __init__(self, database: Database, constraints: Constraints) -> None:
        self._database, self._constraints = database, constraints
        self.blocked: set[int] = set()
        """Refused rows that would have been taken, had another row not been refused."""

    def write(self, steps: Sequence[ChangedRows]) -> dict[int, str]:
        """Write what the database takes, and return the refused rows' numbers and reasons."""
        refused: dict[int, Refusal] = {}
        for number in range(_MOST_PASSES):
            count, refused = sum(len(step.numbers) for step in steps), {}
            for step in steps:
                found = self.in_order(step)
                # Passes alternate in direction, which lets most chains of values through.
                if step.change.key and not step.change.deletes and (number or len(found) == count):
                    found = self.swap_values(step, found)
                refused |= found
            if len(refused) in (0, count):
                break
            steps = [step.only(_reversed(step.numbers, refused)) for step in steps]
        return {row: why.reason for row, why in refused.items()}

    def in_order(self, step: ChangedRows) -> dict[int, Refusal]:
        """Try each row once."""
        try:
            found = self._database.loader(step.change).load_each(step.batch)
        except RolledBackError as error:
            raise RolledBackError(int(step.numbers[error.row]), error.reason) from None
        return dict(zip(step.numbers[list(found)].tolist(), found.values(), strict=True))

    def swap_values(self, step: ChangedRows, refused: dict[int, Refusal]) -> dict[int, Refusal]:
        """Write the upserts that swap unique values, and return the rows that are still refused."""
        for vacate in self._database.loader(step.change).ways_to_vacate(self._constraints):
            waiting = step.only(sorted(row for row, why in refused.items() if why.is_duplicate))
            refused = self._swap_by(vacate, waiting, refused)
        return refused

    def _swap_by(
        self, vacate: Vacate, waiting: ChangedRows, refused: dict[int, Refusal]
    ) -> dict[int, Refusal]:
        """Swap values in one way. No row may keep a spare value, so a failed round is undone."""
        failed: dict[int, Refusal] = {}

        def swap() -> bool:
            vacate(waiting.batch)
            failed.update(self.in_order(waiting))
            return not failed

        for number in range(_MOST_SWAP_ROUNDS):
            if not len(waiting.numbers):
                break
            failed.clear()
            if self._database.attempt(swap):
                done = set(waiting.numbers.tolist())
                return {row: why for row, why in refused.items() if row not in done}
            if not failed:
                break
            self.blocked.update(failed if number else ())
            waiting, refused = waiting.without(failed), refused | failed
        return refused


def _reversed(numbers: Indices, kept: Mapping[int, object]) -> list[int]:
    return list(numbers[np.isin(numbers, list(kept))][::-1].tolist())
