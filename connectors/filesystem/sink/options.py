"""The options of a filesystem sink."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from tailrace.connectors import Duration, Options, Size

_Format = Literal["json", "debezium_json", "csv", "parquet", "avro", "raw_string"]
_Codec = Literal["none", "gzip", "zstd", "snappy", "lz4", "deflate"]


def _codec_name(written: str) -> str:
    return "none" if written.lower() == "uncompressed" else written.lower()


class FileSinkOptions(Options):
    """The options of the `filesystem` sink."""

    path: str = Field(min_length=1, description="The folder for the part files: a path or URL.")
    format: Annotated[_Format, BeforeValidator(str.lower)] | None = Field(
        None, description="The files' format. The default comes from the path's extension."
    )
    compression: Annotated[_Codec, BeforeValidator(_codec_name)] | None = Field(
        None,
        validation_alias=AliasChoices("compression", "json.compression", "parquet.compression"),
        description="The codec. By default the one in the path's extension, or the format's own.",
    )
    partition_fields: str | None = Field(
        None,
        alias="partitioning.fields",
        description="The columns to partition by, separated by commas.",
    )
    file_size: Size | None = Field(
        None,
        gt=0,
        alias="rolling_policy.file_size",
        description="Roll a file at about this size. 128MiB if another rolling_policy is set.",
    )
    interval: Duration | None = Field(
        None,
        gt=timedelta(),
        alias="rolling_policy.interval",
        description="Roll a file this long after its first row. 30 minutes if another "
        "rolling_policy is set.",
    )
    inactivity_interval: Duration | None = Field(
        None,
        gt=timedelta(),
        alias="rolling_policy.inactivity_interval",
        description="Roll a file that has had no new row for this long.",
    )
