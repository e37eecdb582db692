"""A script's INCLUDEs, flags and kinds of statement, found without loading the compiler."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

MAX_INCLUDES = 100

_TOKEN = re.compile(
    r"""--[^\r\n]*|/\*|[eE]'(?:[^'\\]|\\.|'')*+'?|'(?:[^']|'')*+'?|"[^"]*"?|`[^`]*`?"""
    r"|\$\{[^\s{}]*\}|(\$\w*\$).*?(?:\1|\Z)|\w+|\S",
    re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_FLAGS = re.compile(r"--[ \t]*tailrace:(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Outline:
    """What one file holds, as far as its words show. It need not be valid SQL."""

    includes: list[str]
    """The path of each INCLUDE, as written."""
    flags: list[str]
    """The rest of each `-- tailrace:` line."""
    only_defines: bool
    """It has nothing to run. False if in doubt, so that the compiler gets to judge."""

    @classmethod
    def of(cls, text: str) -> Self:
        flags: list[str] = []
        statements: list[list[str]] = [[]]
        line_end = -1
        for token in _tokens(text := text.removeprefix("\ufeff")):
            if token[0].startswith("--"):
                starts_line = line_end < 0 or "\n" in text[line_end : token.start()]
                if starts_line and (found := _FLAGS.match(token[0])):
                    flags.append(found[1])
            elif token[0] == ";":
                statements.append([])
            else:
                statements[-1].append(token[0])
            line_end = token.end()
        includes = [
            words[1][1:-1].replace("''", "'")
            for words in statements
            if len(words) == 2 and words[0].upper() == "INCLUDE" and words[1].startswith("'")
        ]
        return cls(includes, flags, all(map(_only_defines, filter(None, statements))))


def include_name(including: str, path: str) -> str:
    """The name under which an included file is kept: its path from the script's own folder.

    `including` is the name of the file that has the INCLUDE, which is empty for the script.
    """
    return posixpath.normpath(posixpath.join(posixpath.dirname(including), path))


def _tokens(text: str) -> Iterator[re.Match[str]]:
    """Tokens and line comments. Block comments nest, as they do for the compiler."""
    at = depth = 0
    while token := (_COMMENT_MARK if depth else _TOKEN).search(text, at):
        at = token.end()
        if token[0] in ("/*", "*/"):
            depth += 1 if token[0] == "/*" else -1
        else:
            yield token


def _only_defines(statement: list[str]) -> bool:
    words, depth = [], 0
    for word in statement:
        depth += (word == "(") - (word == ")")
        if not depth:
            words.append(word.upper())
    if depth or not words or words[0] not in ("CREATE", "SET", "INCLUDE"):
        return False
    kind = next((word for word in words[1:] if word in ("TABLE", "VIEW", "MACRO", "WORKFLOW")), "")
    is_filled = kind == "TABLE" and "AS" in words
    return not (is_filled or kind == "WORKFLOW" or "INSERT" in words)
