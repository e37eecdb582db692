"""Parses text/event-stream, as the HTML standard defines it.

The client libraries hold a line of any length, and replace bytes that are not UTF-8. Here such an
event reaches the decoder, which makes it bad data.
"""

from collections.abc import Collection

from tailrace.connectors.formats.layout import bom_length

_FIELD_NAME_BYTES = 16


class EventStream:
    def __init__(self, last_id: bytes, limit: int, types: Collection[bytes] = ()) -> None:
        """An event's data is cut off a little past `limit`. With `types`, others are skipped."""
        self.last_id = self._id = last_id
        self.retry_ms = 0
        self._limit = limit
        self._types = types
        self._line = bytearray()
        self._data = bytearray()
        self._type = b""
        self._is_first_line = True
        self._ended_in_return = False

    def feed(self, received: bytes) -> tuple[list[bytes], list[tuple[bytes, bytes]]]:
        """The data of each event that these bytes complete, and the id and type of each."""
        data = received.removeprefix(b"\n") if self._ended_in_return else received
        self._ended_in_return = received.endswith(b"\r")
        *lines, rest = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0], self._line = bytes(self._line) + lines[0], bytearray()
            if self._is_first_line:
                lines[0], self._is_first_line = lines[0][bom_length(lines[0]) :], False
        if len(self._line) <= self._limit + _FIELD_NAME_BYTES:
            self._line += rest
        messages, marks = [], []
        for line in lines:
            if line:
                self._take_field(line)
                continue
            self.last_id, kind = self._id, self._type or b"message"
            if self._data and (not self._types or kind in self._types):
                messages.append(bytes(self._data[:-1]))
                marks.append((self._id, kind))
            self._data, self._type = bytearray(), b""
        return messages, marks

    def _take_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if len(self._data) <= self._limit + 1:
                self._data += value + b"\n"
        elif name == b"id":
            if b"\0" not in value:
                self._id = value
        elif name == b"event":
            self._type = value[:1024]
        elif name == b"retry" and value.isdigit():
            self.retry_ms = int(value[:12])
