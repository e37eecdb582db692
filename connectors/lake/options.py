"""The options that both table formats take."""

from typing import Literal

from pydantic import Field, SecretStr

from tailrace.connectors import Options, Size


class LakeOptions(Options):
    partition_fields: str | None = Field(
        None,
        alias="partitioning.fields",
        description="What to partition a new table by, separated by commas. "
        "By default an existing table's own partitioning.",
    )
    buffer_size: Size = Field(
        64 << 20,
        gt=0,
        le=1 << 30,
        description="A writer turns its rows into files at each checkpoint, "
        "and whenever they take this much memory.",
    )
    format: Literal["parquet"] = Field("parquet", description="The data files' format.")
    storage: dict[str, SecretStr] = Field(
        default_factory=dict,
        alias="storage.*",
        description="For S3: storage.aws_region, storage.aws_endpoint, storage.aws_access_key_id, "
        "storage.aws_secret_access_key and storage.aws_session_token. "
        "By default the AWS_* environment variables.",
    )


def revealed(settings: dict[str, SecretStr]) -> dict[str, str]:
    return {key: value.get_secret_value() for key, value in settings.items()}
