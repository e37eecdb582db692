"""A manifest as a file: a magic word, a format version, a checksum, then the protobuf."""

import struct
import zlib

from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.storage import Folder
from tailrace.protos.checkpoint_pb2 import Manifest

FORMAT_VERSION = 1

_MAGIC = b"TAILRACE"
_HEADER = struct.Struct("<8sII")


def manifest_name(checkpoint: int, attempt: int) -> str:
    return f"{checkpoint:012d}-{attempt}.manifest"


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    body = manifest.SerializeToString()
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, _checksum(FORMAT_VERSION, body))
    folder.write(manifest_name(manifest.checkpoint, manifest.attempt), [header, body])


def read_manifest(folder: Folder, checkpoint: int, attempt: int) -> Manifest:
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
    return manifest


def _checksum(version: int, body: bytes) -> int:
    # It covers the version, so that damage there is not taken for a newer format.
    return zlib.crc32(body, version)
