"""A state folder: the metadata database and checkpoints, unless they are sent elsewhere."""

import contextlib
import fcntl
import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.store.database import Database
from tailrace.controller.store.pipelines import PipelineStore, find_pipelines
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.errors import ConflictError, NotFoundError, UsageError
from tailrace.dataflow.storage.folder import Folder, make_folder, make_private, naming_errors
from tailrace.dataflow.text import shorten, suggest

DATABASE_FILE = "metadata.db"

_FOLDERS = ("locks", "checkpoints")
_NAME = re.compile(r"\w[\w.-]{0,59}")
_NAME_OR_REPLICA = re.compile(_NAME.pattern + r"(@[0-9]{1,3})?")


def is_name(name: str) -> bool:
    return bool(_NAME_OR_REPLICA.fullmatch(name))


def check_name(name: str) -> None:
    """A name becomes a folder's name."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"'{shorten(name)}' cannot name a pipeline. Use up to 60 letters, digits, '_', '-' and "
            "'.', starting with a letter, digit or '_'."
        )


def no_such_pipeline(name: str, known: Iterable[str], place: str) -> NotFoundError:
    advice = suggest(name[:100], known, "pipelines")
    return NotFoundError(f"There is no pipeline '{shorten(name)}' {place}. {shorten(advice)}")


class StateFolder:
    """Gives each pipeline's metadata store and checkpoint storage."""

    def __init__(self, path: Path, *, create: bool, database_url: str | None = None) -> None:
        self.path = path.absolute()
        if create:
            with naming_errors("create the state folder", str(self.path)):
                make_folder(self.path, 0o700)  # It holds scripts and rows.
                make_folder(self.path / "locks")
                self._make_private()
        elif not (self.path / DATABASE_FILE).exists():
            raise UsageError(
                f"No pipeline has run in {self.path}. Name the folder with --state-dir."
            )
        self.database = Database(database_url or self.path / DATABASE_FILE)
        self._owner = secrets.token_hex(8)

    def _make_private(self) -> None:
        """An earlier release left these open. A folder that has other uses is not ours to close."""
        for name in _FOLDERS:
            make_private(self.path / name)
        if all(p.name in _FOLDERS or p.name.startswith(DATABASE_FILE) for p in self.path.iterdir()):
            make_private(self.path)

    def close(self) -> None:
        self.database.close()

    def store(self, pipeline_id: str, owner: str | None = None) -> PipelineStore:
        return PipelineStore(self.database, pipeline_id, self._owner if owner is None else owner)

    @property
    def checkpoint_url(self) -> str:
        return str(self.path / "checkpoints")

    def archive(self, stored: StoredPipeline) -> CheckpointStorage:
        def folder_in(url: str | None) -> Folder:
            return Folder(f"{url or self.checkpoint_url}/{stored.name}-{stored.id}")

        return CheckpointStorage(self.store(stored.id), folder_in)

    def find(self, name: str) -> StoredPipeline | None:
        found = find_pipelines(self.database, name) if is_name(name) else []
        return next(iter(found), None)

    def existing(self, name: str) -> StoredPipeline:
        if stored := self.find(name):
            return stored
        known = [each.name for each in find_pipelines(self.database)]
        raise no_such_pipeline(name, known, f"in {self.path}")

    def local_id(self, name: str) -> str:
        """Not random: should this folder be deleted, sinks still know the earlier output."""
        return hashlib.sha256(bytes(self.path.resolve() / name)).hexdigest()[:10]

    @contextlib.contextmanager
    def running(self, name: str) -> Iterator[None]:
        """Be the only `tailrace run` of this pipeline."""
        check_name(name)
        with _file_lock(self.path / "locks" / name) as is_ours:
            if not is_ours:
                raise ConflictError(
                    f"The pipeline {name} is already running from {self.path}. "
                    "Stop it first, or give this one another --name."
                )
            yield

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Be the only server of a SQLite database."""
        file = self.database.file
        self.database.waits_for_resources = True
        lock = _file_lock(Path(f"{file}.lock")) if file else contextlib.nullcontext(True)
        with lock as is_ours:
            if not is_ours:
                raise ConflictError(
                    f"Another server is using the database {file}. SQLite serves one controller; "
                    "several need PostgreSQL, as in --database postgresql://USER@HOST/NAME."
                )
            yield


@contextlib.contextmanager
def _file_lock(path: Path) -> Iterator[bool]:
    with naming_errors("write", str(path)):
        file = path.open("a")
    with file:
        is_ours = False
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
