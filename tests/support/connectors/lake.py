"""A Delta or Iceberg table as its own library sees it, and sinks that write to it."""

import contextlib
import itertools
import json
import os
import secrets
from pathlib import Path

import pyarrow as pa

from tailrace.connectors import Runtime, Scope, Table
from tailrace.connectors.api.registry import find_connector, parse_options
from tailrace.connectors.testing import SCHEMA, SinkRig


class Lake:
    def __init__(self, folder, **options):
        self.folder = folder
        self.options = {"path": "the/lake", **options}
        self.refused = []
        self.scope = Scope(secrets.token_hex(5), secrets.token_hex(6), 0)
        self._numbers = itertools.count(1)

    @property
    def location(self):
        path = self.options["path"]
        return path if "://" in path else str(self.folder / path)

    def move_to(self, bucket):
        self.options["path"] = f"{bucket}/lake"
        if self.name == "iceberg":
            self.options["catalog.uri"] = f"sqlite:///{self.folder}/catalog.db"

    def rows(self):
        return self.read().to_pylist() if self.table() else []

    def ids(self):
        return sorted(row["id"] for row in self.rows())

    def files_on_disk(self):
        return sorted(Path(self.location).rglob("part-*.parquet"))

    def rig(self, **options):
        return SinkRig(self.name, self.options | options, self.folder, read=self.rows)

    def sink(self, schema=SCHEMA, **options):
        kind = find_connector(self.name).sink
        parsed = parse_options(kind.options_model, self.options | options)
        sink = kind(parsed, Table("rows", schema, str(self.folder)))
        sink.runtime = Runtime("test", self.scope, str(self.folder / "state" / self.scope.owner))
        sink.reject = lambda rows, why: self.refused.extend(
            zip(rows["id"].to_pylist(), why.to_pylist(), strict=True)
        )
        return sink

    def restart(self, fresh=False):
        lineage = secrets.token_hex(6) if fresh else self.scope.lineage
        self.scope = Scope(self.scope.owner, lineage, self.scope.attempt + 1)
        return self.scope

    def stage(self, rows, writer=0, **options):
        """Write and prepare rows in a writer of their own, and return the tickets."""
        with contextlib.closing(self.sink(rows.schema, **options)) as sink:
            opened = sink.open(self.scope, writer)
            for batch in rows.to_batches():
                opened.write(batch)
            return opened.prepare(next(self._numbers))

    def commit(self, tickets):
        with contextlib.closing(self.sink()) as sink:
            for ticket in tickets:
                sink.commit(ticket)

    def write(self, rows, **options):
        self.commit(self.stage(rows, **options))


class DeltaLake(Lake):
    name = "delta"

    def table(self):
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        storage = {"allow_http": "true"} if "://" in self.location else None
        with contextlib.suppress(TableNotFoundError):
            return DeltaTable(self.location, storage_options=storage)
        return None

    def read(self, where=None):
        return self.table().to_pyarrow_table(filters=where, engine="datafusion")

    def create(self, schema, partition_by=(), **settings):
        from deltalake import DeltaTable

        DeltaTable.create(
            self.location, schema, partition_by=list(partition_by), configuration=settings
        )

    def append(self, rows):
        from deltalake import write_deltalake

        write_deltalake(self.location, rows, mode="append")

    def compact_and_clean(self):
        table = self.table()
        table.optimize.compact()
        table.create_checkpoint()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    def empty(self):
        self.table().delete()

    def version(self):
        return self.table().version()

    def roll_back(self, version):
        self.table().restore(version)

    def commit_count(self):
        return self.table().version()

    def marker_names(self):
        logs = Path(self.location, "_delta_log").glob("*.json")
        actions = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
        return {action["txn"]["appId"] for action in actions if "txn" in action}

    def files_for(self, where):
        return self.table().file_uris(file_pruning_predicate=where)


class IcebergLake(Lake):
    name = "iceberg"

    def catalog(self):
        from pyiceberg.catalog.sql import SqlCatalog

        properties = {"warehouse": self.location, "uri": self.options.get("catalog.uri")}
        if "://" in self.location:
            properties |= {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
        if not properties["uri"]:
            Path(self.location).mkdir(parents=True, exist_ok=True)
            properties["uri"] = f"sqlite:///{self.location}/catalog.db"
        return contextlib.closing(SqlCatalog("default", **properties))

    def table(self):
        with self.catalog() as catalog:
            exists = catalog.table_exists("default.rows")
            return catalog.load_table("default.rows") if exists else None

    def read(self, where="true"):
        return self.table().scan(where).to_arrow()

    def create(self, schema, partition_by=(), **settings):
        with self.catalog() as catalog:
            catalog.create_namespace("default")
            table = catalog.create_table("default.rows", schema, properties=settings)
            for column in partition_by:
                table.update_spec().add_identity(column).commit()

    def append(self, rows):
        self.table().append(rows)

    def compact_and_clean(self):
        table = self.table()
        replaced = self.files_for("true")
        table.overwrite(self.read())
        old = [each.snapshot_id for each in table.snapshots() if each != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        for path in replaced:
            table.io.delete(path)

    def empty(self):
        self.table().delete()

    def version(self):
        return self.table().current_snapshot().snapshot_id

    def roll_back(self, version):
        self.table().manage_snapshots().set_current_snapshot(version).commit()

    def commit_count(self):
        return len(self.table().snapshots())

    def marker_names(self):
        return {name for name in self.table().properties if self.scope.owner in name}

    def files_for(self, where):
        return [task.file.file_path for task in self.table().scan(where).plan_files()]


LAKES = {"delta": DeltaLake, "iceberg": IcebergLake}


def numbered(*ids):
    return pa.table({"id": ids, "text": [f"t{each % 2}" for each in ids]}, SCHEMA)
