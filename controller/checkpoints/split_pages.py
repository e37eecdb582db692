"""Keeps long lists of splits out of manifests, in page files that checkpoints share.

A page is a `SourceSnapshot` that has only splits, compressed with zlib. Its name ends in a digest
of that message, which is both its checksum and the way to tell that it need not be written again.
"""

import hashlib
import zlib
from collections.abc import Iterable

from tailrace.dataflow.errors import DamagedCheckpointError
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, SourceSnapshot

_MOST_INLINE_SPLITS = 48
_MOST_INLINE_BYTES = 64 << 10


def needs_pages(manifest: Manifest) -> bool:
    """Whether any of a manifest's lists of splits is too long to stay in it."""
    return any(map(_is_long, manifest.snapshot.sources))


def files_of(stored: Manifest) -> set[str]:
    """The names of the pages that a stored manifest refers to."""
    return {part.page_file for part in stored.snapshot.sources if part.page_file}


def store(manifest: Manifest, folder: Folder, existing: Iterable[str]) -> Manifest:
    """Write the pages that are not among `existing`, and return a manifest that names them all."""
    names = {_ending_of(name): name for name in existing}
    stored = Manifest()
    stored.CopyFrom(manifest)
    for part in filter(_is_long, stored.snapshot.sources):
        page = SourceSnapshot()
        page.CopyFrom(part)
        page.ClearField("state_name")
        page.ClearField("watermark_us")
        content = page.SerializeToString()
        if (ending := _ending_for(content)) not in names:
            names[ending] = f"{manifest.checkpoint:012d}-{ending}"
            folder.write(names[ending], [zlib.compress(content, 1)])
        part.ClearField("splits")
        part.page_file = names[ending]
    return stored


def load(stored: Manifest, folder: Folder) -> None:
    """Replace the name of each page in a stored manifest with that page's splits."""
    for part in stored.snapshot.sources:
        if part.page_file:
            part.MergeFromString(_read(folder, part.page_file))
            part.ClearField("page_file")


def _read(folder: Folder, name: str) -> bytes:
    compressed = folder.read(name)
    if compressed is None:
        raise DamagedCheckpointError(folder.url_of(name), "it is missing")
    try:
        content = zlib.decompress(compressed)
    except zlib.error:
        content = b""
    if _ending_for(content) != _ending_of(name):
        raise DamagedCheckpointError(folder.url_of(name), "its checksum is wrong")
    return content


def _is_long(part: SourceSnapshot) -> bool:
    return len(part.splits) > _MOST_INLINE_SPLITS or part.ByteSize() > _MOST_INLINE_BYTES


def _ending_for(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.splits"


def _ending_of(name: str) -> str:
    return name.partition("-")[2]
