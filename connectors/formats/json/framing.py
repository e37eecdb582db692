"""Finds where JSON records start and end without parsing them, so each keeps its exact bytes."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, cut
from tailrace.connectors.formats.layout import bom_length

DEEPEST_NESTING = 100

_QUOTE, _COMMA, _NEWLINE, _OPENING, _CLOSING = b'",\n{}'
_IS_MARK = bytes(byte in b'{}[],"' for byte in range(256))
_IS_MARK_OR_LINE_END = bytes(byte in b'{}[],"\n' for byte in range(256))
# Tables for bytes.translate, which is faster than NumPy's look-up: what a byte adds to the depth.
_BRACE_STEP = bytes(((byte in b"{") - (byte in b"}")) % 256 for byte in range(256))
_BRACKET_STEP = bytes(((byte in b"{[") - (byte in b"}]")) % 256 for byte in range(256))


class Outline(NamedTuple):
    """The brackets, commas and (if asked for) line ends outside strings, at most one level deep."""

    places: Indices
    marks: npt.NDArray[np.uint8]
    """The byte at each place."""
    depths: npt.NDArray[np.int32]
    """The depth of nesting after each place."""
    is_balanced: bool
    is_too_deep: bool

    def is_any_of(self, characters: bytes) -> Mask:
        """Which of the places hold one of these characters."""
        found: Mask = np.logical_or.reduce([self.marks == each for each in characters])
        return found


def outline_of(data: bytes, *, arrays_nest: bool = True, line_ends: bool = False) -> Outline:
    """Scan JSON text. Unless `arrays_nest`, only objects count towards the depth."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"..").replace(b'\\"', b"..")
    is_mark = data.translate(_IS_MARK_OR_LINE_END if line_ends else _IS_MARK)
    places = np.flatnonzero(np.frombuffer(is_mark, np.bool_))
    marks = np.frombuffer(data, np.uint8).take(places)
    in_string = np.logical_xor.accumulate(marks == _QUOTE)
    steps = marks.tobytes().translate(_BRACKET_STEP if arrays_nest else _BRACE_STEP)
    depths = np.cumsum(np.frombuffer(steps, np.int8) * ~in_string, dtype=np.int32)
    outer = np.flatnonzero(~in_string & (marks != _QUOTE) & (depths <= 1))
    has_open_string = in_string[-1:].any() or (in_string & (marks == _NEWLINE)).any()
    return Outline(
        places[outer],
        marks[outer],
        depths[outer],
        is_balanced=not (has_open_string or depths.min(initial=0) < 0 or depths[-1:].any()),
        is_too_deep=bool(depths.max(initial=0) > DEEPEST_NESTING),
    )


class Contents(NamedTuple):
    """The messages in one body, such as that of an HTTP request."""

    messages: pa.Array
    is_too_deep: bool = False


def contents_of(body: bytes, message_format: str) -> Contents:
    """Cut a body into messages: in 'json', an array's elements, or else lines or objects.

    In any other format it is one message. Broken JSON stays a message, for the decoder to refuse.
    """
    if not message_format.endswith("json"):
        return Contents(_whole(body))
    body = body[bom_length(body) :].strip()
    if not body:
        return Contents(pa.array([], pa.binary()))
    if _is_flat_object(body):
        return Contents(_whole(body))
    if message_format == "json" and (lines := flat_lines(body)) is not None:
        return Contents(lines)
    places, marks, depths, is_balanced, is_too_deep = outline_of(body, line_ends=True)
    is_comma = marks == _COMMA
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
    messages = trimmed(cut(body, np.concatenate([[0], ends + 1, [len(body)]])))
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
    return trimmed(cut(body, np.concatenate([[0], ends, [len(body)]])))


def _elements(array: bytes, commas: Indices) -> pa.Array:
    with_separators = cut(array, np.concatenate([[1], commas + 1, [len(array)]]))
    elements = trimmed(pc.binary_replace_slice(with_separators, -1, 2**31 - 1, b""))
    if not pc.any(pc.equal(elements, b"")).as_py():
        return elements
    return _whole(array) if len(commas) else elements[:0]


def trimmed(messages: pa.Array) -> pa.Array:
    """Binary messages without the ASCII white space around them."""
    return pc.ascii_trim_whitespace(messages.view(pa.string())).view(pa.binary())


def _whole(body: bytes) -> pa.Array:
    return cut(body, np.array([0, len(body)]))
