"""Seeded tables. All have the columns k, v, w, x and ts, and the seed chooses the type of k."""

import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

from sql.inputs import Input
from tailrace.dataflow.changes.changelog import WEIGHT

TIMED, UNTIMED, KEYED, UNKEYED = ("a", "b"), "plain", "keyed", "unkeyed"
MOST_EVENTS = 24
_DELAY_SECONDS = 3
_KEYS = {
    "TEXT": (pa.string(), ["a", "b", "", "é", "a longer key"]),
    "BIGINT": (pa.int64(), [0, -1, 2**63 - 1, -(2**63), 7]),
    "DOUBLE": (pa.float64(), [0.0, math.nan, -0.0, -math.inf, 1.5]),
    "DECIMAL(30, 2)": (pa.decimal128(30, 2), [Decimal(n) for n in ("0.1", "-1e25", "1e25", "0")]),
    "BOOLEAN": (pa.bool_(), [True, False]),
    "DATE": (pa.date32(), [date(1969, 12, 31), date(1970, 1, 1), date(2024, 2, 29)]),
    "INT[]": (pa.list_(pa.int32()), [[1], [], [1, 2], [2]]),
    "STRUCT(n INT, s TEXT)": (
        pa.struct([("n", pa.int32()), ("s", pa.string())]),
        [{"n": 1, "s": "a"}, {"n": 1, "s": ""}, {"n": 0, "s": "b"}],
    ),
}
# Sums of these are exact in any order, so that they can be grouped and compared in turn.
_DOUBLES = [0.5, -1.25, 3.0, 1024.0, 0.0]
_WILD_DOUBLES = [2.0**200, math.nan, math.inf, -math.inf]


class RandomTables:
    def __init__(self, pick):
        self._pick = pick
        self._key_type = pick.choices(list(_KEYS), [12, 4, 4, 2, 2, 2, 1, 1])[0]
        self._doubles = _DOUBLES * 2 + pick.choice([[], _WILD_DOUBLES])
        self._null_share = pick.choice([0, 0.1, 0.1, 0.4])
        self._skew = pick.choice([0, 0, 0.7])

    def declaration(self, name):
        columns = f"k {self._key_type}, v BIGINT, w BIGINT, x DOUBLE, ts TIMESTAMP"
        if name in TIMED:
            columns += f", WATERMARK FOR ts AS ts - INTERVAL '{_DELAY_SECONDS}' SECOND"
        if name == KEYED:
            columns = f"id BIGINT PRIMARY KEY, {columns}"
        form = "debezium_json" if name in (KEYED, UNKEYED) else "json"
        options = f"connector = 'filesystem', path = '{name}', format = '{form}'"
        return f"CREATE TABLE {name} ({columns}) WITH ({options});\n"

    def input(self, name, *, pauses_halfway):
        """After a pause, times are later than any window or interval before it reaches."""
        count = self._pick.choices([0, 2, 12, MOST_EVENTS], [1, 1, 10, 14])[0]
        rows = self._rows(count, pauses_halfway)
        fields = [("k", _KEYS[self._key_type][0]), ("v", pa.int64()), ("w", pa.int64())]
        fields += [("x", pa.float64()), ("ts", pa.timestamp("us"))]
        if name == KEYED:
            rows, fields = self._keyed_changes(rows), [("id", pa.int64()), *fields, WEIGHT]
        elif name == UNKEYED:
            rows, fields = self._changes(rows), [*fields, WEIGHT]
        schema = pa.schema(fields)
        events = [dict(zip(schema.names, row, strict=True)) for row in rows[:count]]
        return Input(pa.RecordBatch.from_pylist(events, schema), has_key=name == KEYED)

    def _value(self, values):
        if self._pick.random() < self._null_share:
            return None
        return values[0] if self._pick.random() < self._skew else self._pick.choice(values)

    def _rows(self, count, pauses_halfway):
        pick, rows, latest = self._pick, [], -10
        for place in range(count):
            is_after_pause = pauses_halfway and place == count // 2
            if rows and not is_after_pause and pick.random() < 0.12:
                rows.append(rows[-1])
                continue
            latest += 1000 if is_after_pause else pick.choice([0, 1, 1, 2])
            seconds = latest - pick.choice([0, 0, 1, _DELAY_SECONDS])
            values = (_KEYS[self._key_type][1], range(-2, 6), range(3), self._doubles)
            rows.append((*map(self._value, values), datetime(1970, 1, 1) + timedelta(0, seconds)))
        return rows

    def _changes(self, rows):
        pick, present, events = self._pick, [], []
        for row in rows:
            while present and pick.random() < 0.35:
                events.append((*present.pop(pick.randrange(len(present))), -1))
            present.append(row)
            events.append((*row, 1))
        return events

    def _keyed_changes(self, rows):
        """Old rows are often missing, and stretches of events are delivered twice."""
        pick, present, events = self._pick, {}, []
        for row in rows:
            key, draw = pick.randrange(9), pick.random()
            if draw < 0.1:
                events += events[-pick.randint(1, 3) :]
            elif draw < 0.45:
                old = present.pop(key) if key in present and draw < 0.3 else [None] * len(row)
                events.append((key, *old, -1))
            if not 0.2 < draw < 0.4:
                present[key] = row
                events.append((key, *row, 1))
        return events
