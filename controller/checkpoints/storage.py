"""One pipeline's checkpoints in storage: where they are, and which files may go."""

import contextlib
from collections.abc import Callable, Container, Iterator, Set
from pathlib import Path

from tailrace.controller.checkpoints import manifests
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.controller.store.rows import Checkpoint
from tailrace.dataflow.errors import DamagedCheckpointError, NotFoundError
from tailrace.dataflow.secrets.sealing import sealed, unsealed
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder, make_folder, make_private, naming_errors
from tailrace.dataflow.text import shorten
from tailrace.protos.checkpoint_pb2 import Manifest


class CheckpointStorage:
    """Writes, reads and deletes the checkpoints of one pipeline."""

    def __init__(self, store: PipelineStore, folder_in: Callable[[str | None], Folder]) -> None:
        """`folder_in` gives the pipeline's folder in the storage at a URL."""
        self.folder_in = folder_in
        self._store = store
        self._files_named_by: dict[Checkpoint, set[str]] = {}

    def make_private(self, url: str | None) -> None:
        """Close the pipeline's local folder to other users, creating it if need be."""
        if (folder := self.folder_in(url)).is_local:
            with naming_errors("create", folder.url):
                make_folder(Path(folder.path))
            make_private(Path(folder.path))

    def write(self, url: str | None, manifest: Manifest) -> None:
        """Store a manifest, after those of its pages that the latest checkpoint lacks."""
        folder = self.folder_in(url)
        if manifests.needs_pages(manifest):
            shared = self._files_to_share(url, manifest.lineage)
            manifest = manifests.store_pages(
                sealed(manifest), paths.state(folder, manifest.lineage), shared
            )
        manifests.write_manifest(paths.manifests(folder, manifest.lineage), manifest)

    def read(self, checkpoint: Checkpoint) -> Manifest:
        """A checkpoint's manifest, with the splits of its pages put back."""
        manifest = self._read_without_pages(checkpoint)
        manifests.load_pages(
            manifest, paths.state(self.folder_in(checkpoint.url), checkpoint.lineage)
        )
        return unsealed(manifest)

    def copy_state(self, checkpoint: Checkpoint, url: str | None, lineage: str) -> None:
        """Give a new lineage its own files, so that no clean-up has to look across lineages."""
        source = paths.state(self.folder_in(checkpoint.url), checkpoint.lineage)
        target = paths.state(self.folder_in(url), lineage)
        # The lineage's first checkpoint writes its own pages.
        for name in sorted(_run_files(self._read_without_pages(checkpoint))):
            content = source.read(name)
            if content is None:
                raise DamagedCheckpointError(source.url_of(name), "it is missing")
            target.write(name, [content])

    def reject_lines(self) -> Iterator[bytes]:
        """The committed rejects as JSON lines, oldest checkpoint first."""
        latest = self._store.read().latest
        if latest is not None:
            yield from json_lines_in(paths.rejects(self.folder_in(latest.url)))

    def clean_up(self, keep: int) -> None:
        """Delete all but the newest `keep` checkpoints and the pinned ones. Safe at any moment.

        A file's name starts with the first checkpoint that may name it. So if a file is no newer
        than the latest checkpoint, which is read first, and no kept one names it, none ever will.
        """
        latest = self._store.read().latest
        if latest is None:
            return
        older = [each for each in self._store.checkpoints() if each.number < latest.number]
        recent = [*(each for each in older if each.lineage == latest.lineage), latest][-keep:]
        kept = [
            each
            for each in [*older, latest]
            if each in recent or each.is_pinned or not self._store.forget_unless_pinned(each.number)
        ]
        self._files_named_by = {each: self.state_files(each) for each in kept}
        for url, lineage in dict.fromkeys((each.url, each.lineage) for each in [*older, latest]):
            folder = self.folder_in(url)
            own = [each for each in kept if each.lineage == lineage]
            if not own:
                (folder / lineage).delete_all()
            elif lineage == latest.lineage or any(each not in kept for each in older):
                names = {manifests.manifest_name(each.number, each.attempt) for each in own}
                files = {name for each in own for name in self._files_named_by[each]}
                delete_unnamed(paths.manifests(folder, lineage), latest.number, names)
                delete_unnamed(paths.state(folder, lineage), latest.number, files)

    def state_files(self, checkpoint: Checkpoint) -> set[str]:
        if (known := self._files_named_by.get(checkpoint)) is not None:
            return known
        manifest = self._read_without_pages(checkpoint)
        return _run_files(manifest) | manifests.page_files(manifest)

    def _files_to_share(self, url: str | None, lineage: str) -> set[str]:
        """The files that a new checkpoint may reuse: the latest one's, which clean-up spares."""
        latest = self._store.read().latest
        if latest is not None and (latest.url, latest.lineage) == (url, lineage):
            with contextlib.suppress(DamagedCheckpointError):
                return self.state_files(latest)
        return set()

    def _read_without_pages(self, checkpoint: Checkpoint) -> Manifest:
        folder = paths.manifests(self.folder_in(checkpoint.url), checkpoint.lineage)
        return manifests.read_manifest(folder, checkpoint.number, checkpoint.attempt)


def kept_checkpoint(name: str, store: PipelineStore, number: int) -> Checkpoint:
    """Return the checkpoint of this number, or raise NotFoundError with those that there are."""
    kept = {each.number: each for each in store.checkpoints()}
    if number not in kept:
        raise NotFoundError(
            f"The pipeline {name} keeps no checkpoint {number}. It keeps: "
            f"{shorten(', '.join(map(str, kept))) or 'none'}. A savepoint stays until released."
        )
    return kept[number]


def json_lines_in(folder: Folder, except_stems: Container[str] = ()) -> Iterator[bytes]:
    """Yield the lines of a folder's JSON files, but for those that are excepted."""
    for name in folder.names():
        if name.endswith(".json") and name.removesuffix(".json") not in except_stems:
            with (
                naming_errors("read", folder.url_of(name)),
                folder.filesystem.open(folder.path_of(name), "rb") as file,
            ):
                yield from file


def _run_files(manifest: Manifest) -> set[str]:
    return {run.file for part in manifest.snapshot.states for run in part.runs}


def delete_unnamed(folder: Folder, latest: int, named: Set[str]) -> None:
    """Delete the files, up to checkpoint `latest`, that are not in `named`."""
    for name in folder.names():
        first_checkpoint = name.partition("-")[0]
        if first_checkpoint.isdecimal() and int(first_checkpoint) <= latest and name not in named:
            folder.delete(name)
