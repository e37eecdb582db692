"""Rewrite rules, one to a module. Each takes the sinks of a graph of relations and returns them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tailrace.compiler.relations.base import Relation, inputs_first
from tailrace.compiler.relations.expiry import Hinted, TableTtl
from tailrace.compiler.rules.accept_late_versions import accept_late_versions
from tailrace.compiler.rules.aggregate_before_copying import aggregate_before_copying
from tailrace.compiler.rules.choose_watermarks import choose_watermarks
from tailrace.compiler.rules.expiry import plan_expiry
from tailrace.compiler.rules.fuse_projects import fuse_projects
from tailrace.compiler.rules.identify import identify
from tailrace.compiler.rules.lift_python_calls import lift_python_calls
from tailrace.compiler.rules.memoize_volatile import memoize_volatile
from tailrace.compiler.rules.name_window_state import name_window_state
from tailrace.compiler.rules.optimiser import optimise
from tailrace.compiler.rules.prune_columns import prune_columns
from tailrace.compiler.rules.prune_sources import prune_sources
from tailrace.compiler.rules.refuse_stale_filters import refuse_stale_filters
from tailrace.compiler.rules.reject_late_first import reject_late_first
from tailrace.compiler.rules.share_panes import share_panes
from tailrace.compiler.rules.split_distinct import split_distinct
from tailrace.compiler.rules.split_updating_distinct import split_updating_distinct
from tailrace.protos.plan_pb2 import Plan

# Windows' state is named before the rules that only save work, and other state when it is lowered.
# An edit finds state by its identity, which comes before fusing: that depends on who else reads.
RULES = (
    share_panes,
    reject_late_first,
    split_distinct,
    split_updating_distinct,
    name_window_state,
    lift_python_calls,
    prune_columns,
    choose_watermarks,
    accept_late_versions,
    memoize_volatile,
    prune_sources,
)


def rewrite(
    sinks: Sequence[Relation],
    ttl_us: int,
    table_ttls: Mapping[str, TableTtl],
    earlier: Callable[[], Plan] | None,
    *,
    keeps_state: bool,
) -> tuple[Sequence[Relation], Plan.Choices]:
    """Apply every rule once, in order. The TTLs are the script's default and each table's.

    `earlier` is for the optimiser, which is off without it.
    """
    sinks, choices = refuse_stale_filters(sinks), Plan.Choices(rules=Plan.Choices.NONE)
    if earlier:
        has_hints = any(isinstance(each, Hinted) for each in inputs_first(sinks))
        has_ttl = bool(ttl_us or table_ttls or has_hints)
        sinks, choices = optimise(sinks, earlier, has_ttl=has_ttl, keeps_state=keeps_state)
    expire = partial(plan_expiry, default_us=ttl_us, tables=table_ttls)
    for rule in (*RULES, expire, identify, fuse_projects, aggregate_before_copying):
        sinks = rule(sinks)
    return sinks, choices
