"""A manifest as a file: a magic word, a format version, a checksum, then the protobuf.

Long lists of splits are kept apart, in page files that checkpoints share. A page is a
`SourceSnapshot` that has only splits, compressed with zlib. Its name ends in a digest of that
message, which is both its checksum and the way to tell that it need not be written again.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable

from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.plan.state_specs import add_missing_specs
from tailrace.dataflow.secrets.sealing import sealed, unsealed
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, SourceSnapshot

FORMAT_VERSION = 2
_VERSION_WITHOUT_PAGES = 1

_MAGIC = b"TAILRACE"
_HEADER = struct.Struct("<8sII")
_MOST_INLINE_SPLITS = 48
_MOST_INLINE_BYTES = 64 << 10


def manifest_name(checkpoint: int, attempt: int) -> str:
    """The file name of a checkpoint's manifest."""
    return f"{checkpoint:012d}-{attempt}.manifest"


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    """Write a manifest, with its secrets sealed."""
    body = sealed(manifest).SerializeToString()
    # A release that knows no pages must refuse them, or it would read their splits again.
    has_pages = any(part.page_file for part in manifest.snapshot.sources)
    version = FORMAT_VERSION if has_pages else _VERSION_WITHOUT_PAGES
    header = _HEADER.pack(_MAGIC, version, _checksum(version, body))
    folder.write(manifest_name(manifest.checkpoint, manifest.attempt), [header, body])


def read_manifest(folder: Folder, checkpoint: int, attempt: int) -> Manifest:
    """Read a manifest in which some splits are only the names of pages."""
    name = manifest_name(checkpoint, attempt)
    url, stored = folder.url_of(name), folder.read(name)
    if stored is None:
        raise DamagedCheckpointError(url, "it is missing")
    if len(stored) < _HEADER.size or not stored.startswith(_MAGIC):
        raise DamagedCheckpointError(url, "it is not a manifest")
    _, version, checksum = _HEADER.unpack_from(stored)
    body = stored[_HEADER.size :]
    if checksum != _checksum(version, body):
        raise DamagedCheckpointError(url, "its checksum is wrong")
    if version > FORMAT_VERSION:
        raise TailraceError(f"The checkpoint {url} was written by a newer Tailrace. Upgrade first.")
    manifest = Manifest.FromString(body)
    if (manifest.checkpoint, manifest.attempt) != (checkpoint, attempt):
        raise DamagedCheckpointError(url, f"it holds checkpoint {manifest.checkpoint}")
    for plan in (manifest.plan, manifest.earlier_plan, manifest.earlier_plan.superseded):
        add_missing_specs(plan)
    return unsealed(manifest)


def _checksum(version: int, body: bytes) -> int:
    # It covers the version, so that damage there is not taken for a newer format.
    return zlib.crc32(body, version)


def needs_pages(manifest: Manifest) -> bool:
    """Whether any of a manifest's lists of splits is too long to stay in it."""
    return any(map(_is_long, manifest.snapshot.sources))


def page_files(stored: Manifest) -> set[str]:
    """The names of the pages that a stored manifest refers to."""
    return {part.page_file for part in stored.snapshot.sources if part.page_file}


def store_pages(manifest: Manifest, folder: Folder, existing: Iterable[str]) -> Manifest:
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


def load_pages(stored: Manifest, folder: Folder) -> None:
    """Replace the name of each page in a stored manifest with that page's splits."""
    for part in stored.snapshot.sources:
        if part.page_file:
            part.MergeFromString(_read_page(folder, part.page_file))
            part.ClearField("page_file")


def _read_page(folder: Folder, name: str) -> bytes:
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
