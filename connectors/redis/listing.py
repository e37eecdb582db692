"""Lists the keys, and the fields of hashes, that a sink's prefix covers."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.redis.connection import Connection
from tailrace.connectors.redis.script import MARKERS, SCAN_FIELDS

KEYS_IN_A_SCAN = 10_000
# Each of them may give a few hundred fields, and Redis serves no one else meanwhile.
_HASHES_IN_A_SCAN = 500


def pattern_of(prefix: str) -> str:
    """The pattern for SCAN that matches just this text."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", prefix)


def scan_keys(connection: Connection, pattern: str, kind: str) -> Iterator[pa.Array]:
    """The matching keys of one Redis type, but for markers, by the page. Some may come twice."""
    cursor = 0

    def page(client: Any) -> Any:
        return client.scan(cursor, pattern, KEYS_IN_A_SCAN, kind)

    while True:
        cursor, found = connection.run(page)
        keys = pa.array(found, pa.binary())
        yield keys.filter(pc.invert(pc.starts_with(keys, MARKERS)))
        if not cursor:
            return


def scan_fields(connection: Connection, hashes: pa.Array) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Every field of these hashes, beside its key, by the page."""

    def page(client: Any) -> Any:
        return client.eval(SCAN_FIELDS, len(waiting), *waiting, *cursors)

    for start in range(0, len(hashes), _HASHES_IN_A_SCAN):
        waiting = hashes.slice(start, _HASHES_IN_A_SCAN).to_pylist()
        cursors = [0] * len(waiting)
        while waiting:
            keys, fields, waiting, cursors = connection.run(page)
            yield pa.array(keys, pa.binary()), pa.array(fields, pa.binary())
