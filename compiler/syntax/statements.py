"""Parses a script into its statements."""

import difflib
from collections.abc import Callable, Mapping
from typing import NoReturn

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.compiler.errors import SqlError
from tailrace.compiler.syntax import ast, like
from tailrace.compiler.syntax.ast import Name
from tailrace.compiler.syntax.definitions import Definitions
from tailrace.compiler.syntax.dialect_forms import DialectParser
from tailrace.compiler.syntax.hints import attach_ttl_hints
from tailrace.compiler.syntax.nodes import WINDOW_LENGTHS, start_of
from tailrace.compiler.syntax.parser import DIALECT, SyntaxFault
from tailrace.compiler.syntax.script_secrets import unseal_values
from tailrace.compiler.syntax.sources import Sources
from tailrace.dataflow.secrets.references import ENV_REFERENCE

_STATEMENTS = "A script has CREATE TABLE, CREATE VIEW and INSERT INTO, or ends in one SELECT."
_QUERY_STARTS = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.L_PAREN)
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING", "UNION")
_OTHER_STATEMENTS = {
    *("ALTER", "ATTACH", "BEGIN", "CALL", "COMMIT", "COPY", "DELETE", "DESCRIBE", "DROP"),
    *("EXECUTE", "EXPLAIN", "INSTALL", "LOAD", "MERGE", "PIVOT", "PRAGMA", "RESET"),
    *("SHOW", "SUMMARIZE", "TRUNCATE", "UNPIVOT", "UPDATE", "USE", "VALUES"),
}
_CONSTRAINTS = ("FOREIGN KEY", "UNIQUE", "CHECK", "CONSTRAINT", "DEFAULT", "REFERENCES", "COLLATE")


def parse_script(
    text: str, variables: Mapping[str, str], includes: Mapping[str, str] | None = None
) -> list[ast.Statement]:
    """Parse a script, with its variables filled in and its INCLUDEs, LIKEs and macros expanded."""
    return parse_sources(Sources(text, includes or {}), variables)


def parse_sources(sources: Sources, variables: Mapping[str, str]) -> list[ast.Statement]:
    """Do as `parse_script` does, for a caller that needs to know which file an error is in."""
    parser, definitions = _StatementParser(dialect=DIALECT), Definitions()
    statements: list[ast.Statement] = []
    for tokens in sources.statements(variables):
        is_included = bool(sources.file_at(tokens[0].start).name)
        for written in parser.statements(tokens, sources.text):
            statements += definitions.written_out(written, is_included=is_included)
    if not (statements or definitions.has_macros):
        raise SqlError("The script is empty.", 0, _STATEMENTS)
    for statement in statements:
        if isinstance(statement, ast.CreateView | ast.Insert | ast.Select):
            attach_ttl_hints(statement.query)
    return statements


class _StatementParser(DialectParser):
    def statements(self, tokens: list[Token], text: str) -> list[ast.Written]:
        """One, except that CREATE TABLE ... AS is a CREATE TABLE and an INSERT."""
        unseal_values(tokens)
        self.start(tokens, text)
        try:
            statement = self._any_statement()
            filling = self._filling(statement) if isinstance(statement, ast.CreateTable) else []
            if self._curr:
                self._refuse_the_rest()
        except SyntaxFault as fault:
            raise fault.error from None
        except (ParseError, AttributeError, IndexError, TypeError, ValueError):
            # Some of sqlglot's rules take for granted that what they need is there.
            raise SqlError("Syntax error.", self.offset) from None
        self._check_environment_references(statement)
        return [statement, *filling]

    def _refuse_the_rest(self) -> NoReturn:
        if self._curr.text.upper() in ("CREATE", "INCLUDE", "INSERT", "SELECT"):
            self.fail("End the statement before this with ';'.")
        # A misspelt keyword may have passed for an alias, one token back.
        for token in (self._curr, self._prev):
            word = token.text.upper()
            alike = [clause for clause in _CLAUSES if clause[0] == word[:1] and clause != word]
            nearest = difflib.get_close_matches(word, alike, n=1, cutoff=0.75)
            if token.token_type == TokenType.VAR and nearest:
                self._retreat(self._tokens.index(token))
                self.fail(f"Did you mean {nearest[0]}?")
        self.fail()

    def _check_environment_references(self, statement: ast.Written) -> None:
        options = statement.options.values() if isinstance(statement, ast.CreateTable) else ()
        values = {option.value_at for option in options}
        for token in self._tokens:
            written = ENV_REFERENCE.findall(self.sql, token.start, token.end + 1)
            if written and token.start not in values:
                raise SqlError(
                    "${env:...} is allowed only in the value of a table's option.",
                    token.start,
                    "Write ${name} and pass --set name=VALUE.",
                )
            if token.start in values and written != ENV_REFERENCE.findall(token.text):
                raise SqlError(
                    "A --set value cannot put ${env:...} into an option.",
                    token.start,
                    "Write the ${env:...} in the script itself.",
                )

    def _any_statement(self) -> ast.Written:
        if self._match_text_seq("CREATE"):
            return self._create()
        if self._match_text_seq("INSERT") or self._match_text_seq("EXECUTE", "INSERT"):
            return self._insert()
        if self._match_text_seq("SET"):
            name = self._key("a setting's name")
            if not self._match_texts(("=", "TO")):
                self.fail("Expected '=', as in SET state_ttl = '7 days'.")
            value_at = self.offset
            return ast.Setting(name, self._option_value(name), value_at)
        if (word := self._curr.text.upper()) in _OTHER_STATEMENTS:
            raise SqlError(f"{word} is not supported.", self.offset, _STATEMENTS)
        if self._curr.token_type not in _QUERY_STARTS:
            self.fail(_STATEMENTS)
        return ast.Select(self._query())

    def _parse_statement(self) -> exp.Expr | None:
        """sqlglot asks for a statement in and after a WITH clause; only a query will do."""
        if self._curr.text.upper() == "INSERT":
            self.fail("Write INSERT INTO name WITH ... SELECT ...")
        return self._query()

    def _query(self) -> exp.Expr:
        if self._curr.token_type == TokenType.VALUES:
            return self.required(self._parse_derived_table_values(), "VALUES")
        if self._curr.token_type not in _QUERY_STARTS:
            self.fail("Expected a SELECT.")
        query = self.required(self._parse_select(nested=True, table=True), "a SELECT")
        return self.required(
            self._parse_query_modifiers(self._parse_set_operations(query)), "a SELECT"
        )

    def _name(self, what: str) -> Name:
        at = self.offset
        if self._curr.token_type != TokenType.IDENTIFIER and not self._curr.text.isidentifier():
            self.fail(f"Expected {what}.")
        if self._curr.token_type == TokenType.STRING or not self._curr.text:
            self.fail(f"Expected {what}, bare or in double quotes.")
        self._advance()
        return Name(self._prev.text, at)

    def _column_names(self) -> list[Name]:
        is_list = self._curr.token_type == TokenType.L_PAREN
        is_query = self._next.token_type in _QUERY_STARTS
        return self._listed_columns() if is_list and not is_query else []

    def _insert(self) -> ast.Insert:
        self.expect("INTO")
        return ast.Insert(self._name("a table's name"), self._column_names(), self._query())

    def _create(self) -> ast.Written:
        self._match_text_seq("OR", "REPLACE")  # A second definition is still refused.
        self._match_texts(("TEMPORARY", "TEMP"))
        if self._match_text_seq("WORKFLOW"):
            return self._workflow()
        # DuckDB also calls a macro a FUNCTION. Flink's FUNCTION names a class, and has no brackets.
        has_brackets = any(token.token_type == TokenType.L_PAREN for token in self._tokens)
        if self._match_text_seq("MACRO") or (has_brackets and self._match_text_seq("FUNCTION")):
            return self._macro()
        if not self._match_texts(("TABLE", "VIEW")):
            self.fail("Expected TABLE, VIEW, MACRO or WORKFLOW.")
        is_view = self._prev.text.upper() == "VIEW"
        self._match_text_seq("IF", "NOT", "EXISTS")
        name = self._name("a name")
        if is_view:
            columns = self._column_names()
            self._skip_comment()
            self.expect("AS")
            return ast.CreateView(name, columns, self._query())

        table = ast.CreateTable(name)
        if self._match(TokenType.L_PAREN):
            self._list(lambda: self._table_element(table))
        self._skip_comment()
        self._like(table)
        self._partitioning(table)
        self._options(table)
        self._partitioning(table)
        self._like(table)
        return table

    def _like(self, table: ast.CreateTable) -> bool:
        if not self._match_text_seq("LIKE"):
            return False
        if table.like:
            raise SqlError("A table can be LIKE only one other.", self._prev.start)
        table.like = ast.Like(self._name("a table's name"), {})
        has_brackets = self._match(TokenType.L_PAREN)
        while self._match_texts(("INCLUDING", "EXCLUDING", "OVERWRITING")):
            rule = self._prev.text.upper()
            parts = like.OVERWRITABLE if rule == "OVERWRITING" else like.PARTS
            if not self._match_texts(parts):
                self.fail(f"Expected one of {', '.join(parts)}.")
            if (part := self._prev.text.upper()) in table.like.rules:
                raise SqlError(f"This LIKE names {part} twice.", self._prev.start, "Keep one.")
            table.like.rules[part] = rule
            if has_brackets:
                self._match(TokenType.COMMA)
        if has_brackets and not self._match(TokenType.R_PAREN):
            self.fail("Expected INCLUDING, EXCLUDING, OVERWRITING or ')'.")
        return True

    def _macro(self) -> ast.CreateMacro:
        self._match_text_seq("IF", "NOT", "EXISTS")
        name = self._name("a name")
        is_syntax = name.key.upper() in (*self.FUNCTION_PARSERS, *self.NO_PAREN_FUNCTION_PARSERS)
        if is_syntax or name.key in (*WINDOW_LENGTHS, "unnest"):
            raise SqlError(f"'{name.text}' is part of SQL's syntax.", name.at, "Rename the macro.")
        parameters: dict[str, ast.Parameter] = {}
        self.expect("(")
        self._list(lambda: self._macro_parameter(parameters))
        self.expect("AS")
        if self._curr.token_type == TokenType.TABLE:
            raise SqlError("A table macro is not supported.", self.offset, "Use CREATE VIEW.")
        body = self.value()
        if self._curr.token_type == TokenType.COMMA:
            advice = "Give each its own name, or give parameters defaults."
            raise SqlError("A macro with overloads is not supported.", self.offset, advice)
        return ast.CreateMacro(name, list(parameters.values()), body)

    def _macro_parameter(self, parameters: dict[str, ast.Parameter]) -> None:
        name = self._name("a parameter's name")
        if name.key in parameters:
            raise SqlError(f"There are two parameters '{name.text}'.", name.at, "Rename one.")
        kind = self._parse_types()
        default = self.value() if self._match_set((TokenType.COLON_EQ, TokenType.FARROW)) else None
        if default is None and any(each.default for each in parameters.values()):
            message = f"'{name.text}' has no default, but follows a parameter that has one."
            raise SqlError(message, name.at, "Put those with defaults last.")
        parameters[name.key] = ast.Parameter(name, kind, default)

    def _workflow(self) -> ast.CreateWorkflow:
        self._match_text_seq("IF", "NOT", "EXISTS")
        name = self._name("a name")
        self.expect("ON")
        workflow = ast.CreateWorkflow(name, self._name("the name of a table or view"))
        if self._match_text_seq("TRIGGERS"):
            self.expect("(")
            what = "an event type in single quotes, as in 'user.created'"
            self._list(lambda: workflow.triggers.append(self._string(what)))
        self.expect("STAGES")
        self.expect("(")
        if self._curr.token_type == TokenType.R_PAREN:
            self.fail("A workflow needs a stage.")
        self._list(lambda: workflow.stages.append(self._stage()))
        self._options(workflow)
        return workflow

    def _string(self, what: str) -> Name:
        if not self._match(TokenType.STRING):
            self.fail(f"Expected {what}.")
        return Name(self._prev.text, self._prev.start)

    def _stage(self) -> ast.StageDefinition:
        stage = ast.StageDefinition(self._name("a stage's name"), [])
        if self._match_text_seq("AFTER"):
            if self._match(TokenType.L_PAREN):
                self._list(lambda: stage.after.append(self._name("a stage's name")))
            else:
                stage.after.append(self._name("a stage's name"))
        return stage

    def _filling(self, table: ast.CreateTable) -> list[ast.Insert]:
        if not self._match_text_seq("AS"):
            return []
        if table.columns:
            raise SqlError(
                "CREATE TABLE ... AS takes its columns from the query.",
                table.columns[0].name.at,
                "Leave these out, or create the table and then INSERT INTO it.",
            )
        return [ast.Insert(table.name, [], self._query())]

    def _partitioning(self, table: ast.CreateTable) -> None:
        at = self.offset
        if self._match_text_seq("PARTITIONED", "BY") or self._match_text_seq("PARTITIONED BY"):
            fields = ",".join(name.text for name in self._listed_columns())
            self._add_option(table, ast.Option(Name("partitioning.fields", at), fields, at))

    def _listed_columns(self) -> list[Name]:
        self.expect("(")
        names = self._parse_csv(lambda: self._name("a column's name"))
        self.expect(")")
        return names

    def _primary_key(self, table: ast.CreateTable, column: Name | None = None) -> bool:
        at, start = self.offset, self._index
        if self._match(TokenType.CONSTRAINT):
            self._advance()
        if not self._match(TokenType.PRIMARY_KEY):
            self._retreat(start)
            return False
        if table.primary_key:
            raise SqlError(
                "A table has only one PRIMARY KEY.",
                at,
                "For several columns, write PRIMARY KEY (a, b).",
            )
        table.primary_key = [column] if column else self._listed_columns()
        self._match_text_seq("NOT", "ENFORCED")
        return True

    def _list(self, parse_item: Callable[[], None]) -> None:
        """Items up to a closing bracket. A comma may follow the last."""
        while not self._match(TokenType.R_PAREN):
            parse_item()
            if not self._match(TokenType.COMMA) and self._curr.token_type != TokenType.R_PAREN:
                self.fail("Expected ',' or ')'.")

    def _skip_comment(self) -> bool:
        return bool(self._match_pair(TokenType.COMMENT, TokenType.STRING))

    def _refuse_constraint(self) -> None:
        if self._match_texts(_CONSTRAINTS, advance=False):
            raise SqlError(
                f"{self._curr.text.upper()} is not supported.",
                self.offset,
                "Leave it out: the only constraints are NOT NULL and PRIMARY KEY.",
            )

    def _table_element(self, table: ast.CreateTable) -> None:
        if self._match_text_seq("WATERMARK", "FOR"):
            member = self.value() if self._next.token_type == TokenType.DOT else None
            name = Name(member.sql(), start_of(member)) if member else self._name("a column's name")
            if table.watermark:
                raise SqlError("A table has only one WATERMARK.", name.at, "Remove one of them.")
            expression = self.value() if self._match_text_seq("AS") else None
            table.watermark = ast.Watermark(name, expression, member)
            return
        is_type_next = self._next.token_type in self.TYPE_TOKENS
        if self._primary_key(table) or (not is_type_next and self._like(table)):
            return
        if not is_type_next:
            self._refuse_constraint()
        column = ast.ColumnDefinition(self._name("a column's name"))
        table.columns.append(column)
        if self._curr.text.upper() not in ("AS", "GENERATED"):
            column.type = self.required(self._parse_types(), "the column's type")
        while (
            self._column_attribute(column)
            or self._primary_key(table, column.name)
            or self._json_key(table, column.name)
        ):
            pass
        self._refuse_constraint()

    def _json_key(self, table: ast.CreateTable, column: Name) -> bool:
        """`WITH ('json.key' = 'T')` after a column is the table's option 'json.key.COLUMN'."""
        if not self._match_texts(("WITH", "OPTIONS")):
            return False
        usage = f"A column takes one option: {column.text} ... WITH ('json.key' = 'KEY')."
        if not self._match(TokenType.L_PAREN):
            self.fail(usage)
        name = self._key("an option's name")
        if name.text != "json.key":
            raise SqlError(usage, name.at, "Other options belong to the table.")
        if not self._match(TokenType.EQ):
            self.fail(usage)
        name, value_at = Name(f"json.key.{column.text}", name.at), self.offset
        self._add_option(table, ast.Option(name, self._option_value(name), value_at))
        if not self._match(TokenType.R_PAREN):
            self.fail(usage)
        return True

    def _column_attribute(self, column: ast.ColumnDefinition) -> bool:
        is_stored = column.is_stored
        if self._match_text_seq("NOT", "NULL"):
            column.not_null = True
        elif is_stored and (
            self._match_text_seq("AS") or self._match_text_seq("GENERATED", "ALWAYS", "AS")
        ):
            column.computed = self.value()
        elif is_stored and self._match_text_seq("METADATA"):
            column.metadata = column.name
            if self._match_text_seq("FROM"):
                column.metadata = self._string("a key in quotes, as in METADATA FROM 'offset'")
        elif is_stored or not self._match_texts(("VIRTUAL", "STORED")):
            return bool(self._match(TokenType.NULL)) or self._skip_comment()
        return True

    def _key(self, what: str) -> Name:
        at = self.offset
        if self._match(TokenType.STRING):
            return Name(self._prev.text, at)
        words = self._parse_csv(lambda: self._name(what), sep=TokenType.DOT)
        return Name(".".join(word.key for word in words), at)

    def _options(self, holder: ast.CreateTable | ast.CreateWorkflow) -> None:
        if self._match_text_seq("WITH"):
            self.expect("(")
            self._list(lambda: self._option(holder))

    def _option(self, table: ast.CreateTable | ast.CreateWorkflow) -> None:
        name = self._key("an option's name")
        if not self._match(TokenType.EQ):
            self.fail("Expected '='. Put a name that has a dash in quotes.")
        value_at = self.offset
        self._add_option(table, ast.Option(name, self._option_value(name), value_at))

    def _add_option(self, table: ast.CreateTable | ast.CreateWorkflow, option: ast.Option) -> None:
        name = option.name
        if name.text in table.options:
            raise SqlError(
                f"The option '{name.text}' is given twice.", name.at, "Remove one of them."
            )
        table.options[name.text] = option

    def _option_value(self, name: Name) -> str:
        if self._match_pair(TokenType.DASH, TokenType.NUMBER):
            return f"-{self._prev.text}"
        if self._match_pair(TokenType.INTERVAL, TokenType.STRING):
            amount = self._prev.text
            return f"{amount} {self._prev.text}" if self._match(TokenType.VAR) else amount
        if self._match_set((TokenType.STRING, TokenType.NUMBER, TokenType.IDENTIFIER)):
            return self._prev.text
        if not self._match_set((TokenType.TRUE, TokenType.FALSE)):
            self.fail(f"Put the value in single quotes: {name.text} = '...'.")
        return self._prev.text.lower()
