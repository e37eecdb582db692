"""Gives each call of a Python function an operator of its own, since DuckDB runs none.

    CASE WHEN a > 0 THEN f(a + 1) END

becomes a column for the guard `a > 0`, a column for `a + 1` where the guard holds, an operator that
calls `f` for those rows, and `CASE WHEN a > 0 THEN result END`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.compiler.bind.expressions import functions
from tailrace.compiler.bind.expressions.typing import typed_template
from tailrace.compiler.relations.base import Relation, transform
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.python_calls import CallPython
from tailrace.compiler.relations.stateless import Extension, Project, Scan, pass_through, where
from tailrace.compiler.scalars import Column, Scalar, columns_in, digest, only_if, templates, udfs
from tailrace.compiler.scalars.templates import CALL_MARK, Group, Item, has_call, split, text_of

_PUNCTUATION = (",", ":", ":=", "=>", "AS")


def lift_python_calls(sinks: Sequence[Relation]) -> list[Relation]:
    """Move each Python call out of its Project, Scan or Join and into a `CallPython`."""
    # For a Project, the same with the results of the calls so far: SELECT reuses those of WHERE.
    with_results: dict[Relation, tuple[Relation, list[_Lifted]]] = {}

    def lift(relation: Relation, _: Relation) -> Relation:
        if isinstance(relation, Scan):
            relation = _computed_after(relation)
        elif isinstance(relation, Join):
            relation = _tested_after(relation)
        if not isinstance(relation, Project):
            return relation
        lifter = _Lifter(*with_results.get(relation.input, (relation.input, [])))
        if predicate := relation.predicate:
            predicate = lifter.without_calls(predicate, is_tested=True)
        if predicate and any(CALL_MARK in each.template for each in relation.outputs.values()):
            lifter.relation, predicate = where(lifter.relation, predicate), None
        outputs = {c: lifter.without_calls(value) for c, value in relation.outputs.items()}
        if not lifter.lifted:
            return relation
        results = pass_through(each.result for each in lifter.lifted)
        wide = Project((lifter.relation,), outputs | results, predicate)
        narrow = Project((wide,), pass_through(outputs))
        with_results[narrow] = wide, lifter.lifted
        return narrow

    return transform(sinks, lift) if udfs.by_name() else list(sinks)


def _computed_after(scan: Scan) -> Relation:
    later = {column: v for column, v in scan.computed.items() if CALL_MARK in v.template}
    for column, value in later.items():
        if scan.updating:
            place = "in a column of a changelog table"
            udfs.refuse_calls(value.template, place, "Call it in a view.")
        if column == scan.event_time:
            udfs.refuse_calls(value.template, "for a table's event time", "Compute that in SQL.")
    if not later:
        return scan
    rows = replace(scan, computed={c: v for c, v in scan.computed.items() if c not in later})
    return Project((rows,), pass_through(scan.columns) | later)


def _tested_after(join: Join) -> Relation:
    if not (join.condition and CALL_MARK in join.condition.template):
        return join
    if join.kind != "inner":
        udfs.refuse_calls(
            join.condition.template,
            "in the ON of a join that is not inner, except in a key or a filter of one side",
            "Write f(a.x) = b.y, call it in a subquery, or test it in WHERE.",
        )
    outputs = tuple(dict.fromkeys([*join.outputs, *join.condition.reads]))
    pairs = replace(join, condition=None, outputs=outputs)
    return Project((pairs,), pass_through(join.columns), join.condition)


@dataclass(frozen=True)
class _Lifted:
    """A call whose result is a column."""

    template: str
    skips: frozenset[str]
    result: Column


@dataclass(frozen=True)
class _Reach:
    """Which rows get to a part of an expression."""

    skips: tuple[str, ...] = ()
    """Those for which none of these conditions, tested in order, is true."""
    is_in_lambda: bool = False
    """Conditions there are about the items of a list, so they skip no row."""

    def unless(self, condition: str) -> "_Reach":
        return self if self.is_in_lambda else replace(self, skips=(*self.skips, condition))

    def only_if(self, condition: str) -> "_Reach":
        return self.unless(f"CASE WHEN {condition} THEN false ELSE true END")

    def guarded(self, template: str, otherwise: str = "NULL") -> str:
        branches = "".join(f"WHEN {skip} THEN {otherwise} " for skip in self.skips)
        return f"CASE {branches}ELSE {template} END" if branches else template


class _Lifter:
    """Rewrites scalars so that each Python call in them is a relation of its own."""

    def __init__(self, relation: Relation, lifted: Sequence[_Lifted] = ()) -> None:
        """`lifted` are calls whose results the relation already has."""
        self.relation = relation
        self.lifted = list(lifted)
        self._is_volatile = False

    def without_calls(self, value: Scalar, *, is_tested: bool = False) -> Scalar:
        """Over the new `relation`. If it `is_tested`, NULL and false are all the same."""
        if templates.CALL_MARK not in value.template:
            return value
        self._is_volatile = value.volatile
        template = self._expression(templates.parse(value.template), _Reach(), is_tested)
        return self._scalar(template, value.type)

    def _expression(self, items: Sequence[Item], reach: _Reach, is_tested: bool) -> str:
        if not has_call(items):
            return text_of(items)
        for operator in ("OR", "AND"):
            if len(operands := split(items, operator)) > 1:
                return self._connected(operator, [each for _, each in operands], reach, is_tested)
        is_alone = sum(item != " " for item in items) == 1
        return "".join(
            self._group(item, reach, is_tested and is_alone) if isinstance(item, Group) else item
            for item in items
        )

    def _connected(
        self, operator: str, operands: list[list[Item]], reach: _Reach, is_tested: bool
    ) -> str:
        written = []
        for place, operand in enumerate(operands, start=1):
            text = self._expression(operand, reach, is_tested)
            if any(map(has_call, operands[place:])):
                text = self._pinned(text, reach)
                if operator == "OR":
                    reach = reach.unless(text)
                else:
                    reach = reach.only_if(text) if is_tested else reach.unless(f"NOT ({text})")
            written.append(text)
        return operator.join(written)

    def _group(self, group: Group, reach: _Reach, is_tested: bool) -> str:
        if not group.has_call:
            return str(group)
        if group.function:
            return self._call(group.function, group, reach).value.template
        match group.opener.lower():
            case "case":
                inner = self._case(group.items, reach)
            case "if(":
                inner = self._if([each for _, each in split(group.items, ",")], reach)
            case "coalesce(" | "ifnull(":
                inner = self._coalesce([each for _, each in split(group.items, ",")], reach)
            case _:
                inner = self._listed(group.items, reach, is_tested)
        return group.opener + inner + group.closer

    def _listed(self, items: Sequence[Item], reach: _Reach, is_tested: bool) -> str:
        parts, written = split(items, *_PUNCTUATION), []
        for separator, part in parts:
            if "lambda" in part:
                reach = replace(reach, is_in_lambda=True)
            written += [separator, self._expression(part, reach, is_tested and len(parts) == 1)]
        return "".join(written)

    def _case(self, items: Sequence[Item], reach: _Reach) -> str:
        (_, written_subject), *parts = split(items, "WHEN", "THEN", "ELSE")
        subject = self._pinned(self._expression(written_subject, reach, False), reach)
        written, condition, is_simple = [subject], "", bool(subject.strip())
        for word, part in parts:
            if word == "WHEN":
                text = self._pinned(self._expression(part, reach, not is_simple), reach)
                condition = f"({subject}) = ({text})" if is_simple else text
            elif word == "THEN":
                text = self._expression(part, reach.only_if(condition), False)
                reach = reach.unless(condition)
            else:
                text = self._expression(part, reach, False)
            written += [word, text]
        return "".join(written)

    def _if(self, arguments: list[list[Item]], reach: _Reach) -> str:
        condition = self._pinned(self._expression(arguments[0], reach, True), reach)
        branches = zip(
            arguments[1:], (reach.only_if(condition), reach.unless(condition)), strict=False
        )
        return ",".join([condition, *(self._expression(*each, False) for each in branches)])

    def _coalesce(self, arguments: list[list[Item]], reach: _Reach) -> str:
        written = []
        for argument in arguments:
            written.append(self._pinned(self._expression(argument, reach, False), reach))
            reach = reach.unless(f"({written[-1]}) IS NOT NULL")
        return ",".join(written)

    def _call(self, function: str, call: Group, reach: _Reach) -> Column:
        written = [each for _, each in split(call.items, ",") if each]
        arguments = [self._expression(each, reach, False).strip() for each in written]
        template, skips = templates.call_template(function, arguments), frozenset(reach.skips)
        for earlier in [] if self._varies(template) else self.lifted:
            if earlier.template == template and earlier.skips <= skips:
                return earlier.result

        guard = None
        if skips:
            guard = self._column(self._scalar(reach.guarded("true", "false"), pa.bool_()), "called")
        columns = tuple(self._argument(each, guard) for each in arguments)
        kind = udfs.by_name()[function].result_type
        inputs = [each and each.fingerprint for each in (guard, *columns)]
        result = Column(digest("python", function, str(kind), inputs), function, kind)
        if result not in self.relation.columns:
            passed = self.relation.columns
            self.relation = CallPython((self.relation,), passed, function, columns, guard, result)
        self.lifted.append(_Lifted(template, skips, result))
        return result

    def _argument(self, template: str, guard: Column | None) -> Column:
        value = self._typed(template)
        if guard and not value.column:
            value = only_if(guard.value, value)
        return self._column(value, "argument")

    def _pinned(self, template: str, reach: _Reach) -> str:
        """Something that a guard repeats must come out the same both times."""
        if reach.is_in_lambda or not self._varies(template):
            return template
        return f" {self._column(self._typed(reach.guarded(template)), 'chosen').value.template} "

    def _varies(self, template: str) -> bool:
        return self._is_volatile and any(
            functions.kind_of(word) == functions.Kind.VOLATILE
            or word in ("current_timestamp", "localtime", "localtimestamp")
            for word in re.findall(r"\w+", template.lower())
        )

    def _scalar(self, template: str, kind: pa.DataType) -> Scalar:
        reads = columns_in(template, self.relation.columns)
        return Scalar(template, kind, reads, self._varies(template))

    def _typed(self, template: str) -> Scalar:
        value = self._scalar(template, pa.null())
        return value.column.value if value.column else typed_template(value)

    def _column(self, value: Scalar, name: str) -> Column:
        extension = Extension(self.relation)
        column = extension.column_for(value, name)
        self.relation = extension.relation
        return column
