"""Stores the keys that have been read from a range, so that a later run can tell which are new.

A key is kept as 64 bits: a whole number as it is, and any other as the hash of its text. They are
stored in pieces, each sorted, as compressed differences. All of this is part of the stored format.
"""

import base64
import hashlib
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Folder, TailraceError
from tailrace.connectors.formats.arrays import Mask, as_mask
from tailrace.connectors.formats.row_keys import Hashes, key_hashes

_INLINE_BYTES = 256
_WHOLE_NUMBER, _WHOLE_NUMBER_BOUND = r"^(0|-?[1-9]\d{0,17})$", 10**18


class Piece(TypedDict, total=False):
    """Some keys, held in the position itself or in a file that is named for its content."""

    count: int
    inline: str
    file: str


def fingerprints(keys: pa.RecordBatch) -> Hashes:
    """A 64-bit fingerprint of each key, which does not depend on what else the page holds."""
    [first, *others] = keys.columns
    if not others and first.type == pa.int64() and not first.null_count:
        numbers = first.to_numpy()
        if numbers.min() > -_WHOLE_NUMBER_BOUND and numbers.max() < _WHOLE_NUMBER_BOUND:
            return np.asarray(numbers.view(np.uint64))
    texts = [_as_bytes(column) for column in keys.columns]
    if others:
        return key_hashes(texts)
    is_number = pc.match_substring_regex(texts[0], _WHOLE_NUMBER)
    whole = texts[0].filter(is_number).cast(pa.string()).cast(pa.int64()).to_numpy()
    if len(whole) == len(keys):
        return np.asarray(whole.view(np.uint64))
    found = key_hashes(texts)
    found[as_mask(is_number)] = whole.view(np.uint64)
    return found


def _as_bytes(column: pa.Array) -> pa.Array:
    if column.type == pa.float64():  # As in a page of mixed kinds.
        column = pa.array(np.asarray(column).astype(str))
    elif column.type == pa.int64():
        column = column.cast(pa.string())
    return column.cast(pa.binary())


class SeenKeys:
    """A set of fingerprints that only grows. Its files stay, since a rewind may need them."""

    def __init__(self, folder: Folder, pieces: Sequence[Piece], table: str) -> None:
        self._folder, self._table = folder, table
        self._pieces = sorted(pieces, key=lambda piece: -piece["count"])
        self._added: list[Hashes] = []
        self._loaded: Hashes | None = None

    def lacks(self, keys: Hashes) -> Mask:
        """Which keys are not in the set. Those that this instance added may count as absent."""
        if self._loaded is None:
            self._loaded = _merged([self._read(piece) for piece in self._pieces])
        if not len(seen := self._loaded):
            return np.ones(len(keys), np.bool_)
        return np.asarray(seen[np.searchsorted(seen, keys).clip(max=len(seen) - 1)] != keys)

    def add(self, keys: Hashes) -> None:
        if len(keys):
            self._added.append(keys)

    def save(self) -> list[Piece]:
        """Store the added keys, and return the pieces. Small ones are merged, to keep them few."""
        parts, kept = list(self._added), list(self._pieces)
        if parts:
            while kept and kept[-1]["count"] <= 2 * sum(map(len, parts)):
                parts.append(self._read(kept.pop()))
            self._pieces, self._added = [*kept, self._write(_merged(parts))], []
        return self._pieces

    def _write(self, keys: Hashes) -> Piece:
        steps = np.diff(keys, prepend=np.uint64(0)).astype("<u8")
        content = pa.compress(pa.py_buffer(steps), "zstd", asbytes=True)
        if len(content) <= _INLINE_BYTES:
            return Piece(count=len(keys), inline=base64.b64encode(content).decode())
        self._folder.write(name := _name_of(content), [content])
        return Piece(count=len(keys), file=name)

    def _read(self, piece: Piece) -> Hashes:
        if "inline" in piece:
            content = base64.b64decode(piece["inline"])
        elif _name_of(content := self._folder.read(piece["file"]) or b"") != piece["file"]:
            raise TailraceError(
                f"The list of the keys that were read from the table {self._table} is gone or "
                f"damaged: {self._folder.url_of(piece['file'])}. Put it back, or go on without "
                "it by giving the table new_rows = 'higher_keys'."
            )
        steps = np.frombuffer(pa.decompress(content, 8 * piece["count"], "zstd"), "<u8")
        return np.cumsum(steps, dtype=np.uint64)


def _name_of(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.zst"


def _merged(parts: Sequence[Hashes]) -> Hashes:
    return np.sort(np.concatenate([np.empty(0, np.uint64), *parts]))
