"""Turns a resolved expression into DuckDB SQL, and asks DuckDB for its type."""

import re

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
from sqlglot import exp
from sqlglot.errors import ErrorLevel, UnsupportedError
from sqlglot.generators.duckdb import DuckDBGenerator

from tailrace.compiler.bind.expressions import functions, python_calls
from tailrace.compiler.bind.expressions.functions import Kind
from tailrace.compiler.bind.expressions.names import Bound, bound, is_volatile, resolve, scalar_of
from tailrace.compiler.bind.expressions.sampled_uses import with_sample
from tailrace.compiler.bind.expressions.structs import named_like
from tailrace.compiler.dialects import translation
from tailrace.compiler.dialects.calls import DialectCall, fill
from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import (
    NULL,
    Column,
    Scalar,
    cast,
    combine,
    computed_type,
    digest,
    templates,
    types,
    udfs,
)
from tailrace.compiler.syntax.nodes import start_of, without_parentheses
from tailrace.compiler.syntax.parser import DIALECT
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.text import suggest

_TYPE_NAMES = (
    *("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT", "REAL", "DOUBLE"),
    *("DECIMAL", "TEXT", "VARCHAR", "STRING", "BLOB", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ"),
    "INTERVAL",
)
_TIMESTAMPS = {
    **dict.fromkeys(
        (exp.DType.TIMESTAMP, exp.DType.TIMESTAMPNTZ, exp.DType.DATETIME), exp.DType.TIMESTAMP
    ),
    **dict.fromkeys((exp.DType.TIMESTAMPTZ, exp.DType.TIMESTAMPLTZ), exp.DType.TIMESTAMPTZ),
    exp.DType.TIME: exp.DType.TIME,
}
_BYTES = (exp.DType.BINARY, exp.DType.VARBINARY)
_COMPARISONS = (
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Between, exp.In),
)
_CHOOSERS = ("coalesce", "ifnull", "nullif", "least", "greatest")
_CANDIDATES_SHOWN = 6
_TEMPLATE = "template"


def _call_sql(generator: DuckDBGenerator, call: exp.Anonymous) -> str:
    if template := call.meta.get(_TEMPLATE):
        arguments = [generator.sql(argument) for argument in call.expressions]
        return fill(template, arguments, [is_volatile(each) for each in call.expressions])
    return f"{call.name}({generator.expressions(call, flat=True)})"


class _Generator(DuckDBGenerator):
    TRANSFORMS = {  # noqa: RUF012 - sqlglot's own declaration
        **DuckDBGenerator.TRANSFORMS,
        Bound: lambda self, leaf: leaf.scalar.operand,
        exp.Anonymous: _call_sql,
        exp.Tuple: lambda self, row: f"row({self.expressions(row, flat=True)})",
        exp.Lambda: lambda self, function: (
            f"lambda {self.expressions(function, flat=True)}: {self.sql(function, 'this')}"
        ),
    }


def _sql(node: exp.Expr) -> str:
    generator = _Generator(dialect=DIALECT, comments=False, unsupported_level=ErrorLevel.RAISE)
    try:
        return generator.generate(node)
    except (UnsupportedError, ValueError) as error:
        raise SqlError(f"This is not supported: {error}", start_of(node)) from None


def declared_type(written: exp.Expr) -> pa.DataType:
    """The column type for a type that the script writes."""
    return _column_type(_duck_type(written), start_of(written))


def _duck_type(written: exp.Expr) -> DuckDBPyType:
    """DuckDB's type for a written one. Changes every timestamp to microseconds, in place."""
    for part in written.find_all(exp.DataType):
        if isinstance(part.this, exp.DType) and part.this in _TIMESTAMPS:
            part.set("this", _TIMESTAMPS[part.this])
            part.set("expressions", None)
        elif part.this in _BYTES:
            part.set("expressions", None)
        elif part.this == exp.DType.ARRAY and not part.expressions:
            raise SqlError("An array needs the type of its items.", start_of(part), "Write INT[].")
    try:
        return duck.connection().sql(f"SELECT CAST(NULL AS {_sql(written)})").types[0]
    except duckdb.Error as error:
        if unknown := re.search(r"Type with name (.+) does not exist", str(error)):
            name = unknown[1].strip('"')
            parts = [part for part in written.find_all(exp.Identifier) if part.name == name]
            at = start_of(parts[0] if parts else written)
            advice = suggest(name, _TYPE_NAMES, "usual types")
            raise SqlError(f"There is no type '{name}'.", at, advice) from None
        raise _refusal(error, written) from None


def _column_type(computed: DuckDBPyType, at: int) -> pa.DataType:
    try:
        return types.column_type(computed)
    except types.UnsupportedType as unsupported:
        raise SqlError(
            f"A column cannot have the type {unsupported}.", at, "Use or cast to TEXT instead."
        ) from None


def is_aggregate(node: exp.Expr) -> bool:
    """Whether a node is a call of an aggregate, with or without FILTER."""
    call = node.this if isinstance(node, exp.Filter) else node
    return isinstance(call, exp.Anonymous) and functions.kind_of(call.name) == Kind.AGGREGATE


def to_scalar(resolved: exp.Expr, place: str) -> Scalar:
    """Type an expression. `place` says where it stands, for when it holds an aggregate."""
    for node in resolved.walk():
        if is_aggregate(node):
            raise SqlError(
                f"An aggregate is not allowed in {place}.",
                start_of(node),
                "Aggregates belong in SELECT and HAVING, and cannot be nested.",
            )
        if isinstance(node, exp.Filter | exp.Distinct):
            raise SqlError("Only an aggregate takes FILTER or DISTINCT.", start_of(node))

    holder = exp.Paren(this=resolved.copy())
    for node in reversed(list(holder.bfs())):  # Inner ones first.
        if isinstance(node, exp.Cast):
            _check_cast(node)
        elif isinstance(node, exp.Anonymous) and (udf := udfs.called(node.name)):
            _bind_python_call(node, udf)
        elif isinstance(node, exp.Anonymous) and node.name in translation.FORMS:
            _translate(node)
        elif isinstance(node, exp.Interval):
            _check_literal(node)
        else:
            _convert_text_operands(node)
    return with_sample(_typed(without_parentheses(holder), start_of(resolved)), resolved)


def _typed(tree: exp.Expr, at: int) -> Scalar:
    if isinstance(tree, exp.Null):
        return NULL
    if isinstance(tree, Bound):
        return tree.scalar

    return _as_column_type(_untyped(tree), _type_of(tree), at)


def typed_template(untyped: Scalar) -> Scalar:
    """Give a type to a part of an expression that has already been checked."""
    return _as_column_type(untyped, computed_type(untyped), 0)


def _as_column_type(untyped: Scalar, computed: DuckDBPyType, at: int) -> Scalar:
    column_type = _column_type(computed, at)
    template, type_name = untyped.template, types.sql_name(column_type)
    if str(computed) != type_name:
        template = f"CAST({template} AS {type_name})"
    return combine(template, column_type, untyped)


def to_predicate(resolved: exp.Expr, place: str) -> Scalar:
    """Type a condition, and cast it to BOOLEAN. `place` names its clause."""
    value = to_scalar(resolved, place)
    if value.type not in (pa.bool_(), pa.null()) and not pa.types.is_integer(value.type):
        raise SqlError(
            f"{place} needs a BOOLEAN, but this is {types.sql_name(value.type)}.",
            start_of(resolved),
            "Compare it with something.",
        )
    return cast(value, pa.bool_())


def constant(written: exp.Expr, place: str) -> pa.Scalar:
    """Evaluate an expression that must be constant. `place` says what it is for."""
    value = to_scalar(resolve(written, None), place)
    udfs.refuse_calls(value.template, f"for {place}", "Write a constant.")
    if value.volatile:
        raise SqlError(f"{place.capitalize()} must be a constant.", start_of(written))
    return _evaluate(value.template, written)


def checked_cast(value: Scalar, target: pa.DataType, at: int, what: str) -> Scalar:
    """Cast a value to the type of `what`, or refuse if no value of its type can be cast."""
    value = named_like(value, target, at)
    if value.type != target and not types.can_cast(value.type, types.sql_name(target)):
        raise SqlError(
            f"{what} is {types.sql_name(target)}, and {types.sql_name(value.type)} "
            "cannot be cast to that.",
            at,
            _conversion_advice(types.sql_name(target)),
        )
    return cast(value, target)


def _conversion_advice(target: str) -> str:
    if target.startswith(("TIMESTAMP", "DATE")):
        return "For a number, give its unit: to_timestamp(seconds) or epoch_ms(milliseconds)."
    return "Convert it with a function, or change one of the types."


def _evaluate(sql: str, written: exp.Expr) -> pa.Scalar:
    try:
        return duck.connection().sql(f"SELECT {sql}").to_arrow_table().column(0)[0]
    except duckdb.Error as error:
        raise _refusal(error, written) from None


def _untyped(node: exp.Expr) -> Scalar:
    leaves = [leaf.scalar for leaf in node.find_all(Bound)]
    return combine(_sql(node), pa.null(), *leaves, volatile=is_volatile(node))


def _bind(node: exp.Expr) -> DuckDBPyType:
    """Ask DuckDB for a type. It knows no Python function, so a column stands in for each call."""
    value = _untyped(node)
    if templates.CALL_MARK in value.template:
        for call in templates.outermost_calls(templates.parse(value.template)):
            udf = udfs.by_name()[call.function or ""]
            result = Column(digest("result", udf.name), udf.name, udf.result_type).value
            template = value.template.replace(str(call), result.template, 1)
            value = combine(template, value.type, value, result)
    return computed_type(value)


def _type_of(node: exp.Expr) -> DuckDBPyType:
    try:
        return _bind(node)
    except duckdb.Error as error:
        raise _blame(node, error) from None


def _blame(node: exp.Expr, error: duckdb.Error) -> SqlError:
    """Find the innermost part of an expression that DuckDB refuses for the same reason."""
    reason = duck.plain_message(error).partition("\n")[0]
    parts = list(node.iter_expressions())
    while parts:
        part = parts.pop(0)
        if isinstance(part, exp.If | exp.PropertyEQ | exp.Kwarg | exp.Slice):
            parts += part.iter_expressions()
        elif not isinstance(part, Bound | exp.Literal | exp.Identifier | exp.DataType):
            try:
                _bind(part)
            except duckdb.Error as inner:
                if duck.plain_message(inner).partition("\n")[0] == reason:
                    node, parts = part, list(part.iter_expressions())
    return _refusal(error, node)


def _refusal(error: duckdb.Error, node: exp.Expr) -> SqlError:
    if "lambda arrow" in str(error):  # DuckDB would advise a SET that a script cannot make.
        return SqlError(
            "A lambda cannot be written with ->.", start_of(node), "Write lambda x: ..."
        )
    lines = duck.plain_message(error).replace("_LITERAL", "").splitlines()
    message, *details = (line.strip() for line in lines if line.strip())
    if node.meta.get(_TEMPLATE):  # The details would be of functions that the user did not call.
        message, details = f"{node.name} cannot take these arguments: {message}", []
    if len(details) > _CANDIDATES_SHOWN + 1:
        details = [*details[: _CANDIDATES_SHOWN + 1], "..."]
    return SqlError(f"{message.rstrip('.!')}.", start_of(node), "\n  ".join(details))


def _operand_type(node: exp.Expr) -> pa.DataType | None:
    """An operand's type. None if it depends on a lambda's parameter, or no column can have it."""
    if value := scalar_of(node):
        return value.type
    if node.is_string:
        return pa.string()
    if isinstance(node, exp.Null):
        return pa.null()
    try:
        return types.column_type(_duck_type(node.to) if isinstance(node, exp.Cast) else _bind(node))
    except (duckdb.Error, types.UnsupportedType):
        return None


def _bind_python_call(call: exp.Anonymous, udf: udfs.Udf) -> None:
    at = start_of(call)
    if call.find_ancestor(exp.Lambda, exp.Comprehension):
        raise SqlError(
            f"The Python function {udf.name} cannot be called in a lambda or a comprehension.",
            at,
            "Give it the whole list, or UNNEST the list first.",
        )
    if _is_guarded(call):
        raise SqlError(
            f"TRY cannot catch the exceptions of the Python function {udf.name}.",
            at,
            "Catch them in Python, or SET on_error = 'reject'.",
        )
    parameters, arguments = python_calls.parameters_for(udf, call.expressions, at), []
    for parameter, written in zip(parameters, call.expressions, strict=True):
        value = _typed(without_parentheses(written), start_of(written))
        arguments.append(python_calls.coerced(udf, parameter, value, written))
        if written.is_string:
            _evaluate(arguments[-1].template, written)
    call.replace(bound(python_calls.python_call(udf, arguments, at), call))


def _translate(call: exp.Anonymous) -> None:
    """Give a call to one of a dialect's functions the template that it is written out with."""
    if any(isinstance(each, exp.PropertyEQ | exp.Kwarg) for each in call.expressions):
        if functions.in_duckdb(call.name):
            return
        raise SqlError(f"{call.name} takes no named arguments.", start_of(call))
    kinds = [_operand_type(argument) for argument in call.expressions]
    for argument, kind in zip(call.expressions, kinds, strict=True):
        if kind is None and not argument.find(exp.Column):
            _type_of(argument)  # Any error in it comes first.
    call.meta[_TEMPLATE] = translation.template_for(
        DialectCall(call, kinds), in_duckdb=functions.in_duckdb(call.name)
    )


def _check_cast(node: exp.Cast) -> None:
    """Refuse a cast that cannot work, and keep the UTC offset of text cast to TIMESTAMP."""
    if any(value for name, value in node.args.items() if name not in ("this", "to", "safe")):
        raise SqlError("CAST takes only a value and a type.", start_of(node), "Use strptime.")
    is_timestamp = node.to.this in _TIMESTAMPS and node.to.this != exp.DType.TIME
    digits = node.to.expressions[0].name if is_timestamp and node.to.expressions else ""
    target, source = _duck_type(node.to), _operand_type(node.this)
    if digits.isdigit() and int(digits) < 6:  # As in both dialects, later digits are dropped.
        cut = f"time_bucket(to_microseconds({10 ** (6 - int(digits))}), CAST({{0}} AS TIMESTAMP))"
        _wrap(node, f"CAST({cut} AS TIMESTAMPTZ)" if "ZONE" in str(target) else cut)
    if source is not None and pa.types.is_nested(source) and "STRUCT" in str(target):
        source = _name_members(node, source, target)
    if isinstance(node.this, Bound) and types.sql_name(source) == str(target):
        node.replace(node.this)
        return
    if source is not None and not types.can_cast(source, str(target)):
        raise SqlError(
            f"{types.sql_name(source)} cannot be cast to {target}.",
            start_of(node),
            _conversion_advice(str(target)),
        )
    if "TIMESTAMP" in str(target) and (source is None or types.may_hold_text(source)):
        stored = _column_type(target, start_of(node))
        if (zoned := types.with_zones(stored)) != stored:
            to = exp.DataType(this=exp.DType.USERDEFINED, kind=types.sql_name(zoned))
            node.set("this", type(node)(this=node.this, to=to))
    _check_literal(node)


def _name_members(node: exp.Cast, source: pa.DataType, target: DuckDBPyType) -> pa.DataType:
    """Prepare the operand of a cast that matches members by position, and give its new type."""
    operand = Scalar(f"CAST(\0 AS {types.sql_name(source)})", source)
    renamed = named_like(operand, _column_type(target, start_of(node)), start_of(node))
    if renamed != operand:
        escaped = renamed.template.replace("{", "{{").replace("}", "}}")
        _wrap(node.this, escaped.replace("\0", "{0}"))
    return renamed.type


def _wrap(node: exp.Expr, template: str) -> None:
    call = exp.Anonymous(this="CAST")
    call.meta[_TEMPLATE] = template
    node.replace(call)
    call.set("expressions", [node])


def _check_literal(node: exp.Expr) -> None:
    """DuckDB would read a malformed date or interval only when the first row arrives."""
    if not node.find(Bound, exp.Column, exp.Anonymous) and not _is_guarded(node):
        _evaluate(_sql(node), node)


def _is_guarded(node: exp.Expr) -> bool:
    """Whether it is inside try(...), which turns its errors into NULL."""
    call = node.find_ancestor(exp.Anonymous)
    return call is not None and (call.name == "try" or _is_guarded(call))


def _convert_text_operands(node: exp.Expr) -> None:
    """Make DuckDB's implicit casts of text beside another type as careful as written ones."""
    operands: list[exp.Expr]
    if isinstance(node, _COMPARISONS) and not node.args.get("field"):  # Not `x IN a_list`.
        operands = list(node.iter_expressions())
    elif isinstance(node, exp.Anonymous) and node.name in _CHOOSERS:
        operands = node.expressions
    elif isinstance(node, exp.Case):
        operands = [branch.args["true"] for branch in node.args["ifs"]]
        operands += filter(None, [node.args.get("default")])
    else:
        return
    texts = [each for each in operands if each.is_string]
    if isinstance(node, exp.EQ | exp.NEQ | exp.In):
        texts += [each for each in operands if (s := scalar_of(each)) and s.type == pa.string()]
    if not texts or len(texts) == len(operands):
        return
    text_ids = {id(each) for each in texts}
    others = {_operand_type(each) for each in operands if id(each) not in text_ids} - {pa.null()}
    if len(others) != 1 or (target := others.pop()) in (None, pa.string()):
        return
    for text in texts:
        value = cast(scalar_of(text) or Scalar(_sql(text), pa.string()), target)
        if text.is_string and not _is_guarded(node):
            _evaluate(value.template, text)
        if target == types.TIMESTAMP:
            text.replace(bound(value, text))
