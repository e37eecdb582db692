"""The optimiser: rules that change which rows the operators store, but never the result.

Since they decide what state a script needs, an edit follows the `Choices` of the plan that it
replaces. docs/compiler.md explains those.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.rules.identify import identify
from tailrace.compiler.rules.optimiser.context import REWRITTEN, Context, written_as
from tailrace.compiler.rules.optimiser.estimates import Estimates
from tailrace.compiler.rules.optimiser.factor_or import factor_or
from tailrace.compiler.rules.optimiser.infer_filters import infer_filters
from tailrace.compiler.rules.optimiser.merge_equal_plans import merge_equal_plans
from tailrace.compiler.rules.optimiser.push_aggregates import push_aggregates
from tailrace.compiler.rules.optimiser.push_filters import push_filters
from tailrace.compiler.rules.optimiser.push_semi_joins import push_semi_joins
from tailrace.compiler.rules.optimiser.reorder_joins import reorder_joins
from tailrace.compiler.rules.optimiser.share_join_sides import share_join_sides
from tailrace.compiler.rules.optimiser.unnest_subqueries import unnest_subqueries
from tailrace.protos.plan_pb2 import Plan

RULES = (
    unnest_subqueries,
    factor_or,
    push_filters,
    reorder_joins,
    infer_filters,
    push_semi_joins,
    push_aggregates,
)
# Under a TTL, a plan's shape decides which rows expire. These only give keys to joins.
RULES_UNDER_TTL = (factor_or, reorder_joins)


def optimise(
    sinks: Sequence[Relation], earlier: Callable[[], Plan], *, has_ttl: bool, keeps_state: bool
) -> tuple[Sequence[Relation], Plan.Choices]:
    """Apply each rule once. `earlier` gives the plan whose state is to be kept, or an empty one."""
    if not any(isinstance(each, REWRITTEN) for each in inputs_first(sinks)):
        return sinks, Plan.Choices()
    before = earlier()
    predates_optimiser = before.nodes and not before.HasField("choices")
    rules = Plan.Choices.NONE if predates_optimiser else before.choices.rules
    if rules in (Plan.Choices.ALL, Plan.Choices.FOR_TTL):
        has_ttl = rules == Plan.Choices.FOR_TTL
    estimates = Estimates(before.choices.counts)
    context = Context(
        estimates, set(before.choices.closed), set(before.choices.in_order), has_ttl, keeps_state
    )
    optimised = written = identify(sinks)
    for rule in RULES_UNDER_TTL if has_ttl else RULES:
        optimised = rule(optimised, context)
    had, left = _operators(written), _operators(optimised)
    if not has_ttl:
        optimised = share_join_sides(merge_equal_plans(optimised))
    if rules == Plan.Choices.NONE and optimised != written:
        return sinks, Plan.Choices(rules=rules)
    rules = Plan.Choices.ANY if optimised == written else Plan.Choices.ALL
    rules = Plan.Choices.FOR_TTL if has_ttl else rules
    closed = sorted(name for name in had if left[name] == had[name])
    # A count that only an earlier compile asked for still holds.
    counts = {**before.choices.counts, **estimates.counts}
    return optimised, Plan.Choices(
        counts=counts, closed=closed, in_order=sorted(context.in_order), rules=rules
    )


def _operators(sinks: Sequence[Relation]) -> Counter[str]:
    return Counter(filter(None, map(written_as, inputs_first(sinks))))
