"""The error that the compiler raises for invalid SQL."""

from collections.abc import Iterable

from tailrace.dataflow.text import suggest


class SqlError(Exception):
    """An error at offset `at` of a script. `compile_sql` turns it into a `CompileError`."""

    def __init__(self, message: str, at: int, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.at = at
        self.advice = advice


def unknown_name(kind: str, name: str, at: int, known: Iterable[str]) -> SqlError:
    """The error for a column, table or the like that does not exist. It suggests the nearest."""
    return SqlError(f"There is no {kind} '{name}'.", at, suggest(name, known, f"{kind}s"))
