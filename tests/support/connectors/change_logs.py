"""A query over a topic of changes, on the real decoder and operators, with no broker."""

import json

import pyarrow as pa

from support.connectors.postgres_cdc import Edited
from support.harnesses.sql_cases import compile_script
from tailrace.connectors.api.registry import build_source

UNAVAILABLE = "__debezium_unavailable_value"


def event(op, before=None, after=None, connector="postgresql", captured_ns=None, **source):
    source = {"connector": connector, **source}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ns": captured_ns}


def record(value, key=None, partition=0, millis=0):
    def written(each):
        return each if each is None or isinstance(each, bytes) else json.dumps(each).encode()

    return {"value": written(value), "key": written(key), "partition": partition, "millis": millis}


class ChangeLog(Edited):
    """The table `t` is read from records that the test gives, in the order that it gives them."""

    partition_count = 4

    def __init__(self, folder, columns, query="SELECT * FROM t", parallelism=2, **options):
        options = {"bootstrap_servers": "127.0.0.1:1", "format": "debezium_json", **options}
        written = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
        plan = compile_script(f"""
            CREATE TABLE t ({columns}) WITH (connector = 'kafka', topic = 't', {written});
            CREATE TABLE out WITH (connector = 'blackhole');
            INSERT INTO out {query};
        """)
        (self._spec,) = (node.source for node in plan.nodes if node.HasField("source"))
        self._decoder = build_source(self._spec.table, "/")._decoder
        super().__init__(plan, folder, parallelism)

    def send(self, *records):
        """Each is a `record`, or just its value."""
        records = [each if "millis" in each else record(each) for each in records]
        kinds = {"value": pa.binary(), "key": pa.binary(), "partition": pa.int32()}
        columns = {name: pa.array([r[name] for r in records], kind) for name, kind in kinds.items()}
        columns["timestamp"] = pa.array([r["millis"] * 1000 for r in records], pa.timestamp("us"))
        columns["partition_count"] = pa.array([self.partition_count] * len(records), pa.int32())
        columns["offset"] = pa.array(range(len(records)), pa.int64())
        metadata = [each.key for each in self._spec.metadata]
        parts = [pa.record_batch(columns)]
        self.feed_chunk("t", self._decoder.chunk(list(self._spec.columns), metadata, parts))
        return self

    def result(self):
        """The query's rows at the end of input."""
        self.end()
        return sorted(self.rows.elements(), key=repr)
