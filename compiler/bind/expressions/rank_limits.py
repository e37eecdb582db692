"""A condition such as `place <= 3` makes a ranking a top-N, which need not keep every row."""

from sqlglot import exp

from tailrace.compiler.bind.expressions.names import scalar_of
from tailrace.compiler.relations import Project, Relation
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.scalars import Column

_MIRRORED = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.EQ: exp.EQ}
_LARGEST = 2**40


def limit_rank(relation: Relation, condition: exp.Expr) -> tuple[Relation, bool]:
    """The relation, perhaps with fewer rows that fail the condition, and whether it has none."""
    rank, limit, is_all_it_says = _upper_bound(condition)
    if rank is None or not 1 <= limit <= _LARGEST:
        return relation, False
    limited, is_exact = _limited(relation, rank, limit)
    return limited, is_exact and is_all_it_says


def _limited(relation: Relation, rank: Column, limit: int) -> tuple[Relation, bool]:
    if isinstance(relation, Project) and (below := relation.outputs[rank].column):
        limited, is_exact = _limited(relation.input, below, limit)
        return relation.over(limited), is_exact
    if not (isinstance(relation, Over) and relation.ranking and rank in relation.results):
        return relation, False
    partitioning, rows = relation.partitioning, relation.input
    if relation.mode == "updating":
        return TopN((rows,), partitioning, relation.passed, relation.ranking, limit, rank), True
    local = TopN((rows,), partitioning, rows.columns, relation.ranking, limit, is_local=True)
    return relation.over(local), False


def _upper_bound(condition: exp.Expr) -> tuple[Column | None, int, bool]:
    """A column, the most that it can be, and whether every rank up to that is allowed."""
    kind, value, bounds = type(condition), condition.this, [condition.args.get("expression")]
    if kind in _MIRRORED and isinstance(value, exp.Literal):
        kind, value, bounds = _MIRRORED[kind], condition.expression, [value]
    elif kind is exp.Between:
        bounds = [condition.args["low"], condition.args["high"]]
    elif kind is exp.In:
        bounds = condition.expressions
    if kind not in (exp.LT, exp.LTE, exp.EQ, exp.Between, exp.In):
        return None, 0, False
    rank, numbers = (
        scalar_of(value),
        [int(b.name) for b in bounds if isinstance(b, exp.Literal) and b.is_int],
    )
    if not (rank and numbers) or len(numbers) < len(bounds):
        return None, 0, False
    is_all_it_says = kind in (exp.LT, exp.LTE) or (kind is exp.EQ and numbers == [1])
    return rank.column, max(numbers) - (kind is exp.LT), is_all_it_says
