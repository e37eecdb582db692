"""Small files in checkpoint storage that say how far each writer's parcels have been published."""

import json
from typing import Literal

from tailrace.connectors import Parcel, Runtime, Scope

Status = Literal["begun", "done"]


class ParcelStatuses:
    """One sink's status files. Each is named for a parcel and its status, and holds the topic.

    No file is ever rewritten, so a committer that wakes late cannot take a status back.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._folder = runtime.folder / "receipts"

    def status(self, parcel: Parcel) -> Status | None:
        found = self._listed()
        if (parcel, "done") in found or any(_is_after(other, parcel) for other, _ in found):
            return "done"
        return "begun" if (parcel, "begun") in found else None

    def add(self, parcel: Parcel, status: Status, topic: str, topic_id: str | None) -> None:
        """Write a status file. A 'done' status deletes the files that it supersedes."""
        self._folder.write(f"{parcel.id}.{status}", [json.dumps([topic, topic_id]).encode()])
        for other, own in self._listed() if status == "done" else ():
            if _is_after(parcel, other) or (other, own) == (parcel, "begun"):
                self._folder.delete(f"{other.id}.{own}")

    def url_of(self, parcel: Parcel, status: Status) -> str:
        return self._folder.url_of(f"{parcel.id}.{status}")

    def earlier_topics(self, scope: Scope) -> list[tuple[str, str | None]]:
        """The name and id of each topic that other lineages have written."""
        contents = filter(None, map(self._folder.read, self._earlier(scope)))
        return [(topic, topic_id) for topic, topic_id in map(json.loads, contents)]

    def remove_earlier(self, scope: Scope) -> None:
        for name in self._earlier(scope):
            self._folder.delete(name)

    def _earlier(self, scope: Scope) -> list[str]:
        listed = self._listed()
        return [f"{each.id}.{status}" for each, status in listed if each.lineage != scope.lineage]

    def _listed(self) -> list[tuple[Parcel, str]]:
        names = (name.rpartition(".") for name in self._folder.names())
        parts = [(*stem.rpartition("-"), end) for stem, _, end in names if end in ("begun", "done")]
        return [(Parcel(writer, int(number)), status) for writer, _, number, status in parts]


def _is_after(one: Parcel, other: Parcel) -> bool:
    """Whether `one` is begun only once `other` is done. An attempt first recommits earlier ones."""
    if one.writer == other.writer:
        return one.number > other.number
    return one.lineage == other.lineage and one.attempt > other.attempt
