"""The threads of one attempt on one worker. None may end in silence."""

import logging
import threading
from collections.abc import Callable

from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.secrets import references
from tailrace.dataflow.text import valid_text
from tailrace.protos.control_pb2 import Report

_serving = threading.local()


class Supervisor:
    """Runs an attempt's threads, and reports to the controller for them, failures included."""

    def __init__(
        self,
        pipeline: str,
        attempt: int,
        send: Callable[[Report], None],
        controller: Link | None = None,
    ) -> None:
        self.controller = controller
        self.pipeline = pipeline
        self.attempt = attempt
        self.cancelled = threading.Event()
        self._send = send

    def report(self, report: Report) -> None:
        if not self.cancelled.is_set():
            report.pipeline, report.attempt = self.pipeline, self.attempt
            self._send(report)

    def guard(self, work: Callable[[], None]) -> None:
        """Run `work`, and fail the attempt if it raises.

        The other threads go on until the controller cancels them, so it hears the cause before
        any of the consequences.
        """
        _serving.supervisor = self
        try:
            work()
        except BaseException as error:  # Even a plugin's sys.exit() must not look like success.
            if not self.cancelled.is_set():
                self.report(Report(failure=failure_of(error)))

    def spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        label = f"{self.pipeline}/{self.attempt}/{name}"
        thread = threading.Thread(target=self.guard, args=(work,), name=label, daemon=True)
        thread.start()
        return thread


class PipelineLogHandler(logging.Handler):
    """Sends what an attempt's threads log, a connector's warnings too, to the pipeline's log."""

    def emit(self, record: logging.LogRecord) -> None:
        if (supervisor := getattr(_serving, "supervisor", None)) is not None:
            supervisor.report(Report(warning=references.redact(valid_text(self.format(record)))))
