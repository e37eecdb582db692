"""The expressions that Arroyo and Flink write with keywords, read as plain calls."""

import re
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax.nodes import syntax_call
from tailrace.compiler.syntax.parser import QueryParser

_CLOCK_UNITS = ("DAY", "HOUR", "MINUTE", "SECOND")
_MONTH_UNITS = ("YEAR", "MONTH")


class DialectParser(QueryParser):
    """The part of the parser that reads Flink's and Arroyo's keyword expressions."""

    FUNCTION_PARSERS: ClassVar = QueryParser.FUNCTION_PARSERS | {
        "FLOOR": lambda self: self._parse_rounding("floor"),
        "CEIL": lambda self: self._parse_rounding("ceil"),
        "CEILING": lambda self: self._parse_rounding("ceiling"),
        "TIMESTAMPADD": lambda self: self._parse_call_with_unit("timestampadd"),
        "TIMESTAMPDIFF": lambda self: self._parse_call_with_unit("timestampdiff"),
        "UNIX_TIMESTAMP": lambda self: self._end_call(
            "unix_timestamp", self._arguments() or [syntax_call("now")]
        ),
        "CURRENT_TIMESTAMP": lambda self: self._parse_clock("now"),
        "CURRENT_TIME": lambda self: self._parse_clock("current_localtime"),
        "NVL": lambda self: self._end_call("ifnull", self._arguments()),
        "OVERLAY": lambda self: self._parse_overlay_call(),
        "STRUCT": lambda self: self._parse_struct_call(),
        "JSON_VALUE": lambda self: self._parse_json_value_call(),
        "JSON_OBJECT": lambda self: self._parse_json_object_call(),
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar = QueryParser.NO_PAREN_FUNCTION_PARSERS | {
        "MAP": lambda self: self._parse_map_or_name()
    }
    # DuckDB's CURRENT_TIME has a zone, which no column can hold.
    NO_PAREN_FUNCTIONS: ClassVar = QueryParser.NO_PAREN_FUNCTIONS | {
        TokenType.CURRENT_TIME: exp.Localtime
    }
    RANGE_PARSERS: ClassVar = QueryParser.RANGE_PARSERS | {
        TokenType.IRLIKE: lambda self, this: syntax_call(
            "regexp_like",
            this,
            self.required(self._parse_bitwise(), "a pattern"),
            exp.Literal.string("i"),
        )
    }
    _types_open = 0

    def _arguments(self) -> list[exp.Expr]:
        return self._parse_csv(self._parse_disjunction)

    def _unit(self) -> exp.Expr:
        token = self._curr
        if not token.text.isidentifier():
            self.fail("Expected a unit, such as HOUR.")
        self._advance()
        return exp.Literal.string(token.text.lower().removeprefix("sql_tsi_")).update_positions(
            token
        )

    def _parse_rounding(self, name: str) -> exp.Expr:
        arguments = self._arguments()
        if self._match_text_seq("TO"):
            arguments.append(self._unit())
        return self._end_call(name, arguments)

    def _parse_call_with_unit(self, name: str) -> exp.Expr:
        unit = self._unit()
        self.expect(",")
        return self._end_call(name, [unit, *self._arguments()])

    def _parse_clock(self, name: str) -> exp.Expr:
        self._match(TokenType.NUMBER)
        return self._end_call(name, [])

    def _parse_overlay_call(self) -> exp.Expr:
        arguments = self._arguments()
        if self._match_text_seq("PLACING"):
            arguments.append(self.value())
            self.expect("FROM")
            arguments.append(self.value())
            if self._match(TokenType.FOR):
                arguments.append(self.value())
        return self._end_call("overlay", arguments)

    def _parse_struct_call(self) -> exp.Expr:
        arguments: list[exp.Expr] = []
        while not arguments or self._match(TokenType.COMMA):
            value, name = self.value(), f"c{len(arguments) // 2}"
            if self._match(TokenType.ALIAS):
                name = self.required(self._parse_id_var(), "a name").name
            arguments += [exp.Literal.string(name), value]
        return self._end_call("named_struct", arguments)

    def _parse_map_or_name(self) -> exp.Expr | None:
        column = exp.Column(this=exp.to_identifier(self._prev.text).update_positions(self._prev))
        if self._match(TokenType.L_BRACKET):
            arguments = self._arguments()
            self.expect("]")
            if len(arguments) == 1:
                return exp.Bracket(this=column, expressions=arguments)
            return syntax_call("make_map", *arguments)
        if self._curr.token_type in (TokenType.L_PAREN, TokenType.L_BRACE):
            return self._parse_map()
        self._retreat(self._index - 1)
        return None

    def _parse_json_value_call(self) -> exp.Expr:
        arguments = self._arguments()
        returned = None
        if self._match_text_seq("RETURNING"):
            returned = self.required(self._parse_types(), "a type")
        defaults: dict[str, exp.Expr] = {}
        while self._match_texts(("NULL", "ERROR", "DEFAULT")):
            word, default = self._prev.text.upper(), exp.Null()
            failure = syntax_call("error", exp.Literal.string("JSON_VALUE found no value"))
            chosen = self.value() if word == "DEFAULT" else failure if word == "ERROR" else default
            self.expect("ON")
            if not self._match_texts(("EMPTY", "ERROR")):
                self.fail("Expected EMPTY or ERROR.")
            defaults[self._prev.text.upper()] = chosen
        if returned or defaults:
            arguments += [defaults.get(case, exp.Null()) for case in ("EMPTY", "ERROR")]
        call = self._end_call("json_value", arguments)
        return exp.Cast(this=call, to=returned) if returned else call

    def _parse_json_object_call(self) -> exp.Expr:
        arguments: list[exp.Expr] = []
        while self._curr.token_type != TokenType.R_PAREN:
            if self._next.token_type in (TokenType.STRING, TokenType.VAR, TokenType.IDENTIFIER):
                self._match_text_seq("KEY")
            arguments.append(self.value())
            if self._match_text_seq("VALUE") or self._match(TokenType.COLON):
                arguments.append(self.value())
            if not self._match(TokenType.COMMA):
                break
        self._match_text_seq("NULL", "ON", "NULL")
        return self._end_call("json_object", arguments)

    def _parse_is(self, this: exp.Expr | None) -> exp.Expr | None:
        negated = self._match_pair(TokenType.NOT, TokenType.JSON)
        if this is None or not (negated or self._match(TokenType.JSON)):
            return super()._parse_is(this)
        has_kind = self._match_texts(("VALUE", "SCALAR", "ARRAY", "OBJECT"))
        test = syntax_call(
            "is_json", this, exp.Literal.string(self._prev.text if has_kind else "value")
        )
        return exp.Paren(this=exp.Not(this=test)) if negated else test

    def _parse_type(
        self, parse_interval: bool = True, fallback_to_identifier: bool = False
    ) -> exp.Expr | None:
        word, following = self._curr, self._next
        if word.token_type == TokenType.VAR and word.text in ("x", "X"):
            if following.token_type == TokenType.STRING and following.start == word.end + 1:
                if not re.fullmatch("(?:[0-9a-fA-F]{2})*", following.text):
                    self.fail("Expected pairs of hexadecimal digits, as in X'0A1B'.")
                self._advance(2)
                return self._parse_column_ops(
                    syntax_call("unhex", exp.Literal.string(following.text))
                )
        elif not fallback_to_identifier and self._only_looks_like_a_type():
            return self._parse_column()
        return super()._parse_type(parse_interval, fallback_to_identifier)

    def _only_looks_like_a_type(self) -> bool:
        """As do `map < 3`, `text[1]`, `MAP['a', 1]` and `struct(1)` in an expression."""
        kind, following = self._curr.token_type, self._next.token_type
        if following == TokenType.L_BRACKET:
            return kind in self.TYPE_TOKENS and kind != TokenType.ARRAY
        if following == TokenType.L_PAREN:
            return self._curr.text.upper() == "STRUCT"
        return following == TokenType.LT and kind in self.NESTED_TYPE_TOKENS

    def _parse_bracket(self, this: exp.Expr | None = None) -> exp.Expr | None:
        """sqlglot takes `list[1]` and `t.array[1]` for new arrays."""
        if this and self._curr.token_type == TokenType.L_BRACKET:
            is_bare = self._prev.token_type == TokenType.ARRAY and not this.args.get("table")
            is_keyword = is_bare and isinstance(this, exp.Column | exp.Identifier)
            if this.name.upper() in self.ARRAY_CONSTRUCTORS and not is_keyword:
                this = exp.Paren(
                    this=exp.Column(this=this) if type(this) is exp.Identifier else this
                )
        return super()._parse_bracket(this)

    def _parse_types(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        """Flink lets the members of a type be NOT NULL, or have a description."""
        if self._curr.text.upper() == "MULTISET" and self._next.token_type == TokenType.LT:
            raise SqlError("MULTISET is not supported.", self.offset, "Write MAP<T, INT>.")
        self._types_open += 1
        try:
            parsed: exp.Expr | None = super()._parse_types(*args, **kwargs)
        finally:
            self._types_open -= 1
        if parsed and self._types_open:
            self._match_text_seq("NOT", "NULL")
            self._match(TokenType.NULL)
            if kwargs.get("schema"):
                self._match(TokenType.STRING)
        return parsed

    def _parse_interval(
        self, require_interval: bool = True, parse_function_unit: bool = True
    ) -> exp.Interval | None:
        """`INTERVAL '1 02:03' DAY TO MINUTE` becomes `INTERVAL '1 DAY 02 HOUR 03 MINUTE'`."""
        at = self.offset
        interval = super()._parse_interval(require_interval, parse_function_unit)
        first = interval.text("unit") if interval else ""
        units = _MONTH_UNITS if first in _MONTH_UNITS else _CLOCK_UNITS
        last = self._next.text.upper()
        if (
            not interval
            or first not in units
            or last not in units
            or self._curr.text.upper() != "TO"
        ):
            return interval
        self._advance(2)
        if self._match_pair(TokenType.L_PAREN, TokenType.NUMBER):
            self.expect(")")
        spanned = units[units.index(first) : units.index(last) + 1]
        shape = "[-: ]".join(r"(\d+(?:\.\d+)?)" if u == "SECOND" else r"(\d+)" for u in spanned)
        parts = re.fullmatch(f"([-+]?){shape}", interval.this.name.strip())
        if not parts or not spanned:
            raise SqlError(
                f"This is not an interval of {first} TO {last}.",
                at,
                "Write INTERVAL '1 02:03:04' DAY TO SECOND, or INTERVAL '1-6' YEAR TO MONTH.",
            )
        sign, *amounts = parts.groups()
        words = (f"{sign.strip('+')}{n} {unit}" for n, unit in zip(amounts, spanned, strict=True))
        return exp.Interval(this=exp.Literal.string(" ".join(words)))
