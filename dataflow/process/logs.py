"""Logging to standard error."""

import logging

from tailrace.dataflow.secrets import references


def log_to_stderr(*, with_times: bool = False) -> None:
    """Print warnings and errors from now on, without the secrets that a library may quote."""
    handler = logging.StreamHandler()
    prefix = "%(asctime)s %(levelname)s " if with_times else ""
    handler.setFormatter(_RedactingFormatter(f"{prefix}%(message)s"))
    logging.basicConfig(handlers=[handler], force=True)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return references.redact(super().format(record))
