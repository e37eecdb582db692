"""Flink's statement sets. A script's INSERTs always run together, so only the frame is checked."""

from collections.abc import Iterator

from sqlglot.tokenizer_core import Token

from tailrace.compiler.errors import SqlError

_OPENINGS = (
    ["EXECUTE", "STATEMENT", "SET", "BEGIN"],
    ["STATEMENT", "SET", "BEGIN"],
    ["BEGIN", "STATEMENT", "SET"],
)


def without_statement_sets(statements: list[list[Token]]) -> Iterator[list[Token]]:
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
