"""The columns that were inferred for tables, so that a resumed pipeline keeps its own."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from tailrace.dataflow.schemas import schema_from_bytes, schema_to_bytes


class Inferences:
    def __init__(self, earlier: Callable[[], Mapping[str, bytes]]) -> None:
        self._earlier = earlier
        self.made: dict[str, bytes] = {}

    def schema_of(self, table_digest: str, infer: Callable[[], pa.Schema]) -> pa.Schema:
        stored = self._earlier().get(table_digest)
        self.made[table_digest] = stored or schema_to_bytes(infer())
        return schema_from_bytes(self.made[table_digest])
