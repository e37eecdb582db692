"""What a script's SET statements ask for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from tailrace.compiler.errors import Mistake
from tailrace.compiler.syntax.statement_types import Setting
from tailrace.dataflow.text import suggest
from tailrace.dataflow.units import parse_duration


@dataclass(frozen=True)
class Settings:
    on_error: Literal["fail", "reject"] = "fail"
    state_ttl: timedelta | None = None


def _on_error(text: str) -> str:
    if text.lower() not in ("fail", "reject"):
        raise ValueError("write 'fail' or 'reject'")
    return text.lower()


def _state_ttl(text: str) -> timedelta:
    if not (duration := parse_duration(text)):
        raise ValueError("it must be longer than zero; leave it out to keep state for ever")
    return duration


_READERS: dict[str, Callable[[str], Any]] = {"on_error": _on_error, "state_ttl": _state_ttl}
_INSTEAD_OF_FLINKS = {
    "table.exec.state.ttl": "Write SET state_ttl = '7 days'.",
    "table.exec.source.idle-timeout": "Give each table the option idle_timeout.",
    "table.local-time-zone": "The time zone is UTC. Convert with AT TIME ZONE.",
    "parallelism.default": "Pass --parallelism.",
    "execution.checkpointing.interval": "Pass --checkpoint-interval.",
    "pipeline.name": "Pass --name.",
}


def bind_settings(statements: Iterable[Setting]) -> Settings:
    values: dict[str, Any] = {}
    for statement in statements:
        name = statement.name
        if name.key not in _READERS:
            advice = _INSTEAD_OF_FLINKS.get(name.key) or suggest(name.text, _READERS, "settings")
            raise Mistake(f"There is no setting '{name.text}'.", name.at, advice)
        if name.key in values:
            raise Mistake(
                f"'{name.text}' is set twice.", name.at, "Keep one: it holds for the whole script."
            )
        try:
            values[name.key] = _READERS[name.key](statement.value)
        except ValueError as error:
            raise Mistake(f"Bad value for '{name.text}': {error}.", statement.value_at) from None
    return Settings(**values)
