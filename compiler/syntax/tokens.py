"""Splits a script into the tokens of each statement, with `${name}` filled in.

Values are put into tokens, never into the text, so none can end a string or start a clause, and
offsets stay those of what the user wrote.
"""

import re
from collections.abc import Iterator, Mapping
from typing import ClassVar

from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.hints import ttl_hint_after
from tailrace.dataflow.secrets.spans import ENV_REFERENCE, SEALED_REFERENCE, secret_spans
from tailrace.dataflow.text import suggest

VARIABLE = re.compile(r"\$\{([\w.-]+)\}")
BARE_REFERENCE = re.compile(r"(?:\w|\$\{[^\s{}]*\})+")
_NUMBER = re.compile(r"(-?)((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)", re.ASCII)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SPACE_AND_COMMENTS = re.compile(r"(?:\s+|--.*|/\*(?s:.*?)\*/)*")
STRINGS = (TokenType.STRING, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING)
_BOOLEANS = {"true": TokenType.TRUE, "false": TokenType.FALSE}
_CLOSERS = {
    TokenType.L_PAREN: TokenType.R_PAREN,
    TokenType.L_BRACKET: TokenType.R_BRACKET,
    TokenType.L_BRACE: TokenType.R_BRACE,
}
_OPENINGS = (
    ["EXECUTE", "STATEMENT", "SET", "BEGIN"],
    ["STATEMENT", "SET", "BEGIN"],
    ["BEGIN", "STATEMENT", "SET"],
)


class Tokenizer(DuckDB.Tokenizer):
    """sqlglot's tokenizer, with this dialect's quotes and keywords."""

    IDENTIFIERS: ClassVar = ['"', "`"]
    # sqlglot would take the rest of such a statement as one opaque string.
    COMMANDS: ClassVar = set()
    KEYWORDS: ClassVar = {
        # sqlglot reads these as the brackets of a Jinja template.
        word: kind
        for word, kind in DuckDB.Tokenizer.KEYWORDS.items()
        if kind not in (TokenType.BLOCK_START, TokenType.BLOCK_END)
    } | {"BYTES": TokenType.VARBINARY, "TIMESTAMP_LTZ": TokenType.TIMESTAMPTZ}


def tokenize(text: str, variables: Mapping[str, str]) -> Iterator[list[Token]]:
    """The tokens of each statement."""
    if len(text) > limits.SCRIPT_CHARACTERS:
        raise SqlError(
            f"The script is longer than {limits.SCRIPT_CHARACTERS:,} characters.",
            limits.SCRIPT_CHARACTERS,
            "Split it into several pipelines.",
        )
    if stray := _NOT_TEXT.search(text):
        raise SqlError("This character is not text.", stray.start(), "Save the script as UTF-8.")
    statements: list[list[Token]] = [[]]
    for token in _fill_variables(_scan(text), text, variables):
        if token.token_type == TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    for tokens in statements:
        _check_punctuation(tokens)
        _free_keywords(tokens)
    return _without_statement_sets([tokens for tokens in statements if tokens])


def shifted(tokens: list[Token], offset: int) -> list[Token]:
    """Move the tokens of a file, in place, to where that file is in the script's whole text."""
    for token in tokens if offset else ():
        token.start += offset
        token.end += offset
    return tokens


def _scan(text: str) -> list[Token]:
    tokenizer = Tokenizer(dialect=DuckDB())
    # Some editors start a file with a byte order mark.
    text = re.sub("^\ufeff", " ", text)
    try:
        return tokenizer.tokenize(text)
    except TokenError:
        skipped = _SPACE_AND_COMMENTS.match(
            text, tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        )
        at = skipped.end() if skipped else 0
    kind, closer = {
        '"': ("quoted name", '"'),
        "`": ("quoted name", "`"),
        "/": ("comment", "*/"),
        "$": ("string", "$$"),
    }.get(text[at : at + 1], ("string", "'"))
    raise SqlError(f"This {kind} is unterminated or malformed.", at, f"Close it with {closer}")


def _fill_variables(
    tokens: list[Token], text: str, variables: Mapping[str, str]
) -> Iterator[Token]:
    consumed = 0
    for token in tokens:
        if token.start < consumed:
            continue
        hint = ttl_hint_after(token, text)
        token.comments = []
        if token.token_type in STRINGS or token.token_type == TokenType.IDENTIFIER:
            token.text = _substitute(token.text, token.start, text, variables)
            if token.token_type in STRINGS:
                token.token_type = TokenType.STRING
            yield token
        elif (word := BARE_REFERENCE.match(text, token.start)) and "${" in word[0]:
            consumed = word.end()
            for kind, value in _bare_value(word[0], token.start, text, variables):
                yield Token(kind, value, token.line, token.col, token.start, consumed - 1)
        else:
            yield token
        if hint:
            hint.text = _substitute(hint.text, hint.start, text, variables)
            yield hint


def _substitute(written: str, start: int, text: str, variables: Mapping[str, str]) -> str:
    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in variables:
            nearest = suggest(reference[1], variables, "variables set") if variables else ""
            raise SqlError(
                f"The variable '{reference[1]}' is not set.",
                max(start, text.find(reference[0], start)),
                f"Pass --set {reference[1]}=VALUE. {nearest}",
            )
        return variables[reference[1]]

    filled = VARIABLE.sub(value_of, written)
    if _NOT_TEXT.search(filled):
        raise SqlError("This holds a NUL or a byte that is not text.", start, "Use chr(0) for NUL.")
    return filled


def _bare_value(
    written: str, start: int, text: str, variables: Mapping[str, str]
) -> list[tuple[TokenType, str]]:
    if ENV_REFERENCE.fullmatch(written):
        return [(TokenType.STRING, written)]
    value = _substitute(written, start, text, variables)
    if SEALED_REFERENCE.search(value):
        return [(TokenType.STRING, value)]
    if number := _NUMBER.fullmatch(value):
        return [*[(TokenType.DASH, "-")] * len(number[1]), (TokenType.NUMBER, number[2])]
    if value.isidentifier():
        return [(_BOOLEANS.get(value.lower(), TokenType.VAR), value)]
    may_be_secret = text[:start].rstrip().endswith("=") or secret_spans(written[2:-1], value)
    found = "" if may_be_secret else f", but it is {value!r}"
    raise SqlError(
        f"Outside a string, {written} must be one number or name{found}.",
        start,
        f"For text, write '{written}' in quotes.",
    )


def _free_keywords(tokens: list[Token]) -> None:
    """Make `window` and `offset` plain names, except in `WINDOW name AS (` and before a count."""
    for index, token in enumerate(tokens):
        if token.token_type in (TokenType.WINDOW, TokenType.OFFSET):
            following = [each.token_type for each in tokens[index + 1 : index + 4]]
            if token.token_type == TokenType.WINDOW:
                is_keyword = following[1:] == [TokenType.ALIAS, TokenType.L_PAREN]
            else:
                is_keyword = following[:1] in ([TokenType.NUMBER], [TokenType.L_PAREN])
            if not is_keyword:
                token.token_type = TokenType.VAR


def _check_punctuation(tokens: list[Token]) -> None:
    """Refuse what sqlglot would forgive: unclosed brackets, and a comma or AS on its own."""
    opened: list[Token] = []
    kinds = [None, *(token.token_type for token in tokens), None]
    for token, previous, following in zip(tokens, kinds, kinds[2:], strict=False):
        kind = token.token_type
        if kind in _CLOSERS:
            opened.append(token)
            if len(opened) > limits.NESTING:
                raise too_deep(token.start)
        elif kind in _CLOSERS.values():
            if not opened or _CLOSERS[opened.pop().token_type] != kind:
                raise SqlError(f"Syntax error: this '{token.text}' closes nothing.", token.start)
        elif kind == TokenType.COMMA and previous in (kind, TokenType.SELECT, *_CLOSERS):
            raise SqlError("Syntax error: nothing comes before this comma.", token.start)
        if kind == TokenType.PIPE_GT:
            raise SqlError("Pipe syntax is not supported.", token.start, "Use WITH or a subquery.")
        if kind == TokenType.ALIAS and following in (None, TokenType.COMMA, TokenType.R_PAREN):
            raise SqlError("Syntax error: nothing comes after this AS.", token.start)
    if opened:
        raise SqlError(f"Syntax error: this '{opened[-1].text}' is never closed.", opened[-1].start)


def too_deep(at: int) -> SqlError:
    """The error for a script that is nested too deeply."""
    return SqlError(
        f"This is nested more than {limits.NESTING} levels deep.",
        at,
        "Move the inner parts into views or CTEs.",
    )


def _without_statement_sets(statements: list[list[Token]]) -> Iterator[list[Token]]:
    """Check and remove the frame of Flink's statement sets: INSERTs always run together."""
    opened: Token | None = None
    for tokens in statements:
        words = [token.text.upper() for token in tokens[:4]]
        opening = next((each for each in _OPENINGS if words[: len(each)] == each), None)
        if opened and words == ["END"]:
            opened = None
            continue
        if opening and not opened:
            opened = tokens[0]
            del tokens[: len(opening)]
        if not tokens:
            continue
        if opened and tokens[0].text.upper() != "INSERT":
            raise SqlError(
                "A statement set holds only INSERTs.", tokens[0].start, "Close it first with END;"
            )
        yield tokens
    if opened:
        raise SqlError("This statement set is never closed.", opened.start, "End it with END;")
