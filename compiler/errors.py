"""Mistakes in a script, and how they are shown."""

from tailrace.dataflow import secrets
from tailrace.dataflow.errors import CompileError

_EXCERPT_CHARACTERS = 120
_QUOTED_CHARACTERS = 40
# Far enough to find the table's connector, which says what is secret.
_MASKED_AHEAD = 10_000


class Mistake(Exception):
    """What the compiler raises inside itself. `at` is an offset into the script."""

    def __init__(self, message: str, at: int, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.at = at
        self.advice = advice

    def located(self, text: str, filename: str) -> CompileError:
        from tailrace.compiler.syntax.script_secrets import masked_script  # That imports this.

        line_start = text.rfind("\n", 0, self.at) + 1
        line, column = text.count("\n", 0, self.at) + 1, self.at - line_start + 1
        masked, message = masked_script(text[: self.at + _MASKED_AHEAD]), self.message
        # A syntax error quotes the start of what it found.
        for length in range(_QUOTED_CHARACTERS, 1, -1):
            quoted, hidden = (repr(each[self.at : self.at + length]) for each in (text, masked))
            message = message.replace(quoted, hidden)
        source_line = masked[line_start:].partition("\n")[0].rstrip("\r")
        report = [
            f"{filename}:{line}:{column}: {secrets.redact(message)}",
            *_excerpt(source_line, column - 1),
            secrets.redact(self.advice),
        ]
        return CompileError("\n".join(report).rstrip(), line, column)


def _excerpt(line: str, index: int) -> tuple[str, str]:
    """The part of a line around `index`, and a caret under that character."""
    start = max(0, min(index - _EXCERPT_CHARACTERS // 2, len(line) - _EXCERPT_CHARACTERS))
    end = start + _EXCERPT_CHARACTERS
    lead = "  ..." if start else "  "
    shown = "".join(letter if letter.isprintable() else " " for letter in line[start:end])
    more = "..." if end < len(line) else ""
    return lead + shown + more, " " * (len(lead) + index - start) + "^"
