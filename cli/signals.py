"""Handling Ctrl-C and SIGTERM in commands that run until they are stopped."""

import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopSignals:
    """Counts stop signals from its creation, so one during start-up is neither lost nor fatal."""

    def __init__(self) -> None:
        self.count = 0
        self._on_signal: Callable[[int], None] = lambda count: None
        for number in _SIGNALS:
            signal.signal(number, lambda *_: self._arrived())

    def deliver_to(self, on_signal: Callable[[int], None]) -> None:
        """Call `on_signal` on the running loop, with how many have come so far."""
        import asyncio  # Commands that only call a server start sooner without it.

        self._on_signal = on_signal
        for number in _SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._arrived)
        if self.count:
            on_signal(self.count)

    def _arrived(self) -> None:
        self.count += 1
        if self.count == 2:
            # A third is the way out if even that hangs. Being killed loses nothing.
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)
        self._on_signal(self.count)
