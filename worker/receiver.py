"""The thread that feeds a chain from a shuffle."""

import time

from tailrace.worker.chain import Chain
from tailrace.worker.inbox import Barrier, Inbox, Watermark

_SHORTEST_HOLD_SECONDS = 0.005
# Operators work in fewer, larger steps when steps are dear, so that they take this share of time.
_FLUSHING_SHARE = 0.25


def receive(inbox: Inbox, chain: Chain, is_awaited: bool) -> None:
    """Unless results are awaited, operators hold rows until they have many, or until a barrier."""
    flush_at: float | None = None
    hold_seconds = _SHORTEST_HOLD_SECONDS
    while True:
        for item in inbox.take(flush_at and max(flush_at - time.monotonic(), 0)):
            if isinstance(item, Watermark):
                chain.advance(item.time_us)
            elif isinstance(item, Barrier):
                chain.checkpoint(item.checkpoint)
            else:
                chain.push(item)
        now = time.monotonic()
        if not (is_awaited and chain.holds_rows):
            flush_at = None
        elif flush_at is None:
            flush_at = now + hold_seconds
        elif now >= flush_at:
            chain.flush(is_consistent=False)
            cost = time.monotonic() - now
            flush_at, hold_seconds = None, max(cost / _FLUSHING_SHARE, _SHORTEST_HOLD_SECONDS)
