"""A manifest as a file: a magic word, a format version, a checksum, then the protobuf."""

import struct
import zlib

from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.plan.state_specs import add_missing_specs
from tailrace.dataflow.secrets.sealing import sealed, unsealed
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest

FORMAT_VERSION = 2
_VERSION_WITHOUT_PAGES = 1

_MAGIC = b"TAILRACE"
_HEADER = struct.Struct("<8sII")


def manifest_name(checkpoint: int, attempt: int) -> str:
    return f"{checkpoint:012d}-{attempt}.manifest"


def write_manifest(folder: Folder, manifest: Manifest) -> None:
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
        raise TailraceError(f"The checkpoint {url} was written by a newer Tailrace.")
    manifest = Manifest.FromString(body)
    if (manifest.checkpoint, manifest.attempt) != (checkpoint, attempt):
        raise DamagedCheckpointError(url, f"it holds checkpoint {manifest.checkpoint}")
    for plan in (manifest.plan, manifest.earlier_plan, manifest.earlier_plan.superseded):
        add_missing_specs(plan)
    return unsealed(manifest)


def _checksum(version: int, body: bytes) -> int:
    # It covers the version, so that damage there is not taken for a newer format.
    return zlib.crc32(body, version)
