"""Expresses each SQL or Python aggregate in the few accumulators that workers keep."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.quantiles import quantiles_of
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.names import Bound, bound
from tailrace.compiler.bind.expressions.python_calls import (
    coerced,
    coerced_type,
    parameters_for,
    python_call,
)
from tailrace.compiler.bind.expressions.typing import to_predicate, to_scalar
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import Accumulator, Function
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.scalars import (
    LAMBDA_PREFIX,
    Column,
    Scalar,
    cast,
    combine,
    digest,
    only_if,
    storable,
    types,
    udfs,
)
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.kernels.rows import ASCENDING, Order
from tailrace.dataflow.plan.schemas import MOMENTS, PAIR
from tailrace.protos.udf_pb2 import PythonShape

_NAN = "CAST('NaN' AS DOUBLE)"
_SAMPLE = "nullif({count} - 1, 0)"
_SLOPE = "{xy} / nullif({xx}, 0)"

# Statistics in terms of a group's moments, as DuckDB defines them.
_OF_ONE_COLUMN = {
    "var_samp": f"{{xx}} / {_SAMPLE}",
    "var_pop": "{xx} / {count}",
    "stddev_samp": f"sqrt({{xx}} / {_SAMPLE})",
    "stddev_pop": "sqrt({xx} / {count})",
    "sem": "sqrt({xx}) / {count}",
}
# The first argument is y.
_OF_TWO_COLUMNS = {
    "covar_pop": "{xy} / {count}",
    "covar_samp": f"{{xy}} / {_SAMPLE}",
    "corr": f"CASE WHEN {{xx}} = 0 OR {{yy}} = 0 THEN {_NAN} "
    "ELSE {xy} / sqrt({xx}) / sqrt({yy}) END",
    "regr_avgx": "{mean_x}",
    "regr_avgy": "{mean_y}",
    "regr_sxx": "{xx}",
    "regr_syy": "{yy}",
    "regr_sxy": "{xy}",
    "regr_slope": f"CASE WHEN {{xx}} = 0 THEN {_NAN} ELSE {_SLOPE} END",
    "regr_intercept": f"{{mean_y}} - {{mean_x}} * ({_SLOPE})",
    "regr_r2": "CASE WHEN {xx} = 0 THEN NULL WHEN {yy} = 0 THEN 1 "
    "ELSE ({xy} / {xx}) * ({xy} / {yy}) END",
}
_TRUE = Scalar("TRUE", pa.bool_())
_BY_ITSELF: dict[str, Function] = {
    "min": "min",
    "max": "max",
    "any_value": "min",
    "bit_and": "bit_and",
    "bit_or": "bit_or",
    "bit_xor": "bit_xor",
}
_ARGUMENT_EXTREMES = ("arg_min", "arg_max", "arg_min_null", "arg_max_null")
# Those that need every value, and what each takes after its column. All of that is constant.
_OF_ALL_VALUES = {
    **dict.fromkeys(("median", "mode", "mad", "entropy", "product", "histogram", "list"), (0,)),
    **dict.fromkeys(("skewness", "kurtosis", "kurtosis_pop"), (0,)),
    **dict.fromkeys(("quantile_cont", "quantile_disc", "approx_quantile"), (1,)),
    "string_agg": (0, 1),
}
# Those whose accumulators stay the same size, however many rows there are.
RUNNING = (
    *("count", "count_if", "sum", "avg", "bool_and", "bool_or", "min", "max"),
    *("bit_and", "bit_or", "bit_xor", "regr_count"),
    *_OF_ONE_COLUMN,
    *_OF_TWO_COLUMNS,
)
FIRST, LAST = ("first", "first_value"), ("last", "last_value")

OrderKeys = Sequence[tuple[Scalar, Order]]
_GROUP, _ROW = f"{LAMBDA_PREFIX}group", f"{LAMBDA_PREFIX}group_row"
_ANY_VALUE = PythonShape(kind="any", is_optional=True)


class Aggregates:
    """Collects the accumulators of one GROUP BY, and adds their arguments to its input."""

    def __init__(self, arguments: Extension, groups: str, event_time: Column | None = None) -> None:
        """`groups` is a digest of the rows and how they are grouped."""
        self._arguments = arguments
        self._groups = groups
        self._event_time = event_time
        self.accumulators: dict[Column, Accumulator] = {}

    def result(self, call: Call) -> Scalar:
        """Add the accumulators that a call needs, and return its value in terms of them."""
        if in_python := python_aggregate(call, self.result):
            return in_python
        name = call.name
        if name == "count" and not call.distinct and all(a.is_number for a in call.arguments):
            return self.count(self._kept(call, _TRUE) if call.condition else None)
        if name in _OF_TWO_COLUMNS or name == "regr_count":
            y, x = _arguments(call, 2)
            return self._statistic(call, x, y)
        if name in _ARGUMENT_EXTREMES:
            value, rank = _arguments(call, 2)
            required = [rank] if name.endswith("_null") else [rank, value]
            order = Order(descending=name.startswith("arg_max"))
            return self._first(call, value, [(rank, order)], required)
        if name in _OF_ALL_VALUES:
            return self._of_all_values(call)
        if name in ("count", "approx_count_distinct") and call.distinct and len(call.arguments) > 1:
            values = _arguments(call, len(call.arguments))
            return self.count(self._kept(call, _struct(values), values), True)
        if name not in (*RUNNING, *_BY_ITSELF, "first", "last", "approx_count_distinct"):
            raise SqlError(
                f"The aggregate {name} is not supported.",
                call.at,
                "Compute it from list(...), with one of DuckDB's list functions.",
            )
        (value,) = _arguments(call, 1)
        return self._of_one_value(call, value)

    def add(
        self,
        function: Function,
        argument: Scalar | None,
        kind: pa.DataType,
        distinct: bool = False,
        quantiles: frozenset[Fraction] = frozenset(),
    ) -> Scalar:
        """Add an accumulator, unless there is an equal one, and return its value."""
        column = self._arguments.column_for(argument, f"{function}_argument") if argument else None
        fingerprint = digest(function, self._groups, column and column.fingerprint, distinct)
        is_named = column and not column.name.endswith("_argument")
        output = Column(
            fingerprint, f"{function}_{column.name}" if column and is_named else function, kind
        )
        new = Accumulator(function, column, output, distinct, quantiles)
        shared = self.accumulators.setdefault(output, new)
        quantiles = quantiles and shared.quantiles and quantiles | shared.quantiles
        self.accumulators[output] = replace(shared, quantiles=quantiles)
        return output.value

    def count(self, argument: Scalar | None = None, distinct: bool = False) -> Scalar:
        """Add an accumulator that counts an argument's values, or with none, the rows."""
        return self.add("count", argument, pa.int64(), distinct)

    def first_or_last(self, call: Call, value: Scalar, keys: OrderKeys) -> Scalar:
        """The value of the first or the last row in the order of `keys`, as the call asks."""
        if call.name in LAST:
            keys = [(key, Order(not o.descending, not o.nulls_first)) for key, o in keys]
        skips_null = call.ignores_nulls or call.name == "any_value"
        return self._first(call, value, keys, [value] if skips_null else [])

    def _of_one_value(self, call: Call, value: Scalar) -> Scalar:
        name = call.name
        if name in ("count", "approx_count_distinct"):
            return self.count(self._kept(call, value), call.distinct or name != "count")
        if name in _OF_ONE_COLUMN:
            return self._statistic(call, value, value)
        if name in ("first", "last") or (name == "any_value" and call.order):
            keys = self._order(call)
            if not keys:
                raise SqlError(
                    f"These rows have no event time, so {name}(...) needs an order.",
                    call.at,
                    f"Write {name}(value ORDER BY ...), or any_value(value).",
                )
            return self.first_or_last(call, value, keys)
        if name in _BY_ITSELF:
            if name.startswith("bit_") and not pa.types.is_integer(value.type):
                raise _needs(call, "an integer", value)
            is_distinct = call.distinct and name == "bit_xor"
            return self.add(_BY_ITSELF[name], self._kept(call, value), value.type, is_distinct)
        if name in ("bool_and", "bool_or"):
            return self._truth(call, to_predicate(call.arguments[0], name.upper()))
        if name == "count_if":  # A sum: as in DuckDB, it is NULL if every condition is.
            value = to_predicate(call.arguments[0], "COUNT_IF")
        return self._total(call, cast(value, pa.int8()) if value.type == pa.bool_() else value)

    def _total(self, call: Call, value: Scalar) -> Scalar:
        if call.name != "count_if" and pa.types.is_temporal(value.type):
            return self._from_list(call, value)
        kept = self._kept(call, value)
        total = self.add("sum", kept, _sum_type(call, value), call.distinct)
        if call.name == "avg":
            return _mean(total, self.count(kept, call.distinct))
        if self._arguments.relation.updating:  # Retractions leave a sum of nothing at 0.
            count = self.count(kept, call.distinct)
            template = f"CASE WHEN {count.template} > 0 THEN {total.template} END"
            total = combine(template, total.type, count, total)
        if not pa.types.is_integer(value.type) or value.type == pa.uint64():
            return total
        overflow = "error('A SUM overflows BIGINT. Cast its argument to DECIMAL(38, 0) or DOUBLE')"
        fitted = f"coalesce(TRY_CAST({total.template} AS BIGINT), {overflow})"
        template = f"CASE WHEN {total.operand} IS NOT NULL THEN {fitted} END"
        return combine(template, pa.int64(), total)

    def _truth(self, call: Call, value: Scalar) -> Scalar:
        known = self.count(self._kept(call, value))
        if_true = combine(f"nullif({value.template}, false)", value.type, value)
        true = self.count(self._kept(call, if_true))
        test = f"= {known.template}" if call.name == "bool_and" else "> 0"
        template = f"CASE WHEN {known.template} > 0 THEN {true.template} {test} END"
        return combine(template, pa.bool_(), known, true)

    def _statistic(self, call: Call, x: Scalar, y: Scalar) -> Scalar:
        for value in (x, y):
            _sum_type(call, value)
        doubles = [cast(value, pa.float64()).template for value in (x, y)]
        pair = self._kept(
            call, combine(f"{{'x': {doubles[0]}, 'y': {doubles[1]}}}", PAIR, x, y), [x, y]
        )
        if call.name == "regr_count":
            return cast(self.count(pair, call.distinct), pa.uint32())
        moments = self.add("moments", pair, MOMENTS, call.distinct)
        formula = {**_OF_ONE_COLUMN, **_OF_TWO_COLUMNS}[call.name]
        parts = {each.name: f"({moments.template})['{each.name}']" for each in MOMENTS}
        return combine(f"CAST({formula.format(**parts)} AS DOUBLE)", pa.float64(), moments)

    def _first(
        self, call: Call, value: Scalar, keys: OrderKeys, required: Sequence[Scalar]
    ) -> Scalar:
        """The value of the first row in an order, among those with all that is `required`."""
        descending = keys[0][1].descending
        if any(order.descending != descending for _, order in keys):
            listed = ", ".join(f"{key.template}, '{order.sql}'" for key, order in keys)
            sort_key = combine(f"create_sort_key({listed})", pa.binary(), *(key for key, _ in keys))
            return self._first(call, value, [(sort_key, ASCENDING)], required)
        # Structs compare by their members in turn, so the extreme one is the first row's.
        members = []
        for key, order in keys:
            test = "IS NULL" if order.nulls_first == descending else "IS NOT NULL"
            if key not in required:
                members.append(combine(f"{key.operand} {test}", pa.bool_(), key))
            members.append(key)
        row = self._kept(call, _struct([*members, value]), required)
        extreme = self.add("max" if descending else "min", row, row.type)
        return combine(f"({extreme.template})['m{len(members)}']", value.type, extreme)

    def _of_all_values(self, call: Call) -> Scalar:
        counts = [1 + constants for constants in _OF_ALL_VALUES[call.name]]
        value, *constants = _arguments(call, *counts)
        if any(each.reads or each.volatile for each in constants):
            raise SqlError(
                f"The arguments of {call.name} after the first must be constants.", call.at
            )
        if call.name == "list":
            return self._list(call, value, self._order(call), [value] * call.ignores_nulls)
        return self._from_list(call, value)

    def _from_list(self, call: Call, value: Scalar) -> Scalar:
        if call.name == "string_agg" or call.order:
            values = self._list(call, value, self._order(call), [value])
        else:
            kept, quantiles = self._kept(call, value), quantiles_of(call, value.type)
            values = self.add("list", kept, types.list_of(value.type), call.distinct, quantiles)
        is_approximate = call.name == "approx_quantile"  # With every value at hand, it is exact.
        name = exp.Literal.string("quantile_cont" if is_approximate else call.name)
        leaf, constants = Bound(this=values), [each.copy() for each in call.arguments[1:]]
        tree = exp.Anonymous(this="list_aggregate", expressions=[leaf, name, *constants])
        tree.meta.update(bound(values, call.arguments[0]).meta)
        result = to_scalar(tree, "another aggregate")
        if call.name == "string_agg" and constants:  # list_aggregate takes NULL to mean a comma.
            separator = _value(constants[0]).operand
            template = f"CASE WHEN {separator} IS NOT NULL THEN {result.template} END"
            return result if constants[0].is_string else combine(template, result.type, result)
        if call.name == "entropy":
            return combine(f"coalesce({result.template}, 0)", result.type, result)
        keeps_type = is_approximate and not pa.types.is_list(result.type)
        return cast(result, value.type) if keeps_type else result

    def _list(
        self, call: Call, value: Scalar, keys: OrderKeys, required: Sequence[Scalar]
    ) -> Scalar:
        """List the values in the order of `keys`. The values themselves break ties."""
        if call.distinct and any(key != value for key, _ in keys):
            raise SqlError("With DISTINCT, an aggregate can be ordered only by its value.", call.at)
        row = self._kept(call, _struct([*(key for key, _ in keys), value]), required)
        rows = self.add("list", row, types.list_of(row.type), call.distinct)
        last = f"__lambda_row.m{len(keys)}"
        ordered = [f"__lambda_row.m{place}, '{order.sql}'" for place, (_, order) in enumerate(keys)]
        sort_key = f"create_sort_key({', '.join([*ordered, f'{last}, {ASCENDING.sql!r}'])})"
        pair = f"{{'k': {sort_key}, 'v': {last}}}"
        keyed = f"list_transform({rows.template}, lambda __lambda_row: {pair})"
        template = f"list_transform(list_sort({keyed}), lambda __lambda_row: __lambda_row.v)"
        return combine(template, types.list_of(value.type), rows)

    def _order(self, call: Call) -> OrderKeys:
        if call.order:
            return [(_value(each.this), order_of(each)) for each in call.order]
        by_time = self._event_time and not call.distinct
        return [(self._event_time.value, ASCENDING)] if self._event_time and by_time else []

    def _kept(self, call: Call, value: Scalar, required: Sequence[Scalar] = ()) -> Scalar:
        """The value, or NULL for rows that FILTER leaves out or that have a NULL in `required`."""
        tests = [
            combine(f"{each.operand} IS NOT NULL", pa.bool_(), each)
            for each in dict.fromkeys(required)
        ]
        for test in [*tests, *([to_predicate(call.condition, "FILTER")] if call.condition else [])]:
            value = only_if(test, value)
        return value


def order_of(ordered: exp.Expr) -> Order:
    """The direction and NULL placement of one key of ORDER BY."""
    return Order(bool(ordered.args.get("desc")), bool(ordered.args.get("nulls_first")))


def _value(resolved: exp.Expr) -> Scalar:
    return storable(to_scalar(resolved, "another aggregate"))


def _arguments(call: Call, *counts: int) -> list[Scalar]:
    if len(call.arguments) not in counts:
        words = " or ".join(("no", "one", "two")[count] for count in counts)
        raise SqlError(
            f"{call.name.upper()} takes {words} argument{'s' * (counts != (1,))}.", call.at
        )
    return [_value(each) for each in call.arguments]


def _struct(members: Sequence[Scalar]) -> Scalar:
    template = ", ".join(f"'m{place}': {each.template}" for place, each in enumerate(members))
    kind = pa.struct((f"m{place}", each.type) for place, each in enumerate(members))
    return combine(f"CAST({{{template}}} AS {types.sql_name(kind)})", kind, *members)


def _needs(call: Call, what: str, value: Scalar) -> SqlError:
    return SqlError(
        f"{call.name.upper()} needs {what}, but this is {types.sql_name(value.type)}.",
        call.at,
        "Cast it, or use epoch(...) for a time or interval.",
    )


def _sum_type(call: Call, value: Scalar) -> pa.DataType:
    if pa.types.is_integer(value.type):
        return types.WIDE_INTEGER
    if pa.types.is_decimal(value.type):
        return pa.decimal128(38, value.type.scale)
    if pa.types.is_floating(value.type):
        return pa.float64()
    raise _needs(call, "a number", value)


def _mean(total: Scalar, count: Scalar) -> Scalar:
    dividend, divisor = cast(total, pa.float64()).template, f"nullif({count.template}, 0)"
    if pa.types.is_decimal(total.type) and (scale := total.type.scale):
        # Dividing whole numbers rounds once, as DuckDB's AVG does.
        dividend, divisor = f"round({dividend} * 1e{scale})", f"({divisor} * 1e{scale})"
    return combine(f"{dividend} / {divisor}", pa.float64(), total, count)


def python_aggregate(call: Call, aggregate: Callable[[Call], Scalar]) -> Scalar | None:
    """Bind a Python aggregate as a call on the result of list(...). None for other aggregates.

    `aggregate` binds a built-in one.
    """
    if not (udf := udfs.called(call.name)):
        return None
    parameters = parameters_for(udf, call.arguments, call.at)
    values = [to_scalar(each, "another aggregate") for each in call.arguments]
    arguments: dict[int, Scalar] = {}
    items: dict[int, PythonShape] = {}
    for place, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if parameter.kind in ("list", "arrow"):
            items[place] = parameter.members[0] if parameter.members else _ANY_VALUE
        elif value.reads or value.volatile:
            raise SqlError(
                f"{udf.name} takes a constant for '{parameter.name}', which is not a list.",
                start_of(call.arguments[place]),
            )
        else:
            arguments[place] = coerced(udf, parameter, value, call.arguments[place])
    if not items:
        raise SqlError(f"{udf.name} needs a column to aggregate.", call.at)

    columns = [storable(values[place]) for place in items]
    leaf = bound(_struct(columns) if len(columns) > 1 else columns[0], call.arguments[0])
    rows = aggregate(replace(call, name="list", arguments=[leaf]))
    members = {p: _ROW if len(items) == 1 else f"{_ROW}.m{n}" for n, p in enumerate(items)}
    listed = rows.operand
    if tests := [f"{members[p]} IS NOT NULL" for p, item in items.items() if not item.is_optional]:
        listed = f"list_filter({listed}, lambda {_ROW}: {' AND '.join(tests)})"
    for place, item in items.items():
        value, at = storable(values[place]), start_of(call.arguments[place])
        kind = coerced_type(udf, parameters[place].name, item, value, at)
        member = cast(Scalar(members[place], value.type), kind).template
        column = f"list_transform({_GROUP}, lambda {_ROW}: {member})"
        # An empty group gives NULL. The outer lambda names its rows, to sort them only once.
        unless_empty = f"lambda {_GROUP}: CASE WHEN len({_GROUP}) > 0 THEN {column} END"
        template = f"list_transform([{listed}], {unless_empty})[1]"
        arguments[place] = combine(template, pa.list_(kind), rows)
    return python_call(udf, [arguments[place] for place in sorted(arguments)], call.at)
