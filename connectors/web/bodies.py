"""From an HTTP body to messages. They keep the sender's bytes, and so every digit of a number."""

import codecs
import gzip
import io
import zlib
from collections.abc import AsyncIterable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, cut

DEEPEST_NESTING = 100
GZIP = ("gzip", "x-gzip")
PLAIN = ("", "identity")

_QUOTE, _COMMA, _NEWLINE, _OPENING, _CLOSING = b'",\n{}'
_IS_MARK = bytes(byte in b'{}[],"\n' for byte in range(256))
_STEP = np.zeros(256, np.int8)
_STEP[list(b"{[]}")] = 1, 1, -1, -1


class TooLargeError(Exception):
    pass


class BadGzipError(Exception):
    pass


class Contents(NamedTuple):
    messages: pa.Array
    is_too_deep: bool = False


class _Outline(NamedTuple):
    """The brackets, commas and line ends that are outside strings, and at most one level deep."""

    places: Indices
    is_comma: Mask
    depths: npt.NDArray[np.int32]
    """After each."""
    is_balanced: bool
    is_too_deep: bool


async def read_up_to(parts: AsyncIterable[bytes], limit: int) -> bytes:
    """Stops once it has more than `limit` bytes."""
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


def contents_of(body: bytes, message_format: str) -> Contents:
    """In 'json', an array's elements, or else lines or objects. Otherwise one message.

    What is broken stays a message, for the decoder to refuse.
    """
    if not message_format.endswith("json"):
        return Contents(_whole(body))
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body:
        return Contents(pa.array([], pa.binary()))
    if _is_flat_object(body):
        return Contents(_whole(body))
    if message_format == "json" and (lines := flat_lines(body)) is not None:
        return Contents(lines)
    places, is_comma, depths, is_balanced, is_too_deep = _outline(body)
    if message_format != "json":
        return Contents(_whole(body), is_too_deep)
    if body.startswith(b"[") and depths[:-1].all():
        is_closed = depths[-1] == 0 and places[-1] == len(body) - 1 and body.endswith(b"]")
        commas = places[is_comma]
        return Contents(_elements(body, commas) if is_closed else _whole(body), is_too_deep)
    if is_balanced:
        ends = places[(depths == 0) & ~is_comma]
    elif body.partition(b"\n")[0].strip() == b"{":  # An indented object's lines are no messages.
        ends = places[:0]
    else:
        ends = np.flatnonzero(np.frombuffer(body, np.uint8) == _NEWLINE)
    messages = _trimmed(cut(body, np.concatenate([[0], ends + 1, [len(body)]])))
    return Contents(messages.filter(pc.not_equal(messages, b"")), is_too_deep)


def _is_flat_object(body: bytes) -> bool:
    """The commonest body, which needs no closer look."""
    is_one = body.rfind(b"{") == 0 and body.find(b"}") == len(body) - 1
    return is_one and body.count(b"[") < DEEPEST_NESTING


def flat_lines(body: bytes) -> pa.Array | None:
    """The lines, if each is an object that holds no other and no array. They need no outline."""
    if b"[" in body or b"]" in body or not (body.startswith(b"{") and body.endswith(b"}")):
        return None
    view = np.frombuffer(body, np.uint8)
    ends = np.flatnonzero(view == _NEWLINE)
    for brace, beside in ((_OPENING, ends + 1), (_CLOSING, ends - 1)):
        if np.count_nonzero(view == brace) != len(ends) + 1 or (view[beside] != brace).any():
            return None
    return _trimmed(cut(body, np.concatenate([[0], ends, [len(body)]])))


def _outline(body: bytes) -> _Outline:
    if b"\\" in body:
        body = body.replace(b"\\\\", b"..").replace(b'\\"', b"..")
    chosen = np.frombuffer(body.translate(_IS_MARK), np.bool_).copy()
    marks = np.frombuffer(body, np.uint8)[chosen]
    in_string = np.logical_xor.accumulate(marks == _QUOTE)
    depths = np.cumsum(_STEP[marks] * ~in_string, dtype=np.int32)
    is_outer = ~in_string & (marks != _QUOTE) & (depths <= 1)
    chosen[chosen.copy()] = is_outer
    has_open_string = in_string[-1:].any() or (in_string & (marks == _NEWLINE)).any()
    return _Outline(
        np.flatnonzero(chosen),
        marks[is_outer] == _COMMA,
        depths[is_outer],
        is_balanced=not (has_open_string or depths.min(initial=0) < 0 or depths[-1:].any()),
        is_too_deep=bool(depths.max(initial=0) > DEEPEST_NESTING),
    )


def _elements(array: bytes, commas: Indices) -> pa.Array:
    with_separators = cut(array, np.concatenate([[1], commas + 1, [len(array)]]))
    elements = _trimmed(pc.binary_replace_slice(with_separators, -1, 2**31 - 1, b""))
    if not pc.any(pc.equal(elements, b"")).as_py():
        return elements
    return _whole(array) if len(commas) else elements[:0]


def _trimmed(messages: pa.Array) -> pa.Array:
    return pc.ascii_trim_whitespace(messages.view(pa.string())).view(pa.binary())


def _whole(body: bytes) -> pa.Array:
    return cut(body, np.array([0, len(body)]))
