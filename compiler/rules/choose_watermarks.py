"""Makes a table's watermark follow processing time, if that is what its operators wait for.

    Scan with an event time -> window on PROCTIME()

becomes the same over a Scan whose watermark follows the clock. A table has one watermark, so a
script that waits for both of its times is refused.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.processing_time import is_stamp, origins
from tailrace.compiler.relations.stateless import Scan, Write
from tailrace.compiler.relations.windows import RejectLate
from tailrace.compiler.scalars import digest
from tailrace.dataflow.times import FOREVER


def choose_watermarks(sinks: Sequence[Relation]) -> list[Relation]:
    """Rewrite each Scan that is to follow processing time."""
    by_clock: dict[Scan, bool] = {}
    for sink in sinks:
        # Every operator that waits for a watermark has a RejectLate before it.
        for guard in inputs_first([sink]):
            if isinstance(guard, RejectLate) and guard.windowing.lag_us != FOREVER:
                for scan, column in origins(guard, guard.windowing.time):
                    if by_clock.setdefault(scan, is_stamp(scan, column)) != is_stamp(scan, column):
                        assert isinstance(sink, Write)
                        raise _two_clocks(scan, sink.at)

    def choose(relation: Relation, _: Relation) -> Relation:
        if isinstance(relation, Scan) and by_clock.get(relation, not relation.event_time):
            return _following_the_clock(relation)
        return relation

    return transform(sinks, choose)


def _following_the_clock(scan: Scan) -> Scan:
    stamp = next((column for column in scan.computed if is_stamp(scan, column)), None)
    if stamp is None:
        return scan
    source = deepcopy(scan.source)
    source.event_time.follows_clock, source.event_time.idle_advance = True, False
    if scan.declares_watermark:  # Saved watermarks of one kind would make rows of the other late.
        source.state_name = digest(source.state_name, "processing time")
    return replace(scan, source=source, event_time=scan.event_time or stamp)


def _two_clocks(scan: Scan, at: int) -> SqlError:
    return SqlError(
        f"The script's windows or joins use both the event time of '{scan.source.table.name}' and "
        "its processing time, but a table has only one watermark.",
        at,
        "Declare the table again under another name, and use PROCTIME() on that one.",
    )
