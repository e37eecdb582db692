"""The thread that feeds a chain from a shuffle."""

import time
from collections import deque

from tailrace.worker.exchange.inbox import Barrier, Inbox, Watermark
from tailrace.worker.tasks.chain import Chain

_SHORTEST_HOLD_SECONDS = 0.005
_RECENT_STEPS = 3
# Small steps make short kernel calls, between which threads lose time in handing over the GIL.
_LINGER_SECONDS = 0.1


def receive(inbox: Inbox, chain: Chain, is_awaited: bool) -> None:
    """Unless results are awaited, rows gather in the inbox and in operators until a barrier.

    They go on sooner if they are many. Awaited rows wait as long as a step takes, so that dear
    steps are fewer and larger. That is the quickest recent step, since one that did some merging
    says nothing of the next.
    """
    flush_at: float | None = None
    costs = deque([0.0], _RECENT_STEPS)
    while True:
        if not is_awaited:
            inbox.linger(_LINGER_SECONDS)
        for item in inbox.take(flush_at and max(flush_at - time.monotonic(), 0)):
            with chain.meter.busy():
                if isinstance(item, Watermark):
                    chain.advance(item.time_us)
                elif isinstance(item, Barrier):
                    chain.checkpoint(item)
                else:
                    chain.push(item)
        now = time.monotonic()
        if not (is_awaited and chain.holds_rows):
            flush_at = None
        elif flush_at is None:
            flush_at = now + max(min(costs), _SHORTEST_HOLD_SECONDS)
        elif now >= flush_at:
            with chain.meter.busy():
                chain.flush(is_consistent=False)
            costs.append(time.monotonic() - now)
            flush_at = None
