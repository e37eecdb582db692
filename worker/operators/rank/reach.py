"""Which results of an OVER a change can reach, and which blocks it takes to compute them.

A row is marked if it is new, or is next to one that has gone.
"""

import numpy as np

from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s
from tailrace.dataflow.kernels.rows import Spans
from tailrace.protos.plan_pb2 import Over
from tailrace.worker.operators.rank.calls import Calls, Evaluation
from tailrace.worker.operators.rank.excerpt import Excerpt, holds_any


def rows_reached(calls: Calls, rows: Excerpt, is_marked: Bools) -> Bools:
    """The rows, other than summaries, that have a marked row in a frame or on the way to it."""
    is_reached = is_marked.copy()
    for method in () if is_marked.all() else calls.methods:
        is_reached |= holds_any(_with_own_row(rows.spans(method.frame)), is_marked)
    return is_reached & ~rows.is_summary


def blocks_reached(now: Evaluation, before: Evaluation, is_marked: Bools) -> Bools:
    """The summaries in whose blocks a result may have changed. `before` has every old summary."""
    rows = now.rows
    is_reached = np.zeros(len(rows), np.bool_)
    for method in now.calls.methods:
        frame = method.frame
        if frame.HasField("start") and frame.HasField("end"):
            spans, is_changed = _with_own_row(rows.spans(frame)), is_marked
        else:
            spans, is_changed = _around_edge(rows, frame), _carried(now, before, method, is_marked)
        # A block's frames lie between those of the row before it and of its last row.
        starts = np.where(rows.starts_partition, rows.whole.starts, np.roll(spans.starts, 1))
        is_reached |= holds_any(Spans(starts, spans.ends), is_changed)
    return is_reached & rows.is_summary


def blocks_needed(calls: Calls, rows: Excerpt, is_due: Bools) -> Bools:
    """The summaries whose blocks must be read before the due rows can be computed."""
    due, is_needed = np.flatnonzero(is_due), np.zeros(len(rows) + 1, np.bool_)
    for method in calls.methods:
        spans = rows.spans(method.frame)
        for name, edges in (("start", spans.starts[due]), ("end", spans.ends[due])):
            if method.frame.HasField(name):
                is_needed[edges[edges < rows.whole.ends[due]]] = True
        if not method.folds:
            spans = _with_own_row(spans)
            opened, closed = (
                np.bincount(each[due], minlength=len(rows) + 1)
                for each in (spans.starts, spans.ends)
            )
            is_needed |= np.cumsum(opened - closed) > 0
    return is_needed[:-1] & rows.is_summary


def _with_own_row(spans: Spans) -> Spans:
    places = np.arange(len(spans.starts))
    return Spans(np.minimum(spans.starts, places), np.maximum(spans.ends, places + 1))


def _around_edge(rows: Excerpt, frame: Over.Frame) -> Spans:
    """The rows beside the bounded edge of an unbounded frame, and any that could move the edge."""
    spans, whole, places = rows.spans(frame), rows.whole, np.arange(len(rows))
    if frame.HasField("start"):
        edge, edges, own_group = frame.start, spans.starts, (0, 1)
    elif frame.HasField("end"):
        edge, edges, own_group = frame.end, spans.ends, (-1, 0)
    else:
        return Spans(places, places + 1)
    beside = Spans(np.maximum(edges - 1, whole.starts), np.minimum(edges + 1, whole.ends))
    is_by_group = edge.unit == Over.Edge.GROUPS and edge.offset in own_group
    return beside if is_by_group or edge.unit == Over.Edge.RANGE else _with_own_row(beside)


def _carried(now: Evaluation, before: Evaluation, method: Over.Method, is_marked: Bools) -> Bools:
    """Where an unbounded frame's folds may have changed: from each mark until they are as before.

    So a running maximum, for one, carries a change only as far as the next greater value.
    """
    rows, frame = now.rows, method.frame
    summaries = rows.summaries
    new = now.folded(method, _to_the_ends(rows, frame, summaries))
    old = before.folded(method, _to_the_ends(before.rows, frame, rows.blocks[summaries]))
    differs = is_marked.copy()
    differs[summaries] |= ~kernels.equal(new, old, len(summaries))
    is_known, places = is_marked | rows.is_summary, np.arange(len(rows))
    if not frame.HasField("start"):
        return differs[np.maximum.accumulate(places * is_known)]
    return differs[::-1][np.maximum.accumulate(places * is_known[::-1])][::-1]


def _to_the_ends(rows: Excerpt, frame: Over.Frame, places: Int64s) -> Spans:
    """From just after these rows to the frame's unbounded ends."""
    return Spans(
        places + 1 if frame.HasField("start") else rows.whole.starts[places],
        places + 1 if frame.HasField("end") else rows.whole.ends[places],
    )
