"""The `delta` sink and its options."""

import re

import pyarrow as pa
from pydantic import Field

from tailrace.connectors import Folder, OptionError, Table, require
from tailrace.connectors.lake.destination import Destination
from tailrace.connectors.lake.options import LakeOptions, resolved
from tailrace.connectors.lake.partitions import IDENTITY, OPTION
from tailrace.connectors.lake.sink import LakeSink


class DeltaOptions(LakeOptions):
    """The options of the `delta` sink."""

    path: str = Field(min_length=1, description="The table's folder: a path or an s3:// URL.")


class DeltaSink(LakeSink[DeltaOptions]):
    """Appends to a Delta Lake table. It imports deltalake only when it connects."""

    options_model = DeltaOptions
    identity_options = ("path",)
    address_options = ("storage.aws_endpoint",)
    format_name = "Delta Lake"

    def __init__(self, options: DeltaOptions, table: Table) -> None:
        require("deltalake", "delta", "The delta connector")
        super().__init__(options, table)
        self._location = resolved(options.path, table, "path")
        if not self._location.startswith(("/", "s3://")):
            raise OptionError("path", "A Delta table's path is a local folder or an s3:// URL.")
        if found := re.search(r"%[0-9a-fA-F]{2}|[\[\]\\|\x00-\x1f]", self._location):
            raise OptionError("path", f"deltalake cannot open a path that has {found[0]!r} in it.")
        for field in self.partitioning:
            if field.transform != IDENTITY:
                raise OptionError(
                    OPTION,
                    f"A Delta table is partitioned by columns, not by {field}. "
                    "Compute a column in the query, such as CAST(ts AS DATE) AS day.",
                )
        if len(self.partitioning) == len(table.schema):
            raise OptionError(OPTION, "A Delta table needs a column that it is not partitioned by.")

    def stored_type(self, kind: pa.DataType) -> pa.DataType | None:
        return None if pa.types.is_time(kind) else kind

    def connect(self) -> Destination:
        from tailrace.connectors.lake.delta.table import DeltaDestination

        receipts = Folder(f"{self.runtime.folder_url}-receipts")
        return DeltaDestination(self._location, self.options.s3_settings(), receipts)
