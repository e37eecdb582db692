"""sqlglot's DuckDB parser, changed to keep positions and to leave expressions as written."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.nodes import (
    SPAN,
    WINDOW_LENGTHS,
    FileTable,
    WindowTable,
    syntax_call,
    window_parameters,
)
from tailrace.compiler.syntax.tokens import too_deep

_INTERVAL_UNITS = {
    f"{unit}{plural}": unit
    for unit in (
        *("MICROSECOND", "MILLISECOND", "SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH"),
        *("QUARTER", "YEAR", "DECADE", "CENTURY", "MILLENNIUM"),
    )
    for plural in ("", "S")
}
_INTERVAL_STARTS = (TokenType.STRING, TokenType.NUMBER, TokenType.L_PAREN)
# sqlglot tries some forms twice, so nesting them takes exponential time.
_STEPS_PER_TOKEN = 100


class _Dialect(DuckDB):
    def to_json_path(self, path: exp.Expr | None) -> exp.Expr | None:
        return path


DIALECT = _Dialect()


class SyntaxFault(ParseError):
    """Carries an SqlError through sqlglot, which catches ParseError to try another reading."""

    def __init__(self, error: SqlError) -> None:
        super().__init__(error.message)
        self.error = error


def _spanned(parse: Callable[..., Any], *, nests: bool = False) -> Any:
    """Make a parsing method record the text that its node covers."""

    def spanned(self: "QueryParser", *args: Any, **kwargs: Any) -> Any:
        start, index = self.offset, self._index
        self.steps_left -= 1
        self.depth += nests
        if self.depth > limits.NESTING + 2 or self.steps_left < 0:
            raise too_deep(start)
        try:
            result = parse(self, *args, **kwargs)
        finally:
            self.depth -= nests
        node = result[0] if isinstance(result, list) and result else result
        if isinstance(node, exp.Expr) and self._index > index:
            node.meta[SPAN] = (start, self._prev.end + 1)
        return result

    return spanned


class QueryParser(DuckDBParser):
    """Parses queries and expressions, and notes where each node is in the text."""

    # sqlglot would translate the calls that it knows, not always into the same meaning.
    FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {
        name: DuckDBParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")
    } | {
        "EXTRACT": lambda self: self._parse_extract_call(),
        "POSITION": lambda self: self._parse_position_call(),
        "SUBSTRING": lambda self: self._parse_substring_call(),
        "TRIM": lambda self: self._parse_trim_call(),
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {
        name: DuckDBParser.NO_PAREN_FUNCTION_PARSERS[name] for name in ("ANY", "CASE", "MAP", "@")
    }
    NO_PAREN_FUNCTIONS: ClassVar = {
        kind: DuckDBParser.NO_PAREN_FUNCTIONS[kind]
        for kind in (
            TokenType.CURRENT_DATE,
            TokenType.CURRENT_TIME,
            TokenType.CURRENT_TIMESTAMP,
            TokenType.LOCALTIME,
            TokenType.LOCALTIMESTAMP,
        )
    }
    FUNC_TOKENS: ClassVar = {*DuckDBParser.FUNC_TOKENS, TokenType.SESSION}
    SUBQUERY_TOKENS: ClassVar = {*DuckDBParser.SUBQUERY_TOKENS, TokenType.VALUES}
    # As in DuckDB, `->` always reads JSON.
    LAMBDAS: ClassVar = {TokenType.FARROW: DuckDBParser.LAMBDAS[TokenType.FARROW]}

    def start(self, tokens: list[Token], text: str) -> None:
        self.reset()
        self.sql, self._tokens, self._tokens_size = text, tokens, len(tokens)
        self._advance(0)
        self.depth = 0
        self.steps_left = _STEPS_PER_TOKEN * len(tokens) + 10_000

    @property
    def offset(self) -> int:
        """Where the next token starts, or else where the statement ends."""
        return self._curr.start if self._curr else self._tokens[-1].end + 1

    def fail(self, advice: str = "") -> NoReturn:
        found = self.sql[self._curr.start : self._curr.end + 1][:40]
        place = f"at {found!r}" if self._curr else "at the end of the statement"
        raise SyntaxFault(SqlError(f"Syntax error {place}.", self.offset, advice))

    def raise_error(self, message: str, token: Token | None = None) -> NoReturn:
        if message.startswith("Required keyword"):
            self.fail("Something is missing before this.")
        if token and token is not self._prev and token in self._tokens:
            self._retreat(self._tokens.index(token))
        expected = message.partition(" but got")[0].partition(", got")[0].rstrip(".")
        self.fail("" if "<" in expected else f"{expected.replace('Expecting', 'Expected')}.")

    def expect(self, *words: str) -> None:
        for word in words:
            if not self._match_text_seq(word):
                self.fail(f"Expected {word}." if word.isalpha() else f"Expected '{word}'.")

    def required(self, node: exp.Expr | None, what: str) -> exp.Expr:
        if node is None:
            self.fail(f"Expected {what}.")
        return node

    def value(self) -> exp.Expr:
        return self.required(self._parse_disjunction(), "an expression")

    def _warn_unsupported(self) -> NoReturn:
        """sqlglot calls this before it gives up and keeps the text as a Command."""
        self.fail()

    def _parse_hint(self) -> exp.Hint | None:
        if not self._match(TokenType.HINT):
            return None
        return exp.Hint(expressions=[self._prev.text, self._prev.start])

    _parse_unary = _spanned(DuckDBParser._parse_unary, nests=True)
    _parse_disjunction = _spanned(DuckDBParser._parse_disjunction)
    _parse_select = _spanned(DuckDBParser._parse_select)
    _parse_types = _spanned(DuckDBParser._parse_types, nests=True)
    _parse_with = _spanned(DuckDBParser._parse_with)
    _parse_into = _spanned(DuckDBParser._parse_into)
    _parse_join = _spanned(DuckDBParser._parse_join)
    _parse_lateral = _spanned(DuckDBParser._parse_lateral)
    _parse_pivot = _spanned(DuckDBParser._parse_pivot)
    _parse_version = _spanned(DuckDBParser._parse_version)
    _parse_table_sample = _spanned(DuckDBParser._parse_table_sample)
    _parse_group = _spanned(DuckDBParser._parse_group)
    _parse_grouping_sets = _spanned(DuckDBParser._parse_grouping_sets)
    _parse_having = _spanned(DuckDBParser._parse_having)
    _parse_qualify = _spanned(DuckDBParser._parse_qualify)
    _parse_window_clause = _spanned(DuckDBParser._parse_window_clause)
    _parse_order = _spanned(DuckDBParser._parse_order)
    _parse_limit = _spanned(DuckDBParser._parse_limit)
    _parse_offset = _spanned(DuckDBParser._parse_offset)

    def parse_set_operation(self, *args: Any, **kwargs: Any) -> exp.SetOperation | None:
        keyword_at = self.offset
        operation = super().parse_set_operation(*args, **kwargs)
        if operation:
            operation.meta["keyword_at"] = keyword_at
        return operation

    def _parse_keys_of_cube(self, with_prefix: bool = False) -> exp.Expr | None:
        """sqlglot's own takes no comparison for a key."""
        if with_prefix or not self._match_set((TokenType.CUBE, TokenType.ROLLUP)):
            return super()._parse_cube_or_rollup(with_prefix)
        kind = exp.Cube if self._prev.token_type == TokenType.CUBE else exp.Rollup
        return kind(expressions=self._parse_wrapped_csv(self.value))

    _parse_cube_or_rollup = _spanned(_parse_keys_of_cube)

    def _parse_grouping_set(self) -> exp.Expr | None:
        return self._parse_grouping_element()

    def _parse_in(self, this: exp.Expr | None, alias: bool = False) -> exp.In:
        """VALUES of one column is a plain list, which needs no join. Of more, it is a subquery."""
        test = super()._parse_in(this, alias)
        if len(test.expressions) != 1 or not isinstance(values := test.expressions[0], exp.Values):
            return test
        rows = [row.expressions for row in values.expressions]
        if {*map(len, rows)} == {1} and not isinstance(this, exp.Tuple):
            return exp.In(this=this, expressions=[value for (value,) in rows])
        return exp.In(this=this, query=values)

    def _parse_table_alias(self, *args: Any, **kwargs: Any) -> exp.TableAlias | None:
        self._refuse_patterns()
        alias = super()._parse_table_alias(*args, **kwargs)
        self._refuse_patterns()
        return alias

    def _refuse_patterns(self) -> None:
        """DuckDB has no such keyword, so it would be read as an alias."""
        is_called = self._next.token_type == TokenType.L_PAREN
        if is_called and self._curr.text.upper() == "MATCH_RECOGNIZE":
            advice = "Compare neighbouring rows with LAG, or use an interval join."
            raise SqlError("MATCH_RECOGNIZE is not supported.", self.offset, advice)

    def _replace_lambda(
        self, node: exp.Expr | None, expressions: list[exp.Expr]
    ) -> exp.Expr | None:
        """Parameters stay columns, for the binder to resolve like any other name."""
        return node

    def _parse_type(
        self, parse_interval: bool = True, fallback_to_identifier: bool = False
    ) -> exp.Expr | None:
        kind = self._curr.token_type
        if (
            kind in self.TYPE_TOKENS
            and kind != TokenType.INTERVAL
            and self._next.token_type == TokenType.STRING
        ):
            # sqlglot reads TIMESTAMP '...'::DATE with the two casts the wrong way round.
            to = self._parse_types()
            return self._parse_column_ops(exp.Cast(this=self._parse_primary(), to=to))
        return super()._parse_type(parse_interval, fallback_to_identifier)

    def _parse_interval(
        self, require_interval: bool = True, parse_function_unit: bool = True
    ) -> exp.Interval | None:
        """sqlglot's own splits the string and takes any following word for a unit."""
        if (
            self._curr.token_type != TokenType.INTERVAL
            or self._next.token_type not in _INTERVAL_STARTS
        ):
            return None
        self._advance()
        amount = self.required(self._parse_primary(), "an interval such as '5 seconds'")
        if self._match_texts(_INTERVAL_UNITS):
            unit = _INTERVAL_UNITS[self._prev.text.upper()]
            if self._match_pair(TokenType.L_PAREN, TokenType.NUMBER):  # Flink's DAY(3).
                self.expect(")")
            return exp.Interval(this=amount, unit=exp.var(unit))
        if not amount.is_string or amount.name.strip("+- ").replace(".", "").isdigit():
            self.fail("Expected the interval's unit, as in INTERVAL '5' SECOND.")
        return exp.Interval(this=amount)

    def _parse_extract_call(self) -> exp.Expr:
        part = self.required(self._parse_var_or_string() or self._parse_id_var(), "a date part")
        self.expect("FROM")
        return self._end_call("date_part", [exp.Literal.string(part.name.lower()), self.value()])

    def _parse_position_call(self) -> exp.Expr:
        needle = self.required(self._parse_bitwise(), "an expression")
        self.expect("IN")
        return self._end_call("strpos", [self.value(), needle])

    def _parse_substring_call(self) -> exp.Expr:
        arguments = self._parse_csv(self.value)
        if self._match(TokenType.FROM):
            arguments.append(self.value())
        if self._match(TokenType.FOR):
            arguments += [*[exp.Literal.number(1)] * (len(arguments) == 1), self.value()]
        return self._end_call("substring", arguments)

    def _parse_trim_call(self) -> exp.Expr:
        names = {"BOTH": "trim", "LEADING": "ltrim", "TRAILING": "rtrim"}
        name = names[self._prev.text.upper()] if self._match_texts(names) else "trim"
        arguments = [] if self._curr.token_type == TokenType.FROM else self._parse_csv(self.value)
        if self._match(TokenType.FROM):
            arguments.insert(0, self.value())
        return self._end_call(name, arguments)

    def _end_call(self, name: str, arguments: list[exp.Expr]) -> exp.Expr:
        if self._curr.token_type != TokenType.R_PAREN:
            self.fail("Expected ')'.")
        return syntax_call(name, *arguments)

    def _parse_any_table(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        table: exp.Expr
        if self._match(TokenType.STRING):
            table = FileTable(this=self._prev.text)
        elif self._match_pair(TokenType.TABLE, TokenType.L_PAREN):
            table = self._parse_window_table()
            self.expect(")")
        elif (
            self._next.token_type == TokenType.L_PAREN and self._curr.text.lower() in WINDOW_LENGTHS
        ):
            table = self._parse_window_table()
        else:
            return super()._parse_table(*args, **kwargs)
        table.set("alias", self._parse_table_alias())
        return table

    _parse_table = _spanned(_parse_any_table)

    def _parse_window_table(self) -> WindowTable:
        kind = self._curr.text.lower()
        if kind not in WINDOW_LENGTHS:
            raise SqlError(
                f"The table function {kind.upper()} is not supported.",
                self.offset,
                "Use a TUMBLE, HOP, CUMULATE or SESSION window.",
            )
        self._advance()
        self.expect("(")
        data = "TABLE name PARTITION BY key" if kind == "session" else "TABLE name"
        usage = f"Write {kind.upper()}({data}, DESCRIPTOR(time_column), {window_parameters(kind)})."
        table, time, partition, others = None, None, [], list[exp.Expr]()
        while not (table or time or others) or self._match(TokenType.COMMA):
            name = "DATA" if table is None else "TIMECOL" if time is None else ""
            if self._next.token_type == TokenType.FARROW:
                name = self._curr.text.upper()
                self._advance(2)
            if name == "DATA" and table is None:
                self._match(TokenType.TABLE)
                table = self.required(self._parse_table(), "a table")
                if kind == "session" and self._match(TokenType.PARTITION_BY):
                    partition = self._parse_session_keys()
            elif name == "TIMECOL" and time is None:
                if not self._match_text_seq("DESCRIPTOR", "("):
                    self.fail(usage)
                time = self.value()
                self.expect(")")
            else:
                value = self.value()
                others.append(exp.Kwarg(this=exp.var(name), expression=value) if name else value)
        if not (table and time) or len(others) < len(WINDOW_LENGTHS[kind]):
            self.fail(usage)
        self.expect(")")
        return WindowTable(
            this=table, kind=kind, time=time, partition=partition, expressions=others
        )

    def _parse_session_keys(self) -> list[exp.Expr]:
        """With or without brackets around them."""
        keys = [self.value()]
        while self._curr.token_type == TokenType.COMMA and not self._is_before_window_argument():
            self._advance()
            keys.append(self.value())
        return keys[0].expressions if len(keys) == 1 and isinstance(keys[0], exp.Tuple) else keys

    def _is_before_window_argument(self) -> bool:
        following = self._tokens[self._index + 1 : self._index + 3]
        is_named = any(token.token_type == TokenType.FARROW for token in following)
        return is_named or self._next.text.upper() == "DESCRIPTOR"

    def _parse_lambda(self, alias: bool = False) -> exp.Expr | None:
        """OFFSET is reserved, but is also the name of a window's argument."""
        if self._match_pair(TokenType.OFFSET, TokenType.FARROW):
            return exp.Kwarg(this=exp.var("offset"), expression=self.value())
        return super()._parse_lambda(alias)
