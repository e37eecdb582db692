"""The `iceberg` sink and its options."""

import os
import re
from typing import Literal

import pyarrow as pa
from pydantic import AliasChoices, Field, SecretStr

from tailrace.connectors import OptionError, Table, require
from tailrace.connectors.lake.destination import Destination
from tailrace.connectors.lake.options import LakeOptions, resolved, revealed
from tailrace.connectors.lake.partitions import IDENTITY, OPTION
from tailrace.connectors.lake.sink import LakeSink

_CATALOG_FILE = "catalog.db"
_SQLITE = "sqlite:///"


class IcebergOptions(LakeOptions):
    """The options of the `iceberg` sink."""

    warehouse: str | None = Field(
        None,
        min_length=1,
        validation_alias=AliasChoices("path", "warehouse", "catalog.warehouse"),
        description="The folder or s3:// URL under which new tables go. "
        "For a REST catalog, the warehouse to ask it for.",
    )
    table_name: str | None = Field(
        None,
        validation_alias=AliasChoices("table_name", "table", "catalog-table"),
        description="The table, or 'namespace.table'. By default its name in the script.",
    )
    namespace: str | None = Field(
        None,
        validation_alias=AliasChoices("namespace", "catalog-database"),
        description="The table's namespace, with dots between levels. By default 'default'.",
    )
    catalog_type: Literal["sql", "rest"] | None = Field(
        None,
        validation_alias=AliasChoices("catalog.type", "catalog-type"),
        description="The kind of catalog. By default 'rest' for an HTTP URL, and otherwise 'sql'.",
    )
    catalog_uri: str | None = Field(
        None,
        validation_alias=AliasChoices("catalog.uri", "catalog.rest.url", "catalog.rest.uri", "uri"),
        description="A REST catalog's address, or a SQL catalog's SQLAlchemy URL. "
        f"By default the SQLite file {_CATALOG_FILE} in the path.",
    )
    catalog_name: str = Field(
        "default",
        validation_alias=AliasChoices("catalog.name", "catalog-name"),
        description="The name under which a SQL catalog keeps its tables.",
    )
    token: SecretStr | None = Field(
        None,
        validation_alias=AliasChoices("catalog.rest.token", "catalog.token"),
        description="A REST catalog's bearer token.",
    )
    location_path: str | None = Field(
        None, min_length=1, description="A new table's folder. By default the catalog chooses it."
    )
    catalog: dict[str, SecretStr] = Field(
        default_factory=dict,
        alias="catalog.*",
        description="Any other pyiceberg catalog property, such as catalog.credential.",
    )


class IcebergSink(LakeSink[IcebergOptions]):
    """Appends to an Iceberg table. It imports pyiceberg only when it connects."""

    options_model = IcebergOptions
    identity_options = ("path", "namespace", "table_name")
    address_options = ("catalog.uri", "catalog.name", "storage.aws_endpoint")
    format_name = "Iceberg"

    def __init__(self, options: IcebergOptions, table: Table) -> None:
        require("pyiceberg", "iceberg", "The iceberg connector")
        super().__init__(options, table)
        if any(field.transform != IDENTITY for field in self.partitioning):
            require("pyiceberg_core", "iceberg", "A partition transform", OPTION)
        is_http = bool(re.match("https?://", options.catalog_uri or ""))
        self._is_rest = options.catalog_type == "rest" if options.catalog_type else is_http
        if self._is_rest and not is_http:
            raise OptionError(
                "catalog.rest.url", "A REST catalog needs catalog.rest.url = 'https://...'."
            )
        self._identifier = self._checked_identifier()
        self._properties = revealed(options.catalog) | {
            f"s3.{name.replace('_', '-')}": value for name, value in options.s3_settings().items()
        }
        self._location = options.location_path and resolved(
            options.location_path, table, "location_path"
        )
        rest = {"uri": options.catalog_uri, "warehouse": options.warehouse, "token": options.token}
        self._properties |= revealed(rest) if self._is_rest else self._sql_properties()

    def stored_type(self, kind: pa.DataType) -> pa.DataType | None:
        return pa.int32() if kind in (pa.int8(), pa.int16()) else kind

    def connect(self) -> Destination:
        from tailrace.connectors.lake.iceberg.catalog import CatalogAddress
        from tailrace.connectors.lake.iceberg.table import IcebergDestination

        address = CatalogAddress(self.options.catalog_name, self._is_rest, self._properties)
        return IcebergDestination(address, self._identifier, self._location)

    def _checked_identifier(self) -> tuple[str, ...]:
        name, namespace = self.options.table_name or self.table.name, self.options.namespace
        if "." not in name or namespace:
            name = f"{namespace or 'default'}.{name}"
        parts = tuple(name.split("."))
        if not all(parts) or re.search(r"[/\\\x00-\x1f]", name):  # They become folders.
            raise OptionError(
                "table_name",
                f"{name!r} cannot name an Iceberg table. Give a table_name and a namespace "
                "without slashes or empty parts.",
            )
        return parts

    def _sql_properties(self) -> dict[str, str]:
        from sqlalchemy import URL

        uri, properties = self.options.catalog_uri, {}
        if self.options.warehouse:
            properties["warehouse"] = resolved(self.options.warehouse, self.table, "path")
        if uri is None:
            if "://" in (folder := properties.get("warehouse", "://")):
                raise OptionError(
                    "path",
                    "Give a local folder as the path, which then holds the catalog too. "
                    "Or name a catalog: catalog.uri = 'sqlite:///catalog.db', "
                    "'postgresql://...' or 'https://...'.",
                )
            uri = URL.create("sqlite", database=f"{folder}/{_CATALOG_FILE}").render_as_string()
        elif not re.match(r"(sqlite|postgresql|mysql)(\+\w+)?://", uri):
            raise OptionError(
                "catalog.uri",
                "A catalog's address starts with https://, http://, sqlite:/// or postgresql://.",
            )
        elif uri.startswith(_SQLITE) and not os.path.isabs(path := uri.removeprefix(_SQLITE)):
            uri = URL.create("sqlite", database=self.table.resolve(path)).render_as_string()
        return properties | {"uri": uri}
