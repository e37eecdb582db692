"""A state folder: the metadata database, and checkpoints unless they are sent elsewhere."""

import contextlib
import fcntl
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from tailrace.connectors.registry import suggest
from tailrace.controller.archive import Archive
from tailrace.controller.protocol.lifecycle import Status
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineRecord, PipelineStore, pipeline_names
from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.storage import make_folder, naming_errors

_DATABASE = "metadata.db"
_NAME = re.compile(r"\w[\w.-]{0,59}")


def check_name(name: str) -> None:
    """A name becomes a folder's name."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a pipeline. Use up to 60 letters, digits, '_', '-' and '.', "
            "starting with a letter, digit or '_'."
        )


class StateFolder:
    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path.absolute()
        if create:
            with naming_errors("create the state folder", str(self.path)):
                make_folder(self.path / "locks")
        elif not (self.path / _DATABASE).exists():
            raise UsageError(
                f"No pipeline has run in {self.path}. Name the folder with --state-dir."
            )
        self._database = Database(self.path / _DATABASE)

    def close(self) -> None:
        self._database.close()

    def store(self, name: str) -> PipelineStore:
        return PipelineStore(self._database, name)

    def archive(self, name: str) -> Archive:
        return Archive(self.store(name), str(self.path / "checkpoints"))

    def existing(self, name: str) -> PipelineRecord:
        if record := self.store(name).find():
            return record
        advice = suggest(name, pipeline_names(self._database), "pipelines")
        raise UsageError(f"There is no pipeline '{name}' in {self.path}. {advice}")

    @contextlib.contextmanager
    def claim(self, name: str) -> Iterator[PipelineRecord]:
        """Be the only process that runs this pipeline, creating it if it is new."""
        check_name(name)
        lock_path = self.path / "locks" / name
        with naming_errors("write", str(lock_path)):
            lock = lock_path.open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TailraceError(
                    f"The pipeline {name} is already running from {self.path}. "
                    "Stop it first, or give this one another --name."
                ) from None
            if self.store(name).find() is None:
                # Not random: should this folder be deleted, sinks still know the earlier output.
                owner = hashlib.sha256(bytes(self.path.resolve() / name)).hexdigest()[:10]
                self.store(name).create(owner, Status.CREATED)
            yield self.existing(name)
