"""Opens pyiceberg's catalogs, with synced local files and with timeouts."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.io import PY_IO_IMPL, OutputStream
from pyiceberg.io.fsspec import FsspecFileIO, FsspecOutputFile
from sqlalchemy import make_url
from sqlalchemy.exc import DBAPIError

from tailrace.connectors import make_folder, without_secrets
from tailrace.connectors.lake.destination import Conflict, SyncedFile

_CONNECT_SECONDS, ANSWER_SECONDS = 5, 60


class SyncingFileIO(FsspecFileIO):
    """A FileIO that syncs local files, so a catalog never points at metadata that can be lost."""

    def new_output(self, location: str) -> FsspecOutputFile:
        if location.startswith(("/", "file:")):
            return _LocalOutputFile(location, self.get_fs("file"))
        return super().new_output(location)


class _LocalOutputFile(FsspecOutputFile):
    def create(self, overwrite: bool = False) -> OutputStream:
        return SyncedFile(Path(self.location.removeprefix("file:")), "w" if overwrite else "x")


@dataclass(frozen=True)
class CatalogAddress:
    """The name and properties of a REST or SQL catalog, from which it can be opened."""

    name: str
    is_rest: bool
    properties: dict[str, str]

    def __str__(self) -> str:
        return str(self.sqlite_file or without_secrets(self.properties["uri"]))

    @property
    def sqlite_file(self) -> Path | None:
        uri = self.properties["uri"]
        return Path(make_url(uri).database or "") if uri.startswith("sqlite") else None

    @property
    def is_missing(self) -> bool:
        """Whether this is a SQLite catalog that has no file yet. Opening it would create one."""
        return (file := self.sqlite_file) is not None and not file.exists()

    def open(self, *, creates: bool = True) -> Catalog:
        """Connect to the catalog. `creates` lets a SQL catalog create its own tables."""
        properties = {PY_IO_IMPL: f"{__name__}.{SyncingFileIO.__name__}"} | self.properties
        if self.is_rest:
            return _rest_catalog(self.name, properties)
        from pyiceberg.catalog.sql import SqlCatalog

        if not creates:
            properties |= {"init_catalog_tables": "false", "schema_version": "v0"}
        if file := self.sqlite_file:
            make_folder(file.parent)
        elif (url := make_url(properties["uri"])).get_backend_name() == "postgresql":
            url = url.set(query={"connect_timeout": str(_CONNECT_SECONDS), **url.query})
            properties["uri"] = url.render_as_string(hide_password=False)
        try:
            return SqlCatalog(self.name, **{"pool_pre_ping": "true"} | properties)
        except DBAPIError as error:
            if "already exists" in str(error.orig):  # Another is making the catalog's own tables.
                raise Conflict from error
            raise


def _rest_catalog(name: str, properties: dict[str, str]) -> Catalog:
    from pyiceberg.catalog.rest import RestCatalog

    class CatalogWithTimeouts(RestCatalog):
        def _config_headers(self, session: Any) -> None:
            # pyiceberg has no setting for this, and would wait for ever.
            session.request = partial(session.request, timeout=(_CONNECT_SECONDS, ANSWER_SECONDS))
            super()._config_headers(session)

    return CatalogWithTimeouts(name, **properties)
