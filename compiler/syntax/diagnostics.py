"""Formats a SQL error with its file, line and an excerpt in which secrets are masked."""

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.script_secrets import masked_script
from tailrace.dataflow.errors import CompileError
from tailrace.dataflow.secrets import references

_EXCERPT_CHARACTERS = 120
_QUOTED_CHARACTERS = 40
# Far enough to find the table's connector, which says what is secret.
_MASKED_AHEAD = 10_000


def located(error: SqlError, text: str, filename: str) -> CompileError:
    """The error as users see it, given the text of the script that it points into."""
    line_start = text.rfind("\n", 0, error.at) + 1
    line, column = text.count("\n", 0, error.at) + 1, error.at - line_start + 1
    masked, message = masked_script(text[: error.at + _MASKED_AHEAD]), error.message
    # A syntax error quotes the start of what it found.
    for length in range(_QUOTED_CHARACTERS, 1, -1):
        quoted, hidden = (repr(each[error.at : error.at + length]) for each in (text, masked))
        message = message.replace(quoted, hidden)
    source_line = masked[line_start:].partition("\n")[0].rstrip("\r")
    report = [
        f"{filename}:{line}:{column}: {references.redact(message)}",
        *_excerpt(source_line, column - 1),
        references.redact(error.advice),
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
