"""The `filesystem` sink, which writes part files exactly once."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from tailrace.connectors import (
    Folder,
    OptionError,
    Scope,
    Sink,
    Table,
    Writer,
    failing_at_first_start,
    naming_errors,
    require,
)
from tailrace.connectors.filesystem.sink import s3
from tailrace.connectors.filesystem.sink.options import FileSinkOptions
from tailrace.connectors.filesystem.sink.part_format import choose_format
from tailrace.connectors.filesystem.sink.part_writer import FileWriter, Output, RollingPolicy
from tailrace.connectors.filesystem.sink.partitioning import Partitioning
from tailrace.connectors.filesystem.sink.staging import check_writable, commit_files, for_each
from tailrace.connectors.support.part_names import (
    PUBLISHED,
    STAGED,
    author,
    piece_name,
    staged_name,
)


class FileSink(Sink[FileSinkOptions]):
    """Writes part files to a folder, or to partition folders below it.

    Every staged file is directly in the folder, so a recovery lists no partition.
    """

    options_model = FileSinkOptions
    identity_options = ("path",)
    ticket_options = ("format", "compression", "partitioning.fields")

    def __init__(self, options: FileSinkOptions, table: Table) -> None:
        super().__init__(options, table)
        # Local parents may have any name, but fsspec expands patterns when it renames a file.
        if re.search(r"[*?\[]" if "://" in options.path else r"\*[^/]*$", options.path):
            raise OptionError("path", "A sink's path is a folder, so it cannot be a pattern.")
        if options.path.startswith(s3.SCHEMES):
            require("s3fs", "s3", "Writing to S3", "path")
        self._url = table.resolve(options.path)
        self._partitioning, stored = None, table.schema
        if options.partition_fields is not None:
            self._partitioning = Partitioning(options.partition_fields, table, self._url)
            if self.accepts_changes:
                self._partitioning.check_keeps_order(table.primary_key)
            else:
                stored = self._partitioning.stored(table.schema)
        self._format = choose_format(options, table, stored)

    @property
    def accepts_changes(self) -> bool:
        return self.options.format == "debezium_json"

    @cached_property
    def _folder(self) -> Folder:
        return Folder(self._url)

    def check(self) -> None:
        with failing_at_first_start(), s3.naming_server(self._folder):
            check_writable(self._folder)

    def open(self, scope: Scope, writer: int) -> Writer:
        check_writable(self._folder)
        rolling = RollingPolicy.of(self.options)
        output = Output(self._folder, self._format, self._partitioning, rolling)
        return FileWriter(output, scope, writer, lambda *refused: self.reject(*refused))

    def commit(self, ticket: bytes) -> None:
        with s3.naming_server(self._folder):
            commit_files(ticket, self._folder, self._format)

    def discard_staged(self, scope: Scope) -> None:
        with s3.naming_server(self._folder):
            staged = _owned_by(scope, STAGED, self._folder.names())
        for_each(self._folder.delete, [name for name, by in staged if by.attempt < scope.attempt])
        if s3.serves(self._folder):  # Each attempt starts here, before any row is written.
            names = (piece_name(staged_name(scope, 0, 0), f"probe{n}") for n in range(3))
            with s3.naming_server(self._folder):
                s3.check_commits(self._folder, *names)

    def earlier_output(self, scope: Scope) -> str | None:
        with failing_at_first_start(), s3.naming_server(self._folder):
            is_found = any(_of_other_lineages(scope, PUBLISHED, _tree(self._folder)))
        return self._folder.url if is_found else None

    def remove_earlier_output(self, scope: Scope) -> None:
        folder = self._folder
        with s3.naming_server(folder):
            # Staged files go first, so that a late commit cannot publish one behind our back.
            for_each(folder.delete, list(_of_other_lineages(scope, STAGED, folder.names())))
            published = list(_of_other_lineages(scope, PUBLISHED, _tree(folder)))
            for_each(folder.delete, published)
        for partition in {os.path.dirname(name) for name in published if folder.is_local}:
            with contextlib.suppress(OSError):  # It holds something else.
                while partition:
                    os.rmdir(folder.path_of(partition))
                    partition = os.path.dirname(partition)


def _owned_by(
    scope: Scope, kind: re.Pattern[str], names: Iterable[str]
) -> Iterator[tuple[str, Scope]]:
    for name in names:
        if scope.owner in name and (by := author(kind, name)) and by.owner == scope.owner:
            yield name, by


def _of_other_lineages(scope: Scope, kind: re.Pattern[str], names: Iterable[str]) -> Iterator[str]:
    return (name for name, by in _owned_by(scope, kind, names) if by.lineage != scope.lineage)


def _tree(folder: Folder) -> Iterator[str]:
    """What is in the folder and in its partitions, by whichever fields they were made."""
    names = folder.names()
    yield from names
    partitions = [name for name in names if "=" in name]
    with naming_errors("list", folder.url):
        if folder.is_local:
            for partition in partitions:
                yield from _local_tree(folder, partition)
        elif partitions:  # One listing gives a thousand files a request, however many folders.
            for path in folder.filesystem.find(folder.path):
                name = path.removeprefix(folder.path_of(""))
                if "/" in name and all("=" in each for each in name.split("/")[:-1]):
                    yield name


def _local_tree(folder: Folder, partition: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for name in os.listdir(folder.path_of(partition)):
            path = f"{partition}/{name}"
            yield from _local_tree(folder, path) if "=" in name else [path]
