"""Lowers aggregates without a window."""

import math
from dataclasses import replace

from tailrace.compiler.lower.streams import UNBOUNDED, Lowering, Stream, identified, lower_relation
from tailrace.compiler.relations.aggregates import Accumulator, GroupAggregate, PartialAggregate
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.dataflow.plan.descriptions import describe_groups
from tailrace.protos import plan_pb2 as pb


@lower_relation.register
def _aggregate(aggregate: GroupAggregate, lowering: Lowering, rows: Stream) -> Stream:
    keys = by_fingerprint(aggregate.keys)
    accumulators = sorted(aggregate.accumulators, key=lambda each: each.fingerprint)
    arguments = by_fingerprint(each.argument for each in accumulators if each.argument)
    named = replace(rows, names={each: each.name for each in arguments} | rows.names)
    stored = [stored_accumulator(each, named) for each in accumulators]
    key_names = [rows.names[key] for key in keys]
    totals = [each.fingerprint for each in accumulators]
    fingerprint = aggregate.fingerprint, rows.updating, totals
    state = lowering.state(fingerprint, [], describe_groups(key_names, stored), UNBOUNDED)
    state.group_by = aggregate.group_by
    keeps_values = any(each.function == "list" for each in accumulators) or (
        rows.updating and any(each.function not in ("count", "sum") for each in accumulators)
    )
    if not keys and not keeps_values:
        state.lifetime = "one row"
    columns = [replace(c, nullable=True) for c in [*keys, *(a.output for a in accumulators)]]

    if takes_partials := aggregate.can_take_partials:
        accumulators = [replace(each, argument=each.output) for each in accumulators]
        if combines := bool(aggregate.fingerprint_as_written):
            stored = [stored_accumulator(each, rows) for each in accumulators]
        partial = pb.PartialAggregate(keys=key_names, accumulators=stored, combines=combines)
        rows = lowering.emit(rows.forward(), columns, partial_aggregate=partial)
    else:
        rows = lowering.pick(rows, [*keys, *(each for each in arguments if each not in keys)])
    taken = keys if takes_partials else rows.columns
    identified(state, aggregate, [taken], (each.output for each in accumulators))
    operator = pb.GroupAggregate(
        key_count=len(keys),
        accumulators=[stored_accumulator(each, rows) for each in accumulators],
        takes_partials=takes_partials,
        rounds=not rows.updating,
    )
    return lowering.emit(
        rows.hashed(keys),
        columns,
        updating=aggregate.updating,
        state=state,
        group_aggregate=operator,
    )


@lower_relation.register
def _partial_aggregate(partial: PartialAggregate, lowering: Lowering, rows: Stream) -> Stream:
    operator = pb.PartialAggregate(
        keys=[rows.names[key] for key in partial.keys],
        accumulators=[stored_accumulator(each, rows) for each in partial.accumulators],
    )
    return lowering.follow(rows, partial.columns, partial_aggregate=operator)


def stored_accumulator(accumulator: Accumulator, rows: Stream) -> pb.Accumulator:
    """An accumulator as a plan has it, with its argument named as in `rows`."""
    column = rows.names[accumulator.argument] if accumulator.argument else ""
    stored = pb.Accumulator(function=accumulator.function.upper(), column=column)
    if quantiles := sorted(accumulator.quantiles):
        stored.quantile_denominator = math.lcm(*(each.denominator for each in quantiles))
        stored.quantile_numerators.extend(int(q * stored.quantile_denominator) for q in quantiles)
    return stored
