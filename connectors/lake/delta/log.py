"""Finds the commits that a Delta table has lost to a RESTORE, or to another writer."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import unquote

from tailrace.connectors import Folder
from tailrace.connectors.lake.destination import DataFile, RolledBack

Action = dict[str, Any]
ReadEntry = Callable[[int], "list[Action] | None"]
"""The actions of a version, or None if its entry has been cleaned up."""

# Far longer than the moment between another writer's look at the log and its write.
_RECEIPT_SECONDS = 300


def rolled_back(read: ReadEntry, latest: int, searched: int, counter: str) -> list[DataFile]:
    """The files of the commits that set this counter, and that a later RESTORE has undone."""
    files: dict[str, DataFile] = {}
    version = latest
    while version > searched and (actions := read(version)) and not _sets(actions, counter):
        is_restore = any(each.get("operation") == "RESTORE" for each in _of(actions, "commitInfo"))
        # It restored the latest version whose files were the same.
        difference = _touched(actions) if is_restore else set()
        version -= 1
        while difference:
            if version < 0 or (undone := read(version)) is None:
                raise RolledBack
            if _sets(undone, counter):
                files |= {file.path: file for file in _added(undone)}
            difference ^= _touched(undone)
            version -= 1
    return list(files.values())


@dataclass(frozen=True)
class Receipt:
    """The record of one of our commits on S3, by which we notice if it is overwritten.

    A writer that does not write conditionally can replace an entry of the log.
    """

    table_id: str
    version: int
    made_at: float
    adds: list[DataFile]
    counters: dict[str, tuple[int | None, int]]
    """Each one's value before and after."""
    name: str = field(default_factory=lambda: f"{secrets.token_hex(8)}.json")

    @property
    def is_old(self) -> bool:
        return time.time() > self.made_at + _RECEIPT_SECONDS

    def is_overwritten_by(self, actions: list[Action] | None) -> bool:
        return actions is not None and self.adds[0].path not in {f.path for f in _added(actions)}


class Receipts:
    """The receipts of recent commits, kept in checkpoint storage until they can be trusted."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._held: list[Receipt] | None = None

    def store(self, receipt: Receipt) -> None:
        self._folder.write(receipt.name, [json.dumps(asdict(receipt)).encode()])
        if self._held is not None:
            self._held.append(receipt)

    def due(self) -> Iterator[Receipt]:
        """The receipts to verify now: at first all, and later the newest and the expiring ones."""
        if self._held is not None:
            yield from [each for each in self._held[:-1] if each.is_old] + self._held[-1:]
            return
        names = [name for name in self._folder.names() if name.endswith(".json")]
        stored = map(json.loads, filter(None, map(self._folder.read, names)))
        found = [Receipt(**r | {"adds": [DataFile(**f) for f in r["adds"]]}) for r in stored]
        yield from sorted(found, key=lambda each: each.version)
        self._held = []

    def delete(self, receipt: Receipt) -> None:
        self._folder.delete(receipt.name)
        if self._held and receipt in self._held:
            self._held.remove(receipt)


def _of(actions: list[Action], kind: str) -> list[Action]:
    return [action[kind] for action in actions if action.get(kind)]


def _sets(actions: list[Action], counter: str) -> bool:
    return any(each["appId"] == counter for each in _of(actions, "txn"))


def _touched(actions: list[Action]) -> set[tuple[str, str | None]]:
    """The files that come or go. One with another deletion vector counts as another."""
    added, removed = (
        {
            (unquote(each["path"]), (each.get("deletionVector") or {}).get("pathOrInlineDv"))
            for each in _of(actions, kind)
        }
        for kind in ("add", "remove")
    )
    return added ^ removed


def _added(actions: list[Action]) -> list[DataFile]:
    return [
        DataFile(
            unquote(each["path"]),
            each["size"],
            json.loads(each.get("stats") or "{}").get("numRecords", 0),
            {"partition": each["partitionValues"], "stats": each.get("stats")},
        )
        for each in _of(actions, "add")
    ]
