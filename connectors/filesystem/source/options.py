"""The options of a filesystem source."""

import codecs
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from tailrace.connectors import Duration, Size
from tailrace.connectors.formats.options import DecodingOptions

Format = Literal["json", "debezium_json", "csv", "parquet", "avro", "raw_string", "raw_bytes"]


class FileSourceOptions(DecodingOptions):
    path: str = Field(
        min_length=1,
        description="A file, a folder (read recursively) or a glob, at any fsspec URL. "
        "A name that exists is never a glob.",
    )
    format: Annotated[Format, BeforeValidator(str.lower)] | None = Field(
        None,
        description="By default, what the extension says: .json, .jsonl, .ndjson, .csv, .tsv, "
        ".parquet or .avro.",
    )
    watch: bool = Field(False, description="Keep reading new files and new lines, without end.")
    forget_deleted_after: Duration = Field(
        timedelta(days=1),
        description="How long a file that was read and then deleted is remembered. "
        "One that comes back later is read again.",
    )
    changed_files: Literal["fail", "reread"] = Field(
        "fail",
        description="'reread': a file whose read part has changed is read again from its start, "
        "and one that was deleted half read is given up.",
    )
    split_size: Size = Field(
        64 << 20,
        gt=0,
        description="Larger files are read in parts of this size, in parallel. Unless it is set, "
        "a file is read whole where its order decides ties on a time.",
    )
    encoding: str | None = Field(
        None,
        description="Of text files that are not UTF-8, such as 'cp1252' or 'utf-16'. "
        "It is never detected.",
    )
    lookup_refresh_interval: Duration = Field(
        timedelta(seconds=10),
        alias="lookup.refresh_interval",
        description="How often, at most, a lookup join checks whether the files have changed.",
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, written: str) -> str | None:
        try:
            "".encode(written)
            name = codecs.lookup(written).name
        except LookupError:
            raise ValueError("write an encoding such as 'cp1252', 'latin-1' or 'utf-16'") from None
        return None if name in ("utf-8", "utf-8-sig") else name
