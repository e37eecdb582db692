"""Rebuilds a windowed aggregate over rows that already carry their window, for two rules."""

from dataclasses import replace

from tailrace.compiler.relations import Extension, Project, Relation, pass_through
from tailrace.compiler.relations.windows import Window, WindowAggregate, Windowing
from tailrace.compiler.scalars import Column, combine, digest
from tailrace.compiler.types import TIMESTAMP


def group_by_window_end(aggregate: WindowAggregate, lag_us: int = 0) -> Relation:
    """Aggregate rows that already carry their window's end.

    Ends are one slide apart, so each has a tumbling window to itself, which closes when it does.
    """
    window, end = aggregate.windowing.window, aggregate.windowing.end
    timed = Extension(aggregate.input)
    time = timed.column_for(
        combine(f"{end.value.template} - to_microseconds(1)", TIMESTAMP, end.value), "window_last"
    )
    slide_start = Column(digest("slide", end.fingerprint), "slide_start", TIMESTAMP)
    if not window.is_even:  # The ends follow no rule, and say nothing of the starts.
        instants = Windowing(Window(1, 1, 0), time, slide_start, end, lag_us)
        keys = (*aggregate.keys, aggregate.windowing.start)
        return replace(aggregate, inputs=(timed.relation,), windowing=instants, keys=keys)
    slides = Window(
        window.slide_us, window.slide_us, (window.offset_us + window.size_us) % window.slide_us
    )
    by_slide = replace(
        aggregate,
        inputs=(timed.relation,),
        windowing=Windowing(slides, time, slide_start, end, lag_us),
    )
    outputs = pass_through(aggregate.columns)
    outputs[aggregate.windowing.start] = (
        slide_start.value
        if window.tumbles
        else combine(
            f"{end.value.template} - to_microseconds({window.size_us})", TIMESTAMP, end.value
        )
    )
    return Project((by_slide,), outputs)
