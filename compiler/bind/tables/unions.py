"""Puts the rows of several queries in one table, for UNION ALL and for INSERTs into one table."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from tailrace.compiler.bind.expressions.scope import Field, Scope, TimeAttributes
from tailrace.compiler.bind.expressions.typing import checked_cast
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.stateless import Project, Union
from tailrace.compiler.scalars import NULL, Column, Scalar, digest, types
from tailrace.compiler.scalars.samples import least_typed


def bind_union(branches: Sequence[Scope]) -> Scope:
    """Bind UNION ALL. Columns are matched by position, and named after the first branch's."""
    for branch in branches:
        check_width(branch, len(branches[0].fields), "the first query has")
    union = _UnionColumns(branches)
    fields = []
    for position in zip(*(branch.fields for branch in branches), strict=True):
        column = union.add(position)
        fields.append(Field(position[0].name, column.value if column else NULL, position[0].at))

    of_branches = [branch.times for branch in branches]
    any_column = all(each.any_column for each in of_branches)
    # The branches' event times are carried along even where no branch selects them.
    defaults = [
        Field(each.default.name, each.default.value) for each in of_branches if each.default
    ]
    default = union.add(defaults) if len(defaults) == len(branches) else None
    if not default and not any_column:
        default = next(iter(union.lags), None)
    is_derived = any(each.is_derived for each in of_branches)
    times = TimeAttributes(union.lags, default, any_column, is_derived)
    return Scope(union.relation(), tuple(fields), times)


def check_width(query: Scope, expected: int, holder: str) -> None:
    """Refuse a query that has the wrong number of columns. `holder` says what expects them."""
    count = len(query.fields)
    if count != expected:
        raise SqlError(
            f"This query has {count} column{'s' * (count != 1)}, but {holder} {expected}.",
            query.fields[min(expected, count - 1)].at,
            "Columns are matched by position; select one for each.",
        )


def common_type(fields: Sequence[Field]) -> pa.DataType:
    """The type that holds the values of all these fields. Refuses types that have none."""
    common = fields[0].value.type
    for field in fields:
        try:
            common = types.common_type([common, field.value.type])
        except (duckdb.Error, types.UnsupportedType):
            raise SqlError(
                f"This is {types.sql_name(field.value.type)}, but '{fields[0].name}' is "
                f"{types.sql_name(common)} in the first query, and they have no common type.",
                field.at,
                "Cast them to one type.",
            ) from None
    return common


def _lag_in_union(branch: Scope, time: Scalar) -> int | None:
    """A table with no watermark holds the union's back until it ends, so its rows never lag."""
    has_no_watermark = branch.times.any_column and not branch.times.is_derived
    return 0 if has_no_watermark else branch.lag_of(time)


class _UnionColumns:
    def __init__(self, branches: Sequence[Scope]) -> None:
        self._branches = branches
        self._values: dict[Column, list[Scalar]] = {}
        self.lags: dict[Column, int] = {}

    def add(self, fields: Sequence[Field]) -> Column | None:
        """The column that takes one field from each branch. None if all are a bare NULL."""
        kind = common_type(fields)
        if pa.types.is_null(kind):
            return None
        what = f"The column '{fields[0].name}'"
        values = [checked_cast(field.value, kind, field.at, what) for field in fields]
        origins = list(zip(self._branches, values, fields, strict=True))
        fingerprint = digest(
            [(branch.relation.fingerprint, value.template) for branch, value, _ in origins]
        )
        column = Column(
            fingerprint, fields[0].name, kind, sample=least_typed(v.sample for v in values)
        )
        self._values.setdefault(column, values)
        lags = [_lag_in_union(branch, field.value) for branch, _, field in origins]
        if types.is_time(kind) and None not in lags:
            self.lags[column] = max(lag for lag in lags if lag is not None)
        return column

    def relation(self) -> Union:
        projects = (
            Project((branch.relation,), {c: values[number] for c, values in self._values.items()})
            for number, branch in enumerate(self._branches)
        )
        return Union(tuple(projects))
