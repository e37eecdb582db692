"""One pipeline's checkpoints in storage: where they are, and which files may go."""

from collections.abc import Iterable

from tailrace.controller.manifests import manifest_name, read_manifest, write_manifest
from tailrace.controller.store.pipelines import CheckpointRecord, PipelineStore
from tailrace.dataflow import layout
from tailrace.dataflow.storage import Folder
from tailrace.protos.checkpoint_pb2 import Manifest

KEPT_CHECKPOINTS = 3


class Archive:
    def __init__(self, store: PipelineStore, default_url: str) -> None:
        self._store = store
        self._default_url = default_url
        self._files_named_by: dict[CheckpointRecord, set[str]] = {}

    def lineage_folder(self, url: str | None, lineage: str) -> Folder:
        return Folder(url or self._default_url) / self._store.name / lineage

    def write(self, url: str | None, manifest: Manifest) -> None:
        write_manifest(self.lineage_folder(url, manifest.lineage) / layout.MANIFESTS, manifest)

    def read(self, checkpoint: CheckpointRecord) -> Manifest:
        folder = self.lineage_folder(checkpoint.url, checkpoint.lineage) / layout.MANIFESTS
        return read_manifest(folder, checkpoint.number, checkpoint.attempt)

    def clean_up(self) -> None:
        """Safe at any moment, and however long it is held up.

        A file's name starts with the first checkpoint that may name it. So if a file is no newer
        than the latest checkpoint, which is read first, and no kept one names it, none ever will.
        """
        record = self._store.find()
        if record is None or record.latest is None:
            return
        latest = record.latest
        older = [each for each in self._store.checkpoints() if each.number < latest.number]
        kept = [*(each for each in older if each.lineage == latest.lineage), latest]
        kept = kept[-KEPT_CHECKPOINTS:]
        for checkpoint in older:
            if checkpoint.lineage != latest.lineage:
                self.lineage_folder(checkpoint.url, checkpoint.lineage).delete_all()
            if checkpoint not in kept:
                self._store.forget_checkpoint(checkpoint.number)
        self._files_named_by = {each: self._state_files(each) for each in kept}
        folder = self.lineage_folder(latest.url, latest.lineage)
        manifests = {manifest_name(each.number, each.attempt) for each in kept}
        _delete_unnamed(folder / layout.MANIFESTS, latest.number, [manifests])
        _delete_unnamed(folder / layout.STATE, latest.number, self._files_named_by.values())

    def _state_files(self, checkpoint: CheckpointRecord) -> set[str]:
        if checkpoint in self._files_named_by:
            return self._files_named_by[checkpoint]
        return {run.file for part in self.read(checkpoint).snapshot.states for run in part.runs}


def _delete_unnamed(folder: Folder, latest: int, named: Iterable[set[str]]) -> None:
    needed = set[str]().union(*named)
    for name in folder.names():
        first_checkpoint = name.partition("-")[0]
        if first_checkpoint.isdecimal() and int(first_checkpoint) <= latest and name not in needed:
            folder.delete(name)
