"""Binds joins with a table as of some moment: FOR SYSTEM_TIME AS OF, ASOF JOIN and lookups."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.names import resolve, scalar_of
from tailrace.compiler.bind.expressions.scope import Scope, TimeAttributes
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.joins.from_clause import join_kind, resolve_join
from tailrace.compiler.bind.joins.join import all_of, equated, refuse_volatile
from tailrace.compiler.bind.windows.assignment import as_timestamp
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.relations.changes import CdcMaterializer, KeylessMaterializer, Upsert
from tailrace.compiler.relations.joins import AsOf, Join, JoinKey, JoinKind, Lookup, Versions
from tailrace.compiler.relations.processing_time import is_processing_time
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.stateless import Extension, Project, Scan, pass_through, renamed
from tailrace.compiler.relations.windows import RejectLate, Windowing
from tailrace.compiler.scalars import Column, Scalar, combine, digest, types
from tailrace.compiler.syntax.nodes import start_of


@dataclass(frozen=True)
class LookupAbility:
    """Whether a table's connector can look rows up, and by which key."""

    is_supported: bool = False
    is_declared: bool = False
    """Arroyo's `type = 'lookup'`, which makes a plain join a lookup."""
    required_key: tuple[str, ...] = ()


def is_temporal(written: exp.Expr, ability: LookupAbility) -> bool:
    """Whether a JOIN is a temporal, ASOF or lookup join."""
    is_asof = written.text("method").upper() == "ASOF"
    return is_asof or ability.is_declared or bool(written.this.args.get("version"))


def join_temporal(left: Scope, table: Scope, written: exp.Expr, ability: LookupAbility) -> Scope:
    """Bind a temporal, ASOF or lookup join of `left` with `table`."""
    if written.text("method").upper() == "ASOF":
        return _Sides(left, table, written).by_inequality()
    version = written.this.args.get("version")
    if version is None:
        return _Sides(left, table, written).by_lookup(ability)
    if version.text("kind").upper() != "AS OF":
        raise SqlError("FOR SYSTEM_TIME takes only AS OF.", start_of(version))
    moment = to_scalar(resolve(version.expression, left), "AS OF")
    if left.is_processing_time(moment):
        return _Sides(left, table, written).by_lookup(ability)
    table, history = _history_of(table, start_of(written.this))
    sides = _Sides(left, table, written)
    key = [sides.copies[column] for column in history.key]
    exists = sides.copies[history.exists] if history.exists else None
    return sides.by_time(moment, sides.copies[history.time].value, sides.conditions, key, exists)


class _Sides:
    def __init__(self, left: Scope, table: Scope, written: exp.Expr) -> None:
        self._at = start_of(written)
        self._kind: JoinKind = join_kind(written)
        if self._kind not in ("inner", "left"):
            raise SqlError("A temporal or lookup join must be INNER or LEFT.", self._at)
        tag = digest("temporal", left.relation.fingerprint, table.relation.fingerprint)
        self._table, self._left = table, left
        self._right = table.renamed(tag, may_be_missing=self._kind == "left")
        self.copies = renamed(table.relation, tag)[1]
        self._fields, self.conditions = resolve_join(written, left, self._right)
        for condition in self.conditions:
            refuse_volatile(condition)

    def by_inequality(self) -> Scope:
        others = [each for each in self.conditions if not equated(each, self._left, self._right)]
        if len(others) == 1 and isinstance(others[0], exp.GT | exp.GTE | exp.LT | exp.LTE):
            (test,) = others
            later, earlier = scalar_of(test.this), scalar_of(test.expression)
            if isinstance(test, exp.LT | exp.LTE):
                later, earlier = earlier, later
            if later and earlier and set(later.reads) <= set(self._left.relation.columns):
                equalities = [each for each in self.conditions if each is not test]
                is_strict = isinstance(test, exp.GT | exp.LT)
                return self.by_time(later, earlier, equalities, is_strict=is_strict)
        raise SqlError(
            "An ASOF JOIN takes equalities, and one test that the left time is the later.",
            self._at,
            "Write ON l.key = r.key AND l.time >= r.time.",
        )

    def by_time(
        self,
        moment: Scalar,
        since: Scalar,
        conditions: Sequence[exp.Expr],
        key: Collection[Column] = (),
        exists: Column | None = None,
        *,
        is_strict: bool = False,
    ) -> Scope:
        sides = Extension(self._left.relation), Extension(self._right.relation)
        timings, waits = [], not self._left.relation.updating
        for time, scope, side in zip(
            (moment, since), (self._left, self._right), sides, strict=True
        ):
            lag_us = scope.lag_of(time) if waits else 0
            is_own = types.is_time(time.type) and set(time.reads) <= set(scope.relation.columns)
            if lag_us is None or not is_own or self._right.relation.updating:
                raise SqlError(
                    "A temporal or ASOF join needs the event time of each side.",
                    self._at,
                    "Use the columns that have a WATERMARK, or AS OF PROCTIME() for a lookup.",
                )
            timings.append(Windowing.instants(side.column_for(as_timestamp(time), "time"), lag_us))
        # The key picks a version. Any other test is of that version, and must not pick another.
        keys, rest, unmatched = [], [], set(key)
        for condition in conditions:
            values = equated(condition, self._left, self._right)
            if values and (not key or (len(values[1].reads) == 1 and values[1].reads[0] in key)):
                ours, theirs = (s.column_for(v, "key") for s, v in zip(sides, values, strict=True))
                keys.append(JoinKey(ours, theirs, isinstance(condition, exp.NullSafeEQ)))
                unmatched -= set(values[1].reads)
            else:
                rest.append(condition)
        self._require_key(column.name for column in unmatched)
        inputs = tuple(
            RejectLate((side.relation,), timing) if waits else side.relation
            for side, timing in zip(sides, timings, strict=True)
        )
        as_of = AsOf(timings[0], timings[1], is_strict, exists)
        outputs = (*self._left.relation.columns, *self._right.relation.columns)
        relation = Join(inputs, self._kind, tuple(keys), outputs, all_of(rest), as_of)
        return replace(self._left.after(relation, moment), fields=self._fields)

    def by_lookup(self, ability: LookupAbility) -> Scope:
        if not ability.is_supported:
            raise SqlError(
                "This table cannot be looked up by key.",
                self._at,
                "To give each row the version of its own time, write FOR SYSTEM_TIME AS OF the "
                "left side's event time, and give this table a PRIMARY KEY and a WATERMARK: for a "
                "database's changes, on a column with METADATA FROM 'commit_time' (postgres_cdc) "
                "or 'source.ts_ms' (Debezium). To follow its current rows, use a plain JOIN. To "
                "ask a database as each row passes, read the table with connector = 'sql'.",
            )
        scan = inputs_first([self._table.relation])[0]
        assert isinstance(scan, Scan)
        stored = {self.copies[column]: column.name for column in scan.stored}
        probes, keys, rest = Extension(self._left.relation), dict[Column, JoinKey](), []
        for condition in self.conditions:
            values = equated(condition, self._left, self._right)
            operands = map(scalar_of, condition.iter_expressions())
            column = next((v.column for v in operands if v and v.column in stored), None)
            if values and column and column not in keys and isinstance(condition, exp.EQ):
                probe = _tried_as(values[0], column)
                keys[column] = JoinKey(probes.column_for(probe, "key"), column)
                if probe is values[0]:
                    continue
            rest.append(condition)
        if not keys:
            raise SqlError("A lookup needs a key.", self._at, "Write ON left.x = table.column.")
        self._require_key(set(ability.required_key) - {stored[column] for column in keys})
        rows = self._left.relation
        lookup = Lookup(scan.source, stored, tuple(_row_key(rows)) if rows.updating else ())
        outputs = (*self._left.relation.columns, *stored)
        relation = Join(
            (probes.relation,), self._kind, (*keys.values(),), outputs, all_of(rest), lookup
        )
        if not set(relation.reads(set(outputs))) <= {*probes.relation.columns, *stored}:
            raise SqlError(
                "A lookup join cannot use a table's computed or METADATA columns.", self._at
            )
        fields = tuple(each for each in self._fields if set(each.value.reads) <= set(outputs))
        windows = self._left.windows
        return replace(
            self._left, relation=relation, fields=fields, window=None, earlier_windows=windows
        )

    def _require_key(self, missing: Iterable[str]) -> None:
        for name in sorted(missing):
            message = f"This join leaves out '{name}', a key of the table on its right."
            raise SqlError(message, self._at, "Add an equality for it to ON.")


def _tried_as(value: Scalar, column: Column) -> Scalar:
    if value.type == column.type:
        return value
    return combine(
        f"TRY_CAST({value.template} AS {types.sql_name(column.type)})", column.type, value
    )


@dataclass(frozen=True)
class _History:
    """A table as an append-only relation with a row for each version."""

    relation: Relation
    time: Column
    """Each row is its key's version from then on."""
    key: tuple[Column, ...] = ()
    """If none is declared, the join's equalities say what it is."""
    exists: Column | None = None


def _history_of(table: Scope, at: int) -> tuple[Scope, _History]:
    """The versions of a table, for FOR SYSTEM_TIME AS OF an event time."""
    if history := _history(table.relation):
        times = TimeAttributes({history.time: 0}, history.time)
        return replace(table, relation=history.relation, times=times), history
    if table.relation.updating:
        raise SqlError(
            "FOR SYSTEM_TIME AS OF needs to know when each row of this table changed.",
            at,
            "Use a table with a PRIMARY KEY and a WATERMARK, or a view of each key's latest row. "
            "Where changes come from a database's log, put the WATERMARK on their commit time.",
        )
    time = table.times.default
    if time is None or table.lag_of(time.value) is None:
        raise SqlError("A versioned table needs an event time.", at, "Declare its WATERMARK.")
    scan = _scan_behind(table.relation)
    key = [c for c in scan.stored if c.name in scan.source.table.primary_key] if scan else []
    return table, _History(table.relation, time, tuple(key))


def _history(relation: Relation) -> _History | None:
    """The append-only rows behind a relation that keeps only the last of each key."""
    match relation:
        case Upsert(inputs=(Scan(event_time=Column() as time) as scan,)):
            rows: Relation = scan
            if relation.revision and relation.can_truncate:
                rows = KeylessMaterializer(
                    (scan,), relation.passed, relation.revision, relation.keys, time
                )
            versions = Versions((rows,), relation.passed, time, time in scan.metadata)
            return _History(versions, versions.since, relation.keys, versions.exists)
        case CdcMaterializer(inputs=(Scan(event_time=Column() as time) as scan,)):
            changes = replace(relation, history_time=time)
            versions = Versions((changes,), changes.columns, time, times_deletions=True)
            key = tuple(each for each in scan.stored if each.name in scan.source.table.primary_key)
            return _History(versions, versions.since, key, versions.exists) if key else None
        case TopN(limit=1, is_local=False, partitioning=by) if by.orders:
            (time, order), rows = by.orders[0], relation.input
            source = _scan_behind(rows)
            if order.descending and source and source.event_time == time and not rows.updating:
                first = Scalar("CAST(1 AS BIGINT)", pa.int64())
                ranks = {relation.rank: first} if relation.rank else {}
                return _History(Project((rows,), pass_through(rows.columns) | ranks), time, by.keys)
        case Project(predicate=None) if history := _history(relation.input):
            carried = pass_through(filter(None, (history.time, history.exists, *history.key)))
            outputs = carried | dict(relation.outputs)
            return replace(history, relation=Project((history.relation,), outputs))
    return None


def _scan_behind(relation: Relation) -> Scan | None:
    while isinstance(relation, Project):
        relation = relation.input
    return relation if isinstance(relation, Scan) else None


def _row_key(relation: Relation) -> set[Column]:
    """The columns by which a lookup join tells the rows of an updating input apart."""
    key: set[Column] | None = None
    match relation:
        case Upsert(keys=keys) | GroupAggregate(keys=keys):
            key = set(keys)
        case CdcMaterializer(inputs=(Scan() as scan,)) if names := scan.source.table.primary_key:
            key = {column for column in scan.stored if column.name in names}
        case Project(outputs=outputs):
            copies = {value.column: column for column, value in outputs.items()}
            if (below := _row_key(relation.input)) <= copies.keys():
                key = {copies[column] for column in below}
        case Join(timing=Lookup() as lookup):
            key = _row_key(relation.input) | set(lookup.columns)
        case Join() | Over() | TopN() | RejectLate():
            key = {column for rows in relation.inputs for column in _row_key(rows)}
    columns = set(relation.columns)
    if key is not None and key <= columns:
        return key
    return {column for column in columns if not is_processing_time(relation, column.value)}
