"""Listing and querying a checkpoint's state.

Its files are copied out of retention's reach, and then read by a process of their own, which can
be killed whatever a query has it do.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import IO

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.checkpoints.storage import kept_checkpoint
from tailrace.controller.store.rows import Checkpoint, StoredPipeline
from tailrace.dataflow.errors import (
    ConflictError,
    DamagedCheckpointError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.messages.inspection import FAILED, REFUSED, Format, Inspection
from tailrace.dataflow.plan.queries import plan_of_state
from tailrace.dataflow.secrets.references import without_secrets
from tailrace.dataflow.secrets.sealing import sealed
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder, naming_errors
from tailrace.dataflow.text import shorten, valid_text
from tailrace.dataflow.units import parse_duration
from tailrace.protos.checkpoint_pb2 import Manifest

DEFAULT_SECONDS = 60.0
MAX_SQL_CHARACTERS = 100_000

_LONGEST_SECONDS = 86_400

# What Python needs to start. Any other variable may be a secret.
_PASSED_ON = ("PYTHON", "LD_LIBRARY_PATH", "HOME")
# Each idle thread and reserved arena would count against the process's memory.
_FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


@dataclass(frozen=True)
class Question:
    """A request to list or query the state in a checkpoint."""

    checkpoint: int | None = None
    """None is the latest."""
    sql: str | None = None
    """None asks for the list of tables."""
    format: Format = "arrow"
    seconds: float = DEFAULT_SECONDS


def seconds_in(timeout: float | str | None) -> float:
    """Parse and check the value of --timeout. None gives the default."""
    try:
        seconds = parse_duration(timeout).total_seconds() if isinstance(timeout, str) else timeout
    except ValueError as error:
        raise UsageError(f"--timeout: {error}.") from None
    if seconds is not None and not 0 < seconds <= _LONGEST_SECONDS:
        raise UsageError("--timeout must be more than 0 and at most a day.")
    return seconds or DEFAULT_SECONDS


def inspect_state(folder: StateFolder, stored: StoredPipeline, question: Question) -> bytes:
    """List or query a checkpoint's state, and return the REST API's JSON. Blocks."""
    if (sql := question.sql) is not None:
        if len(sql) > MAX_SQL_CHARACTERS:
            raise UsageError(f"The query is longer than {MAX_SQL_CHARACTERS:,} characters.")
        if sql != valid_text(sql) or "\0" in sql:
            raise UsageError("The query must be valid UTF-8, with no NUL.")
    scratch = os.environ.get("TMPDIR") or "/var/tmp"  # /tmp is often held in memory.
    with naming_errors("copy state to", scratch), tempfile.TemporaryFile(dir=scratch) as copies:
        reading = _Reading(folder, stored, question, copies)
        return reading.answer(*reading.copy_checkpoint(), scratch)


class _Reading:
    def __init__(
        self, folder: StateFolder, stored: StoredPipeline, question: Question, copies: IO[bytes]
    ) -> None:
        self._name = stored.name
        self._store, self._storage = folder.store(stored.id), folder.archive(stored)
        self._question = question
        self._deadline = time.monotonic() + question.seconds
        self._copies = copies
        self._places: dict[str, dict[str, tuple[int, int]]] = {}

    def copy_checkpoint(self) -> tuple[Manifest, Folder]:
        """Copy a checkpoint's files. If clean-up deletes the latest meanwhile, take the next."""
        while True:
            self._seconds_left()
            checkpoint = self._chosen()
            files = paths.state(self._storage.folder_in(checkpoint.url), checkpoint.lineage)
            try:
                manifest = self._storage.read(checkpoint)
                self._copy(files, _files_needed(manifest, self._question.sql))
            except DamagedCheckpointError:
                # Retention forgets a checkpoint before it deletes any of its files.
                if checkpoint in self._store.checkpoints() or checkpoint == self._chosen():
                    raise
            else:
                return manifest, files

    def answer(self, manifest: Manifest, files: Folder, scratch: str) -> bytes:
        self._copies.flush()
        inspection = Inspection(
            parent=os.getpid(),
            manifest=sealed(manifest).SerializeToString(),
            url=valid_text(without_secrets(files.url) if "://" in files.url else files.url),
            descriptor=self._copies.fileno(),
            places=self._places[files.url],
            spill_folder=os.path.join(scratch, f"tailrace-query-{secrets.token_hex(8)}"),
            seconds=self._seconds_left(),
            sql=self._question.sql,
            format=self._question.format,
        )
        environment = {k: v for k, v in os.environ.items() if k.startswith(_PASSED_ON)}
        try:
            done = subprocess.run(
                # -P keeps the user's folder off the import path.
                [sys.executable, "-P", "-m", "tailrace.worker.inspection"],
                input=inspection.model_dump_json().encode(),
                capture_output=True,
                timeout=inspection.seconds,
                pass_fds=[inspection.descriptor],
                env=environment | _FRUGAL | {"TMPDIR": scratch},
            )
        except subprocess.TimeoutExpired:
            raise self._too_slow() from None
        finally:
            shutil.rmtree(inspection.spill_folder, ignore_errors=True)
        if done.returncode in (REFUSED, FAILED):
            kind = UsageError if done.returncode == REFUSED else TailraceError
            raise kind(done.stdout.decode())
        if done.returncode:
            last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise TailraceError(
                f"The process that read the state ended with status {done.returncode}. "
                f"It may have run out of memory. {shorten(last_words)}".rstrip()
            )
        return done.stdout

    def _chosen(self) -> Checkpoint:
        if (number := self._question.checkpoint) is not None:
            return kept_checkpoint(self._name, self._store, number)
        if (latest := self._store.read().latest) is None:
            raise ConflictError(f"The pipeline {self._name} has no checkpoint yet.")
        return latest

    def _copy(self, files: Folder, names: set[str]) -> None:
        places = self._places.setdefault(files.url, {})
        for name in sorted(names - places.keys(), reverse=True):  # The newest go soonest.
            self._seconds_left()
            if (content := files.read(name)) is None:
                raise DamagedCheckpointError(files.url_of(name), "it is missing")
            start = self._copies.tell()
            places[name] = (start, start + self._copies.write(content))

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self._too_slow()
        return left

    def _too_slow(self) -> TailraceError:
        return TailraceError(
            f"Reading the state of {self._name} took more than {self._question.seconds:g} s, and "
            "was stopped. Ask for less, or give a longer --timeout."
        )


def _files_needed(manifest: Manifest, sql: str | None) -> set[str]:
    """The files that a query may read. It must spell out a node's id to name one of its tables."""
    nodes = plan_of_state(manifest).nodes
    names = {node.state.name for node in nodes if sql is None or node.id in sql.lower()}
    parts = [part for part in manifest.snapshot.states if part.state_name in names]
    return {run.file for part in parts for run in part.runs}
