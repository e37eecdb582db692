"""Binds a script's SET statements, and the TTLs that its options and hints give to tables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal

from sqlglot import exp

from tailrace.compiler import limits
from tailrace.compiler.bind.expressions.scope import Scope
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.expiry import Hinted, TableTtl
from tailrace.compiler.relations.stateless import pass_through
from tailrace.compiler.syntax.ast import CreateTable, Option, Setting, Statement
from tailrace.compiler.syntax.hints import TTL_HINT
from tailrace.dataflow.text import suggest
from tailrace.dataflow.units import microseconds, parse_duration

_LONGEST_TTL = timedelta(days=limits.WINDOW_DAYS)


@dataclass(frozen=True)
class Settings:
    """The values of a script's SET statements."""

    on_error: Literal["fail", "reject"] = "fail"
    state_ttl: timedelta | None = None
    optimiser: bool = True

    @property
    def state_ttl_us(self) -> int:
        return _as_microseconds(self.state_ttl)


def _on_error(text: str) -> str:
    if text.lower() not in ("fail", "reject"):
        raise ValueError("write 'fail' or 'reject'")
    return text.lower()


def _is_on(text: str) -> bool:
    if text.lower() not in ("on", "off"):
        raise ValueError("write 'on' or 'off'")
    return text.lower() == "on"


def _state_ttl(text: str) -> timedelta | None:
    if text.strip().lower() == "never":
        return None
    if not (duration := parse_duration(text)):
        raise ValueError("it must be longer than zero; write 'never' to keep state for ever")
    return duration


def _flinks_ttl(text: str) -> timedelta | None:
    """As in Flink, zero is never."""
    return None if text.strip().lower() in ("never", "0") else parse_duration(text) or None


def _as_microseconds(ttl: timedelta | None) -> int:
    return microseconds(min(ttl, _LONGEST_TTL)) if ttl else 0


_READERS: dict[str, Callable[[str], Any]] = {
    "on_error": _on_error,
    "optimiser": _is_on,
    "state_ttl": _state_ttl,
    "table.exec.state.ttl": _flinks_ttl,
}
_SYNONYMS = {"table.exec.state.ttl": "state_ttl"}
_INSTEAD_OF_FLINKS = {
    "table.exec.source.idle-timeout": "Give each table the option idle_timeout.",
    "table.local-time-zone": "The time zone is UTC. Convert with AT TIME ZONE.",
    "parallelism.default": "Pass --parallelism.",
    "execution.checkpointing.interval": "Pass --checkpoint-interval.",
    "pipeline.name": "Pass --name.",
}


def bind_settings(statements: Iterable[Setting]) -> Settings:
    """Check the SET statements, and collect their values."""
    values: dict[str, Any] = {}
    for statement in statements:
        name = statement.name
        if name.key not in _READERS:
            advice = _INSTEAD_OF_FLINKS.get(name.key) or suggest(name.text, _READERS, "settings")
            raise SqlError(f"There is no setting '{name.text}'.", name.at, advice)
        if (field := _SYNONYMS.get(name.key, name.key)) in values:
            raise SqlError(
                f"'{name.text}' is set twice.", name.at, "Keep one: it holds for the whole script."
            )
        try:
            values[field] = _READERS[name.key](statement.value)
        except ValueError as error:
            raise SqlError(f"Bad value for '{name.text}': {error}.", statement.value_at) from None
    return Settings(**values)


def table_ttls(statements: Iterable[Statement]) -> dict[str, TableTtl]:
    """The option state_ttl of each table that has it, by the table's name in lower case."""
    return {
        table.name.key: _table_ttl(table.name.text, option, _state_ttl)
        for table in statements
        if isinstance(table, CreateTable) and (option := table.options.get("state_ttl"))
    }


def with_ttl_hint(table: Scope, written: exp.Expr) -> Scope:
    """A table of a FROM clause, marked with the STATE_TTL hint that names it, if one does."""
    if not (hint := written.meta.get(TTL_HINT)):
        return table
    rows, ttl = table.relation, _table_ttl(hint.name.text, hint, _flinks_ttl)
    return replace(table, relation=Hinted((rows,), pass_through(rows.columns), hint=ttl))


def _table_ttl(table: str, option: Option, read: Callable[[str], timedelta | None]) -> TableTtl:
    try:
        return TableTtl(table, option.name.at, _as_microseconds(read(option.value)))
    except ValueError as error:
        raise SqlError(f"Bad TTL for '{table}': {error}.", option.value_at) from None
