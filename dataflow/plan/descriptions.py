"""Parts of a plan in words, for `explain` and for the descriptions of state."""

from collections.abc import Sequence

from tailrace.protos import plan_pb2 as pb

_UNITS_US = {
    "day": 86_400_000_000,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1_000,
    "microsecond": 1,
}


def describe_groups(keys: Sequence[str], accumulators: Sequence[pb.Accumulator]) -> str:
    """Describe an aggregate, such as 'count(*), sum(fare) by zone'."""
    calls = ", ".join(
        f"{pb.Accumulator.Function.Name(each.function).lower()}({each.column or '*'})"
        for each in accumulators
    )
    if not calls:
        return f"the distinct values of {', '.join(keys)}" if keys else "whether there are rows"
    return f"{calls} by {', '.join(keys)}" if keys else calls


def describe_join(join: pb.Join) -> str:
    """Describe a join, such as 'left interval join'."""
    return f"{pb.Join.Kind.Name(join.kind).lower()} {'interval ' * join.HasField('interval')}join"


def describe_windows(window: pb.Window) -> str:
    """Describe windows, such as 'tumbling windows of 1 hour'."""
    size = describe_length(window.size_months, window.size_us)
    slide = describe_length(window.slide_months, window.slide_us)
    placing = f" in {window.time_zone}" if window.time_zone else ""
    if window.offset_months or window.offset_us:
        placing += f", offset by {describe_length(window.offset_months, window.offset_us)}"
    if window.cumulates:
        return f"cumulating windows of up to {size} in steps of {slide}{placing}"
    if size == slide:
        return f"tumbling windows of {size}{placing}"
    return f"hopping windows of {size} every {slide}{placing}"


def describe_length(months: int, length_us: int) -> str:
    """Describe a length that may have months, such as '1 month and 2 days'."""
    parts = [f"{months} month" + "s" * (months != 1)] if months else []
    return " and ".join([*parts, describe_duration(length_us)] if length_us else parts)


def describe_duration(length_us: int) -> str:
    """Describe a duration in the largest unit that divides it, such as '90 seconds'."""
    unit, unit_us = next(pair for pair in _UNITS_US.items() if length_us % pair[1] == 0)
    count = length_us // unit_us
    return f"{count} {unit}" + "s" * (count != 1)
