"""What the source does and says when records are gone before it has read them."""

import logging
from dataclasses import dataclass

from tailrace.connectors import REBUILD, TailraceError
from tailrace.connectors.support.brokers import REPLAY_AGAIN

logger = logging.getLogger(__name__)

USE_WHAT_IS_LEFT = f"To go on with what the topic has now, {REBUILD}."


@dataclass(frozen=True)
class LossPolicy:
    """Applies `source.on_data_loss`. A replay never skips, since its result would be wrong."""

    skips: bool
    is_replay: bool

    def report(self, loss: str, warning: str = "") -> None:
        """Raise for a loss that could be skipped, or warn of it if the table skips such losses."""
        if self.is_replay:
            raise self.failure(loss)
        if not self.skips:
            skipping = "To keep the state as it is, set source.on_data_loss = 'skip'."
            raise TailraceError(f"{loss} {USE_WHAT_IS_LEFT} {skipping}")
        logger.warning("%s", f"{loss} {warning}".rstrip())

    def failure(self, loss: str) -> TailraceError:
        """The error for a loss that cannot be skipped."""
        return TailraceError(f"{loss} {REPLAY_AGAIN if self.is_replay else USE_WHAT_IS_LEFT}")
