"""The flags that a script gives itself, in `-- tailrace:` lines."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.process.machine import MAX_PARALLELISM
from tailrace.dataflow.scripts.outline import Outline
from tailrace.dataflow.text import shorten, suggest

# The compiler refuses a script well before this length.
_MOST_CHARACTERS = 1 << 20
_NUMBERS = {
    "--parallelism": range(1, MAX_PARALLELISM + 1),
    "--replicas": range(1, 1001),
    "--keep-checkpoints": range(1, 1001),
    "--max-restarts": range(10**9 + 1),
}
_FLAGS = (
    *_NUMBERS,
    *("--checkpoint-interval", "--memory", "--schedule", "--timezone"),
    *("--autoscale", "--autoscale-window", "--set", "--udf"),
)


@dataclass
class Flags:
    """What a script's `-- tailrace:` lines say. Whatever a command gives overrides it."""

    settings: dict[str, Any] = field(default_factory=dict)
    """By their names in a REST request."""
    variables: dict[str, str] = field(default_factory=dict)
    udfs: list[str] = field(default_factory=list)
    """Paths from the script's folder."""
    disabled: bool = False

    @classmethod
    def of(cls, text: str, filename: str) -> Self:
        """Read the lines of a script, or raise UsageError."""
        flags, head = cls(), text[:_MOST_CHARACTERS]
        try:
            for line in Outline.of(head).flags if "tailrace:" in head.lower() else ():
                flags._read(shlex.split(line))
        except (ValueError, UsageError) as error:
            problem = str(error).removesuffix(".")
            raise UsageError(f"{filename}: In its `-- tailrace:` lines: {problem}.") from None
        return flags

    def _read(self, line: list[str]) -> None:
        words = iter(line)
        for word in words:
            flag, equals, value = word.partition("=")
            if word in ("disabled", "--disabled"):
                self.disabled = True
                continue
            if not flag.startswith("-"):  # It is not shown, since it may be part of a password.
                raise UsageError("A value follows no flag. Put one that has spaces in quotes.")
            if flag not in _FLAGS:
                advice = suggest(flag, _FLAGS, "flags")
                raise UsageError(f"{shorten(flag)} is not a flag that a script can give. {advice}")
            if not equals and (value := next(words, "--")).startswith("--"):
                raise UsageError(f"{flag} needs a value.")
            if flag == "--set":
                self.variables |= variables_in([value])
            elif flag == "--udf":
                self.udfs.append(value)
            elif (span := _NUMBERS.get(flag)) and not (value.isdecimal() and int(value) in span):
                raise UsageError(f"{flag} takes a whole number from {span[0]} to {span[-1]:,}.")
            else:
                name = flag.removeprefix("--").replace("-", "_")
                self.settings[name] = int(value) if flag in _NUMBERS else value


def variables_in(assignments: Iterable[str] | None) -> dict[str, str]:
    """Parse the NAME=VALUE pairs of --set."""
    variables = {}
    for assignment in assignments or []:
        name, equals, variables[name] = assignment.partition("=")
        if not (name and equals):
            raise UsageError(f"--set takes NAME=VALUE, not {assignment!r}.")
    return variables
