"""The options of a filesystem source."""

import codecs
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from tailrace.connectors import Duration, Size
from tailrace.connectors.formats.options import DecodingOptions

Format = Literal["json", "debezium_json", "csv", "parquet", "avro", "raw_string", "raw_bytes"]


class FileSourceOptions(DecodingOptions):
    """The options of the `filesystem` source."""

    path: str = Field(
        min_length=1,
        description="A file, a folder (read recursively) or a glob, at any fsspec URL. A path "
        "that exists is never treated as a glob.",
    )
    format: Annotated[Format, BeforeValidator(str.lower)] | None = Field(
        None,
        description="The files' format. By default it comes from the extension: .json, .jsonl, "
        ".ndjson, .csv, .tsv, .parquet or .avro.",
    )
    watch: bool = Field(False, description="Whether to keep reading new files and lines.")
    forget_deleted_after: Duration = Field(
        timedelta(days=1),
        description="How long a file that was read and then deleted is remembered. "
        "One that comes back later is read again.",
    )
    changed_files: Literal["fail", "reread"] = Field(
        "fail",
        description="What to do if bytes that were read have changed. 'reread' reads the file "
        "again from its start, and skips the rest of a deleted one.",
    )
    split_size: Size = Field(
        64 << 20,
        gt=0,
        description="Larger files are read in parallel splits of up to this size. If it is not "
        "set, a file is one split where its row order breaks ties in time.",
    )
    encoding: str | None = Field(
        None,
        description="The character encoding of text files, such as 'cp1252' or 'utf-16'. By "
        "default UTF-8. It is never detected.",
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
