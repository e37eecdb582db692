"""Tells a source which records would fail the pipeline, before it takes them on."""

import numpy as np
import pyarrow as pa

from tailrace.connectors import Chunk, Problems
from tailrace.dataflow.kernels.arrays import Int64s
from tailrace.dataflow.times import BEGINNING
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.rejects.policy import Rejects
from tailrace.worker.sources.admission import Admission


class Vetting(Rejects):
    """Admits a chunk with no effect, and notes its bad records. One thread uses an instance."""

    def __init__(self, node: Node) -> None:
        self.table = node.source.table.name
        self._admission = Admission(node, self, TableCounts())
        self._found: list[Problems] = []

    def problems_of(self, chunk: Chunk) -> Problems | None:
        self._found = []
        self._admission.admit(chunk, BEGINNING)
        if not self._found:
            return None
        records = np.concatenate([each.records for each in self._found])
        details = pa.concat_arrays([each.details for each in self._found])
        order = np.argsort(records)
        return Problems(records[order], details.take(order))

    def bad(self, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        self._found.append(Problems(records, details))
