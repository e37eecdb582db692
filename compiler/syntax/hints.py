"""Hints, as in `SELECT /*+ STATE_TTL('t' = '1 day') */`. Most only tune a plan, and are ignored."""

import re

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.ast import Name, Option
from tailrace.compiler.syntax.nodes import WindowTable
from tailrace.dataflow.text import suggest

TTL_HINT = "state_ttl"
"""Where a table of a FROM clause has its hint, as an `Option`, in its `meta`."""

_FLAGS = re.IGNORECASE | re.DOTALL
# Those that would change the result.
_REFUSED = {
    r"OPTIONS\s*\(": ("The OPTIONS hint", "Put these options in the table's WITH clause."),
    r"LOOKUP\s*\(.*retry-predicate": (
        "A LOOKUP hint that retries",
        "Remove it, or use a plain JOIN, which gives a pair whenever its second row comes.",
    ),
    r"EARLY_FIRE\s*\(": ("The EARLY_FIRE hint", "Remove it, or use a join with no time bounds."),
}
_STATE_TTL = re.compile(r"\bSTATE_TTL\b", _FLAGS)
_PAIR = r"""\s*['"`]?([^'"`=,()]+?)['"`]?\s*=\s*'([^']*)'\s*"""
_PAIRS = re.compile(rf"\s*\({_PAIR}(?:,{_PAIR})*\)")
_EXAMPLE = "Write SELECT /*+ STATE_TTL('t' = '1 day') */, with the name or alias of each table."


def names_ttl(hint: str) -> bool:
    """Whether a hint has a STATE_TTL, the only one that has an effect."""
    return _STATE_TTL.search(hint) is not None


def ttl_hint_after(token: Token, text: str) -> Token | None:
    """A token for the STATE_TTL hints among a token's comments. Refuses unsupported hints."""
    found = []
    for comment in token.comments:
        at = text.find(f"/*{comment}", token.start)
        at = at if at >= 0 else text.rfind(f"/*{comment}")
        if not comment.startswith("+") or at < 0:
            continue
        for pattern, (what, advice) in _REFUSED.items():
            if re.search(rf"\b{pattern}", comment, _FLAGS):
                raise SqlError(f"{what} is not supported.", at, advice)
        if names_ttl(comment):
            if token.token_type != TokenType.SELECT or at < token.start:
                raise SqlError("A STATE_TTL hint must follow the word SELECT.", at, _EXAMPLE)
            found.append((at, comment))
    if not found:
        return None
    at = found[0][0]
    return Token(TokenType.HINT, " ".join(c for _, c in found), token.line, token.col, at, at)


def attach_ttl_hints(query: exp.Expr) -> None:
    """Move each hint from its SELECT to the tables that it names."""
    for hint in list(query.find_all(exp.Hint)):
        select, (text, at) = hint.parent, hint.expressions
        assert select
        hint.pop()
        tables = {name.lower(): table for name, table in _tables(select) if name}
        for start in _STATE_TTL.finditer(text):
            if not (pairs := _PAIRS.match(text, start.end())):
                raise SqlError("This STATE_TTL hint is malformed.", at, _EXAMPLE)
            for name, value in re.findall(_PAIR, pairs[0]):
                table = tables.get(name.lower())
                if table is None:
                    advice = suggest(name, tables, "tables") if tables else _EXAMPLE
                    raise SqlError(f"This SELECT's FROM has no table '{name}'.", at, advice)
                if TTL_HINT in table.meta:
                    raise SqlError(f"This hint names '{name}' twice.", at, "Keep one.")
                if table.args.get("version"):
                    advice = "Give the table the option state_ttl."
                    raise SqlError(f"A hint cannot name the versioned table '{name}'.", at, advice)
                table.meta[TTL_HINT] = Option(Name(name, at), value, at)


def _tables(holder: exp.Expr) -> list[tuple[str, exp.Expr]]:
    """The tables in a SELECT's FROM clause, each with its alias or else its name."""
    clauses = [holder.args.get("from_"), *(holder.args.get("joins") or [])]
    found = []
    for table in (clause.this for clause in clauses if clause):
        if isinstance(table, exp.Table | exp.Subquery):
            found += [(table.alias_or_name, table), *_tables(table)]
        elif isinstance(table, WindowTable):
            found.append((table.alias or table.this.alias_or_name, table.this))
        elif table.alias and not isinstance(table, exp.Lateral | exp.Unnest):
            found.append((table.alias, table))
    return found
