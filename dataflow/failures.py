"""Turns an exception into the failure that the controller is told of."""

import logging
import traceback

from tailrace.dataflow.errors import OutputClosedError, RetryableError, TailraceError
from tailrace.dataflow.secrets import references
from tailrace.dataflow.text import valid_text
from tailrace.protos.control_pb2 import Failure

logger = logging.getLogger(__name__)


def failure_of(error: BaseException) -> Failure:
    """Classify an exception and redact its message. An unexpected one is logged too."""
    if isinstance(error, OutputClosedError):
        kind = Failure.OUTPUT_CLOSED
    elif isinstance(error, RetryableError | OSError):
        kind = Failure.RETRYABLE
    else:
        kind = Failure.FATAL
    if isinstance(error, TailraceError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
        logger.error("%s", references.redact("".join(traceback.format_exception(error))))
    return Failure(kind=kind, message=references.redact(valid_text(message)))
