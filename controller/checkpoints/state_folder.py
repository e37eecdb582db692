"""A state folder: the metadata database and checkpoints, unless they are sent elsewhere."""

import contextlib
import fcntl
import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.store.database import Database
from tailrace.controller.store.memory import MemoryStore, Rows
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
    """Whether a pipeline or a replica could have this name."""
    return bool(_NAME_OR_REPLICA.fullmatch(name))


def check_name(name: str) -> None:
    """Refuse a name that a pipeline cannot have. It becomes the name of a folder."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"'{shorten(name)}' cannot name a pipeline. Use up to 60 letters, digits, '_', '-' and "
            "'.', starting with a letter, digit or '_'."
        )


def no_such_pipeline(name: str, known: Iterable[str], place: str) -> NotFoundError:
    """The error for an unknown name, which suggests one of the known ones."""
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
        """Close to other users what release 0.1.0 left open, unless the folder has other uses."""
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
        """The id of a pipeline of `run`. It is derived, so that it outlasts this folder."""
        return hashlib.sha256(bytes(self.path.resolve() / name)).hexdigest()[:10]

    def running(self, name: str) -> AbstractContextManager[None]:
        """Lock a pipeline during a block, so that no second `tailrace run` starts it."""
        check_name(name)
        advice = "Stop it first, or give this one another --name."
        refusal = f"The pipeline {name} is already running from {self.path}. {advice}"
        return _file_lock(self.path / "locks" / name, refusal)

    def serving(self) -> AbstractContextManager[None]:
        """Lock a SQLite database during a block, so that no second server uses it."""
        self.database.waits_for_resources = True
        if (file := self.database.file) is None:
            return contextlib.nullcontext()
        refusal = (
            f"Another server is using the database {file}. SQLite serves one controller; "
            "several need PostgreSQL, as in --database postgresql://USER@HOST/NAME."
        )
        return _file_lock(Path(f"{file}.lock"), refusal)


class ScratchStateFolder(StateFolder):
    """The state folder of one pipeline that is never resumed. Its metadata is only in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows = Rows()

    def store(self, pipeline_id: str, owner: str | None = None) -> PipelineStore:
        return MemoryStore(self._rows, pipeline_id, self._rows.perform)

    def find(self, name: str) -> StoredPipeline | None:
        return self._rows.pipeline


@contextlib.contextmanager
def _file_lock(path: Path, refusal: str) -> Iterator[None]:
    with naming_errors("write", str(path)):
        file = path.open("a")
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(refusal) from None
        yield
