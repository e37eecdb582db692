"""Formats a SQL error with its file, line and an excerpt in which secrets are masked."""

from tailrace.compiler.errors import SqlError
from tailrace.compiler.limits import SCRIPT_CHARACTERS
from tailrace.compiler.syntax.script_secrets import masked_script
from tailrace.compiler.syntax.sources import Sources
from tailrace.dataflow.errors import CompileError
from tailrace.dataflow.secrets import references

_EXCERPT_CHARACTERS = 120
_QUOTED_CHARACTERS = 40
# Far enough to find the table's connector, which says what is secret.
_MASKED_AHEAD = 10_000


def located(error: SqlError, sources: Sources) -> CompileError:
    """The error as users see it, given the files that it points into."""
    file = sources.file_at(error.at)
    text, at, message = file.text, error.at - file.start, error.message
    line_start = text.rfind("\n", 0, at) + 1
    line, column = text.count("\n", 0, at) + 1, at - line_start + 1
    others = [each.text[:SCRIPT_CHARACTERS] for each in sources.files if each is not file]
    masked = masked_script(text[: at + _MASKED_AHEAD], others)
    # A syntax error quotes the start of what it found.
    for length in range(_QUOTED_CHARACTERS, 1, -1):
        quoted, hidden = (repr(each[at : at + length]) for each in (text, masked))
        message = message.replace(quoted, hidden)
    source_line = masked[line_start:].partition("\n")[0].rstrip("\r")
    report = [
        f"{sources.path_of(file.name)}:{line}:{column}: {references.redact(message)}",
        *_excerpt(source_line, column - 1),
        references.redact(error.advice),
    ]
    return CompileError("\n".join(report).rstrip(), line, column, file.name or None)


def _excerpt(line: str, index: int) -> tuple[str, str]:
    """The part of a line around `index`, and a caret under that character."""
    start = max(0, min(index - _EXCERPT_CHARACTERS // 2, len(line) - _EXCERPT_CHARACTERS))
    end = start + _EXCERPT_CHARACTERS
    lead = "  ..." if start else "  "
    shown = "".join(letter if letter.isprintable() else " " for letter in line[start:end])
    more = "..." if end < len(line) else ""
    return lead + shown + more, " " * (len(lead) + index - start) + "^"
