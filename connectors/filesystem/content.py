"""A file's content by offset: its own bytes, or what decompressing and transcoding them gives."""

import io
from collections.abc import Iterator

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from tailrace.connectors import TailraceError
from tailrace.connectors.filesystem.files import FileSet

CODEC_BY_EXTENSION = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}

_PIECE_BYTES = 4 << 20
_STEP_BYTES = 256 << 10
_READ_WHOLE_BYTES = 64 << 10


class RawFile(io.RawIOBase):
    """A file object for libraries, which holds no descriptor between reads."""

    def __init__(self, files: FileSet, name: str, size: int) -> None:
        self._files, self._name, self._size, self._offset = files, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._offset
        length = left if size is None or size < 0 else min(size, left)
        data = self._files.read(self._name, self._offset, length)
        self._offset += len(data)
        return data


class Content:
    """Random access to the first `size` bytes of a file. A small file is read once, and kept."""

    is_seekable = True
    is_complete = False
    """Whether the end that a read reached is known to be the end that the writer meant."""

    def __init__(self, files: FileSet, name: str, size: int) -> None:
        self.files, self.name, self.size = files, name, size
        self._whole: bytes | None = None

    @property
    def is_held(self) -> bool:
        """Whether reads after the first cost no I/O."""
        return self.size <= _READ_WHOLE_BYTES

    def read(self, offset: int, length: int) -> bytes:
        """The bytes at an offset. Fewer than `length` come back only at the end."""
        if self.is_held:
            if self._whole is None:
                self._whole = self.files.read(self.name, 0, self.size)
            return self._whole[offset : offset + length]
        return self.files.read(self.name, offset, min(length, self.size - offset))

    def release(self, offset: int) -> None:
        """Say that nothing before `offset` will be needed soon."""

    def ends_at(self, offset: int) -> bool:
        return offset >= self.size

    def pieces(self, start: int, end: int) -> Iterator[bytes]:
        for offset in range(start, end, _PIECE_BYTES):
            yield self.read(offset, min(_PIECE_BYTES, end - offset))

    def checksum(self, start: int, end: int, so_far: int = 0) -> int:
        for piece in self.pieces(start, end):
            so_far = crc32(piece, so_far)
        return so_far


class StreamContent(Content):
    """The content of a compressed or transcoded file, which is cheap only to read forwards."""

    is_seekable = False

    def __init__(
        self,
        files: FileSet,
        name: str,
        size: int,
        encoding: str | None,
        may_be_unfinished: bool,
    ) -> None:
        super().__init__(files, name, size)
        self._codec = codec_of(files.path_of(name))
        self._encoding = encoding
        self._may_be_unfinished = may_be_unfinished
        self._stream: pa.NativeFile | None = None
        self._window = bytearray()
        self._window_start = 0
        self._exhausted = False

    def read(self, offset: int, length: int) -> bytes:
        if self._stream is None or offset < self._window_start:
            self._restart()
        self._fill(offset, offset + length)
        with memoryview(self._window) as window:
            return bytes(window[offset - self._window_start :][:length])

    def release(self, offset: int) -> None:
        dropped = max(0, min(offset - self._window_start, len(self._window)))
        del self._window[:dropped]
        self._window_start += dropped

    def ends_at(self, offset: int) -> bool:
        return self._exhausted and offset >= self._window_start + len(self._window)

    def _restart(self) -> None:
        raw = pa.PythonFile(RawFile(self.files, self.name, self.size), "r")
        stream = pa.BufferedInputStream(raw, _STEP_BYTES if self.files.is_local else _PIECE_BYTES)
        if self._codec:
            stream = pa.CompressedInputStream(stream, self._codec)
        if self._encoding:
            stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
        self._stream, self._window, self._window_start = stream, bytearray(), 0
        self._exhausted = self.is_complete = False

    def _fill(self, start: int, end: int) -> None:
        assert self._stream is not None
        self.release(start)
        while not self._exhausted and self._window_start + len(self._window) < end:
            try:
                piece = self._stream.read(_STEP_BYTES)
                self.is_complete = not piece and self._codec is not None
            except (OSError, UnicodeError) as error:
                cut_short = any(words in str(error).lower() for words in ("truncated", "end of"))
                if not (cut_short and self._may_be_unfinished):
                    url = self.files.url_of(self.name)
                    raise TailraceError(f"Cannot read {url}: {error}.") from error
                piece = b""
            self._exhausted = not piece
            self._window += piece
            self.release(start)


def codec_of(path: str) -> str | None:
    """The compression codec that a path's extension names, or None."""
    return CODEC_BY_EXTENSION.get(path.rpartition(".")[2].lower())
