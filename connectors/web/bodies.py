"""Reads and decompresses HTTP bodies, within a limit on their size."""

import gzip
import io
import zlib
from collections.abc import AsyncIterable

GZIP = ("gzip", "x-gzip")
PLAIN = ("", "identity")


class TooLargeError(Exception):
    """A body is over the limit, before or after it is decompressed."""


class BadGzipError(Exception):
    """A body is not the gzip that its Content-Encoding says."""


async def read_up_to(parts: AsyncIterable[bytes], limit: int) -> bytes:
    """Read a body, but stop once it has more than `limit` bytes."""
    body = bytearray()
    async for part in parts:
        body += part
        if len(body) > limit:
            break
    return bytes(body)


def plain_body(body: bytes, encoding: str, limit: int) -> bytes:
    """Undo a Content-Encoding that is in GZIP or PLAIN."""
    if encoding in GZIP and len(body) <= limit:
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise BadGzipError from error
    if len(body) > limit:
        raise TooLargeError
    return body
