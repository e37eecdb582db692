"""Has a deleted pipeline's sources release what they hold upstream."""

import logging
from contextlib import closing

from tailrace.connectors.registry import source_of
from tailrace.dataflow.failures import failure_of
from tailrace.protos.control_pb2 import Job

logger = logging.getLogger(__name__)


def forget_sources(job: Job) -> None:
    """A source that fails does not keep the pipeline from being deleted."""
    for spec in (node.source for node in job.plan.nodes if node.HasField("source")):
        try:
            with closing(source_of(spec.table, job, attempt=0)) as source:
                source.forget()
        except Exception as error:
            reason = failure_of(error).message
            logger.warning("Table %s of %s was not released. %s", spec.table.name, job.name, reason)
