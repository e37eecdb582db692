"""The secrets that a script and its variables spell out: sealed for keeping, or masked for errors.

This works on tokens, so it also covers tables that no query uses, and scripts that do not parse.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import KAFKA_CONNECTORS
from tailrace.compiler.syntax.hints import names_ttl
from tailrace.compiler.syntax.sources import FILE_BREAK
from tailrace.compiler.syntax.tokens import BARE_REFERENCE, STRINGS, VARIABLE, Tokenizer, shifted
from tailrace.connectors.api.registry import secret_options
from tailrace.dataflow.secrets.sealing import reseal, seal, unseal
from tailrace.dataflow.secrets.spans import (
    REFERENCE,
    SEALED_REFERENCE,
    Span,
    replace_spans,
    secret_spans,
)

_ANY_REFERENCE = re.compile(f"{REFERENCE.pattern}|{VARIABLE.pattern}")
_QUOTED = (*STRINGS, TokenType.IDENTIFIER)
_BEFORE_A_PATH = (TokenType.FROM, TokenType.JOIN)
_QUERY_OPENERS = (None, TokenType.SELECT, TokenType.ALIAS, *_BEFORE_A_PATH)
_HINT = re.compile(r"/\*\+(?s:.*?)(?:\*/|\Z)")
# A hint, or one line of a comment without the marks that open and close it.
_COMMENT_LINE = re.compile(rf"{_HINT.pattern}|(?:(?!/\*|\*/).)+|/\*|\*/")
# An option or a `--set` within a comment, or within text that has no tokens.
_LOOSE_OPTION = re.compile(
    r"""--set[ =]+(?:'([\w.-]+)=([^']+)|"([\w.-]+)=([^"]+)"""
    r"""|([\w.-]+)='([^']+)|([\w.-]+)="([^"]+)|['"]?([\w.-]+)=([^\s'"]+))"""
    r"""|(?<![\w.-])(?=([\w.-]+)['"`]?[\s=:]+'((?:[^']|'')+))"""
)


@dataclass(frozen=True)
class _Value:
    """The value of an option, or a path after FROM. `text` has no quotes or escapes."""

    name: str
    text: str
    start: int
    end: int
    is_declared: bool = False


class SealedScript(NamedTuple):
    """A script as it is stored. The fields have the names that they have in a version."""

    query: str
    variables: dict[str, str]
    includes: dict[str, str]


def sealed_script(
    text: str, variables: Mapping[str, str], includes: Mapping[str, str] | None = None
) -> SealedScript:
    """A script, its variables and its included files, with a reference in place of each secret."""
    includes = includes or {}
    script = _Script([text, *includes.values()], variables)
    edits: list[tuple[int, int, str]] = []
    for value, spans in script.spans.items():
        if (changed := replace_spans(value.text, spans, seal, _ANY_REFERENCE)) != value.text:
            edits.append((value.start, value.end, "'" + changed.replace("'", "''") + "'"))
    edits += script.edits_of_comments(seal)
    # What the query itself uses is data, and is in the plan whatever its name.
    in_query = script.variables_outside_options()
    query, *included = reseal(_edited(script.text, edits)).split(FILE_BREAK)
    values = {
        name: reseal(
            value
            if name in in_query
            else replace_spans(value, [*secret_spans(name, value), *script.in_variable[name]], seal)
        )
        for name, value in variables.items()
    }
    return SealedScript(query, values, dict(zip(includes, included, strict=True)))


def masked_script(text: str, others: Sequence[str] = ()) -> str:
    """A file of the same length, with stars for its secrets. `others` are the script's files."""
    script = _Script([text, *others], {})
    edits = list(script.edits_of_comments(_stars))
    for value, spans in script.spans.items():
        written = script.text[value.start : value.end]
        if (changed := replace_spans(value.text, spans, _stars, _ANY_REFERENCE)) != value.text:
            masked = written.replace(value.text, changed)
            edits.append((value.start, value.end, _stars(written) if masked == written else masked))
    # In a broken script, a value may not be where it belongs.
    return _with_loose_secrets(_edited(script.text, edits)[: len(text)], _stars, set(), set())


def unseal_values(tokens: list[Token]) -> None:
    """Open the sealed secrets in a statement's options and paths, and refuse them elsewhere."""
    if not (sealed := [token for token in tokens if SEALED_REFERENCE.search(token.text)]):
        return
    allowed = {tokens[index].start for index, _ in _value_places(tokens)}
    for token in sealed:
        advice = "Write its value here, or give its variable again with --set."
        if token.start not in allowed:
            raise SqlError(
                "A sealed secret is allowed only in a table's option.", token.start, advice
            )
        token.text = unseal(token.text)
        if SEALED_REFERENCE.search(token.text):
            raise SqlError("The key that sealed this secret is missing.", token.start, advice)


def _value_places(tokens: list[Token]) -> Iterator[tuple[int, int | None]]:
    """The index of each option's value and of its WITH clause, or of a path and None."""
    opened: list[tuple[int, TokenType | None]] = [(0, None)]
    before = None
    for index, token in enumerate(tokens):
        kind, (clause, opener) = token.token_type, opened[-1]
        if kind == TokenType.L_PAREN:
            opened.append((index, before))
        elif kind == TokenType.R_PAREN and len(opened) > 1:
            opened.pop()
        elif kind == TokenType.SELECT and opener != TokenType.WITH:
            opened[-1] = clause, kind  # A FROM without it belongs to trim() or the like.
        elif before == TokenType.EQ and opener == TokenType.WITH:
            yield index, clause
        elif before in _BEFORE_A_PATH and kind in _QUOTED and opener in _QUERY_OPENERS:
            is_operand = index > 1 and tokens[index - 2].token_type == TokenType.DISTINCT
            if not is_operand:
                yield index, None
        before = kind


class _Script:
    def __init__(self, files: Sequence[str], variables: Mapping[str, str]) -> None:
        self.text, self._variables = FILE_BREAK.join(files), variables
        self._tokens: list[Token] = []
        start = 0
        for file in files:
            tokenizer = Tokenizer(dialect=DuckDB())
            with contextlib.suppress(TokenError):
                tokenizer.tokenize(re.sub("^\ufeff", " ", file))
            self._tokens += shifted(tokenizer.tokens, start)
            start += len(file) + len(FILE_BREAK)
        self._connectors: set[str] = set()
        self.in_variable: dict[str, list[Span]] = defaultdict(list)
        """Where the secrets are in each variable's value."""
        self.spans = {value: self._spans_of(value) for value in self._values()}

    def variables_outside_options(self) -> set[str]:
        blanked = _edited(
            self.text, [(v.start, v.end, " " * (v.end - v.start)) for v in self.spans]
        )
        parts = [blanked[token.start : token.end + 1] for token in self._tokens]
        return set(VARIABLE.findall("".join([*parts, *filter(names_ttl, _HINT.findall(blanked))])))

    def edits_of_comments(self, change: Callable[[str], str]) -> Iterator[tuple[int, int, str]]:
        """An option that is commented out still holds its password."""
        starts = [0, *(token.end + 1 for token in self._tokens)]
        ends = [*(token.start for token in self._tokens), len(self.text)]
        secret_variables = {name for name, spans in self.in_variable.items() if spans}
        for start, end in zip(starts, ends, strict=True):
            if (comment := self.text[start:end]).strip():
                changed = _with_loose_secrets(comment, change, self._connectors, secret_variables)
                yield start, end, changed

    def _values(self) -> Iterator[_Value]:
        options: dict[int, list[_Value]] = defaultdict(list)
        for index, clause in _value_places(self._tokens):
            token = self._tokens[index]
            if clause is not None:
                options[clause].append(self._value(self._name_before(index - 1), token))
            elif "://" in self._filled(token.text):
                yield self._value("path", token)
        self._connectors = {self._connector(values) for values in options.values()} - {""}
        for values in options.values():
            yield from self._declared(values)

    def _name_before(self, end: int) -> str:
        start = end - 1
        if self._tokens[start].token_type in STRINGS:
            return self._filled(self._tokens[start].text)
        while start > 1 and self._tokens[start - 1].token_type == TokenType.DOT:
            start -= 2
        return self._filled("".join(token.text for token in self._tokens[start:end])).lower()

    def _value(self, name: str, token: Token) -> _Value:
        if token.token_type not in _QUOTED and (
            word := BARE_REFERENCE.match(self.text, token.start)
        ):
            return _Value(name, word[0], token.start, max(word.end(), token.end + 1))
        return _Value(name, token.text, token.start, token.end + 1)

    def _connector(self, options: list[_Value]) -> str:
        connector = next((self._filled(v.text) for v in options if v.name == "connector"), "")
        return "kafka" if connector in KAFKA_CONNECTORS else connector

    def _declared(self, options: list[_Value]) -> list[_Value]:
        # A table that names no connector may be LIKE any other.
        connectors = [own] if (own := self._connector(options)) else self._connectors
        names = [value.name for value in options]
        declared = {name for each in connectors for name in secret_options(each, names)}
        return [replace(value, is_declared=value.name in declared) for value in options]

    def _filled(self, text: str) -> str:
        return VARIABLE.sub(lambda found: self._variables.get(found[1], found[0]), text)

    def _spans_of(self, value: _Value) -> list[Span]:
        """A secret is found in the value as the connector gets it, and may lie in variables."""
        filled = secret_spans(value.name, self._filled(value.text), is_declared=value.is_declared)
        spans: list[Span] = []
        written_at = filled_at = 0
        for index, piece in enumerate(VARIABLE.split(value.text)):
            written = f"${{{piece}}}" if index % 2 else piece
            length = len(self._filled(written))
            inside = [(max(a - filled_at, 0), min(b - filled_at, length)) for a, b in filled]
            inside = [(start, end) for start, end in inside if start < end]
            if index % 2 and inside:
                self.in_variable[piece] += inside
                inside = [(0, len(written))]
            spans += [(written_at + start, written_at + end) for start, end in inside]
            written_at, filled_at = written_at + len(written), filled_at + length
        return spans


def _with_loose_secrets(
    text: str, change: Callable[[str], str], connectors: set[str], secret_variables: set[str]
) -> str:
    def changed_line(line: re.Match[str]) -> str:
        if line[0].startswith("/*+") and names_ttl(line[0]):  # It is a part of the query.
            return line[0]
        spans: list[Span] = []
        for found in _LOOSE_OPTION.finditer(line[0]):
            group = found.lastindex or 0
            name, start = found[group - 1], found.start(group)
            is_declared = found[0].startswith("--set") and name in secret_variables
            is_declared |= any(secret_options(each, [name]) for each in connectors)
            inside = secret_spans(name, found[group], is_declared=is_declared)
            spans += [(start + first, start + last) for first, last in inside]
        for word in re.finditer(r"[^\s']+", line[0]):
            spans += [(word.start() + a, word.start() + b) for a, b in secret_spans("", word[0])]
        return replace_spans(line[0], spans, change, _ANY_REFERENCE)

    return _COMMENT_LINE.sub(changed_line, text)


def _stars(secret: str) -> str:
    return re.sub(".", "*", secret)


def _edited(text: str, edits: list[tuple[int, int, str]]) -> str:
    parts, done = [], 0
    for start, end, replacement in sorted(edits):
        parts += [text[done:start], replacement]
        done = end
    return "".join(parts) + text[done:]
