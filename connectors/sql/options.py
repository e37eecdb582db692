"""The WITH options of a table in a database."""

from datetime import timedelta
from typing import Literal

from pydantic import AliasChoices, Field, SecretStr

from tailrace.connectors import Duration, Options, Size

TABLE_OPTION = ("table", "table-name", "table_name")


class SqlOptions(Options):
    """The options that name a table and its database, for both sources and sinks."""

    url: str = Field(description="'postgresql://USER:PASSWORD@HOST/NAME' or 'sqlite:///PATH'.")
    table: str = Field(
        validation_alias=AliasChoices(*TABLE_OPTION),
        description="A name or schema.name. Put a part in double quotes if it holds a dot.",
    )
    username: str | None = Field(None, description="Replaces the URL's user.")
    password: SecretStr | None = Field(None, description="Replaces the URL's password.")


class SqlSinkOptions(SqlOptions):
    """The options of a `sql` sink."""

    marker_table: str | None = Field(
        None,
        description="The table that records commits. By default tailrace_commits, in the target "
        "table's schema.",
    )
    schema_evolution: Literal["none", "add_columns"] | None = Field(
        None,
        description="Whether to add nullable columns that the table lacks. By default they are "
        "added only to a table that Tailrace created.",
    )


class SqlSourceOptions(SqlOptions):
    """The options of a `sql` source or lookup table."""

    split_rows: int = Field(
        250_000, gt=0, description="How many rows of a table with a key make one split."
    )
    new_rows: Literal["all", "higher_keys"] = Field(
        "all",
        description="Which new rows a later run reads. 'higher_keys' saves a scan of the keys, but "
        "misses a row whose key is below the highest so far.",
    )
    timestamp_format: Literal["unix_seconds", "unix_millis", "unix_micros"] | None = Field(
        None, description="The unit of numbers in a column that is declared TIMESTAMP."
    )
    cache_ttl: Duration = Field(
        timedelta(seconds=10),
        validation_alias=AliasChoices(
            "lookup.cache.ttl", "lookup.partial-cache.expire-after-write"
        ),
        description="How long a lookup's result is cached. '0s' turns the cache off.",
    )
    cache_rows: int = Field(
        1_000_000,
        ge=0,
        validation_alias=AliasChoices("lookup.cache.max-rows", "lookup.partial-cache.max-rows"),
        description="The most rows and missing keys in each task's cache.",
    )
    cache_bytes: Size = Field(
        64 << 20, alias="lookup.cache.max_bytes", description="The size limit of each task's cache."
    )
    caches_misses: bool = Field(
        True,
        validation_alias=AliasChoices(
            "lookup.cache.caching-missing-key", "lookup.partial-cache.cache-missing-key"
        ),
        description="'false': a key that has no row is asked for again each time.",
    )
