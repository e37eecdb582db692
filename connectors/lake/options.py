"""The options that the Delta and Iceberg sinks share."""

import os
from collections.abc import Mapping
from typing import Literal

from pydantic import AliasChoices, Field, SecretStr

from tailrace.connectors import Options, Size, Table, require


class LakeOptions(Options):
    """The options that the Delta and Iceberg sinks share."""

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
        description="The memory in which a writer buffers rows. It writes files when this is "
        "full, and at each checkpoint.",
    )
    schema_evolution: Literal["none", "add_columns"] | None = Field(
        None,
        description="Whether to add nullable columns that the table lacks. By default they are "
        "added only to a table that Tailrace created.",
    )
    on_rollback: Literal["restore", "ignore"] = Field(
        "restore",
        description="Whether to add this pipeline's rows again after a rollback of the table.",
    )
    format: Literal["parquet"] = Field("parquet", description="The data files' format.")
    region: str | None = Field(
        None, alias="storage.aws_region", description="The S3 region. By default the environment's."
    )
    endpoint: str | None = Field(
        None,
        validation_alias=AliasChoices("storage.aws_endpoint", "storage.aws_endpoint_url"),
        pattern="^https?://",
        description="An S3 server other than Amazon's. By default AWS_ENDPOINT_URL.",
    )
    access_key_id: str | None = Field(
        None,
        alias="storage.aws_access_key_id",
        description="The S3 access key. By default the environment's.",
    )
    secret_access_key: SecretStr | None = Field(
        None, alias="storage.aws_secret_access_key", description="The secret of the S3 access key."
    )
    session_token: SecretStr | None = Field(
        None,
        alias="storage.aws_session_token",
        description="The token of temporary S3 credentials.",
    )

    def s3_settings(self) -> dict[str, str]:
        """The S3 options that are set, by their names in this model."""
        names = ("region", "access_key_id", "secret_access_key", "session_token")
        endpoint = self.endpoint or os.environ.get("AWS_ENDPOINT_URL")
        return revealed({name: getattr(self, name) for name in names} | {"endpoint": endpoint})


def revealed(settings: Mapping[str, SecretStr | str | None]) -> dict[str, str]:
    """The settings that have a value, with secrets as plain text."""
    return {
        key: value.get_secret_value() if isinstance(value, SecretStr) else value
        for key, value in settings.items()
        if value
    }


def resolved(path: str, table: Table, option: str) -> str:
    """A path option as an absolute path or a URL, without a closing slash."""
    if path.startswith("s3://"):
        require("s3fs", "s3", "A table on S3", option)
    return table.resolve(path.removeprefix("file://")).rstrip("/")
