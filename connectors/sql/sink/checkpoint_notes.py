"""Records which parcels of all the writers make up a checkpoint, so they can commit together.

At each checkpoint a writer stores a note beside its last parcel. The note goes with that parcel.
"""

import json

from tailrace.connectors import Folder, Parcel, ParcelWriter

_EXTENSION = ".checkpoint"


class CheckpointNotingWriter(ParcelWriter):
    """A writer that records which checkpoint its parcels belong to."""

    def prepare(self, checkpoint: int) -> list[bytes]:
        if tickets := super().prepare(checkpoint):
            first, last = Parcel.of(tickets[0]), Parcel.of(tickets[-1])
            note = json.dumps([checkpoint, last.writer, first.number, last.number])
            self._sink.runtime.folder.write(last.id + _EXTENSION, [note.encode()])
        return tickets


def delete_note(folder: Folder, parcel: Parcel) -> None:
    """Delete the note that is stored beside a parcel, if there is one."""
    folder.delete(parcel.id + _EXTENSION)


def parcels_due_with(folder: Folder, parcel: Parcel) -> list[Parcel]:
    """The other parcels that are due if this one is: those of its checkpoint and earlier ones."""
    attempt = "-".join(parcel.writer.split("-")[:3]) + "-"
    names = (n for n in folder.names() if n.startswith(attempt) and n.endswith(_EXTENSION))
    notes = map(json.loads, filter(None, map(folder.read, names)))
    checkpoints = {
        Parcel(writer, number): checkpoint
        for checkpoint, writer, first, last in notes
        for number in range(first, last + 1)
    }
    own = checkpoints.pop(parcel, None)
    return [other for other, at in checkpoints.items() if own is not None and at <= own]
