"""Seeded histories, on state so small that every merge, split and repack happens often."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from support.harnesses.stores import TINY, Subtasks
from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import hashing
from tailrace.dataflow.kernels.rows import Order
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.seek import Bound

KEYS = [None, "", *(f"key {number}" for number in range(10))]
RANKS = [None, *range(8)]
IDENTITY = [("key", pa.string()), ("rank", pa.int32()), ("time", pa.timestamp("us"))]
PROBES = pa.schema({"key": pa.string(), "lower": pa.int32(), "upper": pa.int32()})
SHAPES = {
    "weighted": ([WEIGHT], {"time_column": 2}),
    "weighted for ever": ([WEIGHT], {}),
    "accumulated": (
        [("count", pa.int64()), ("greatest", pa.int64())],
        {"time_column": 2, "accumulators": (Accumulator.COUNT, Accumulator.MAX)},
    ),
    "appended": ([], {"time_column": 2}),
}


def place_of(rank):
    """Ranks descend, with NULL first."""
    return -99 if rank is None else -rank


def as_batch(rows, schema):
    return pa.record_batch([list(column) for column in zip(*rows, strict=True)], schema)


def as_tuples(batch):
    columns = batch.columns
    columns[2] = columns[2].view(pa.int64())
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


class History:
    def __init__(self, shape, seed, folder):
        amounts, options = SHAPES[shape]
        self.layout = Layout(pa.schema(IDENTITY + amounts), 1, (Order(True, True),), **options)
        self.random = random.Random(seed)
        self.subtasks = Subtasks(folder, lambda store: store.table("t", self.layout), TINY)
        self.subtasks.restart(1)
        self.model, self.expired_before, self.now = {}, times.BEGINNING, -20
        self.saved = ({}, times.BEGINNING)

    def model_rows(self):
        live = [(row, held) for row, held in self.model.items() if row[2] >= self.expired_before]
        if self.layout.accumulators:
            return [(*row, *held) for row, held in live]
        if self.layout.weighted:
            return [(*row, weight) for row, weight in live if weight]
        return [row for row, count in live for _ in range(count)]

    def insert(self):
        pick = self.random
        spread = pick.choice([0, 0, 3, 40])
        hot_key = pick.random() < 0.3
        rows = []
        for _ in range(pick.choice([1, 5, 30, 90])):
            key = KEYS[2] if hot_key else pick.choice(KEYS)
            row = (key, pick.choice(RANKS), self.now + pick.randint(-spread, spread))
            if self.layout.accumulators:
                value = pick.randint(-50, 50)
                count, greatest = self.model.get(row, (0, value))
                self.model[row] = (count + 1, max(greatest, value))
                rows.append((*row, 1, value))
            else:
                weight = pick.choice([1, 1, 2, -1]) if self.layout.weighted else 1
                self.model[row] = self.model.get(row, 0) + weight
                rows.append((*row, weight)[: len(self.layout.schema)])
        self.now += pick.choice([0, 1, 5])
        self.send(rows)

    def retract(self):
        if self.layout.weighted:
            chosen = [row for row in self.model if self.random.random() < 0.7]
            self.send([(*row, -self.model.pop(row)) for row in chosen])

    def send(self, rows):
        if rows:
            batch = as_batch(rows, self.layout.schema)
            for table, part in self.subtasks.route(batch, [0]):
                table.insert(part)

    def expire(self):
        if self.layout.time_column is not None:
            time = self.now - self.random.randint(0, 40)
            self.expired_before = max(self.expired_before, time)
            for table in self.subtasks.members:
                table.expire_before(time)

    def checkpoint(self):
        frozen = self.subtasks.freeze()
        saved = (dict(self.model), self.expired_before)
        self.insert()  # The task goes on before the upload has begun.
        self.subtasks.complete(frozen)
        self.saved = saved

    def abort_checkpoint(self):
        for frozen in self.subtasks.freeze():
            if self.random.random() < 0.7:
                self.subtasks.upload(frozen)

    def fail_upload(self):
        self.subtasks.folder.writes_left = self.random.randint(0, 2)
        try:
            for frozen in self.subtasks.freeze():
                self.subtasks.upload(frozen)
        except TailraceError as error:
            assert "No space" in str(error)
        self.subtasks.folder.writes_left = None

    def crash_and_rescale(self):
        if self.random.random() < 0.7:
            self.checkpoint()
        self.subtasks.restart(self.random.choice([1, 1, 2, 3]))
        self.model, self.expired_before = dict(self.saved[0]), self.saved[1]

    def check_scan(self):
        expected = self.model_rows()
        start, end = times.BEGINNING, times.END
        if self.layout.time_column is not None and self.random.random() < 0.5:
            start = self.now - self.random.randint(0, 40)
            end = start + self.random.randint(0, 30)
            earliest = min((row[2] for row in expected if row[2] >= start), default=times.END)
            found = min(table.next_time(start) for table in self.subtasks.members)
            assert start <= found <= earliest if self.layout.weighted else found == earliest
        scanned = [
            row
            for table in self.subtasks.members
            for hashes in table.partition(start, end, 150)
            for row in as_tuples(table.scan(start, end, hashes))
        ]
        assert Counter(scanned) == Counter(row for row in expected if start <= row[2] < end)

    def check_seek(self):
        pick = self.random
        probes = [(pick.choice([*KEYS, "absent"]), *pick.choices(RANKS, k=2)) for _ in range(6)]
        batch = as_batch(probes, PROBES)
        lower, upper = pick.choices([None, True, False], [2, 1, 1], k=2)
        limit = pick.choice([None, None, 0, 1, 3])
        for table, part in self.subtasks.route(batch, [0]):
            found = table.seek(
                [part[0]],
                part.num_rows,
                lower=None if lower is None else Bound([part[1]], lower),
                upper=None if upper is None else Bound([part[2]], upper),
                limit=limit,
            )
            assert (np.diff(found.probes) >= 0).all()
            for probe, (key, low, high) in enumerate(map(dict.values, part.to_pylist())):
                first = -999 if lower is None else place_of(low) + (not lower)
                last = 999 if upper is None else place_of(high) - (not upper)
                rows = [r for r in self.model_rows() if r[0] == key]
                rows = [r for r in rows if first <= place_of(r[1]) <= last]
                rows.sort(key=lambda row: (place_of(row[1]), row[2]))
                ours = as_tuples(found.rows.filter(found.probes == probe))
                if len(self.layout.schema) > 3:
                    assert ours == rows[:limit]
                else:  # Appended rows of equal rank come in any order.
                    assert [row[1] for row in ours] == [row[1] for row in rows[:limit]]
                    assert Counter(ours) <= Counter(rows)

    def play(self, step_count):
        odds = {
            self.insert: 14,
            self.retract: 1,
            self.expire: 1,
            self.checkpoint: 2,
            self.abort_checkpoint: 1,
            self.fail_upload: 1,
            self.crash_and_rescale: 2,
            self.check_scan: 2,
            self.check_seek: 2,
        }
        for step in self.random.choices([*odds], [*odds.values()], k=step_count):
            step()
        self.crash_and_rescale()
        self.check_scan()
        self.check_seek()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", SHAPES)
def test_any_history_leaves_what_a_dictionary_holds(shape, seed, tmp_path):
    History(shape, seed, tmp_path).play(60)


@pytest.mark.slow
@pytest.mark.parametrize("hash_bits", [0, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_keys_whose_hashes_collide_stay_apart(shape, hash_bits, tmp_path, monkeypatch):
    real_hash, kept_bits = hashing.hash_keys, np.uint64(2**64 - 2 ** (64 - hash_bits))
    monkeypatch.setattr(hashing, "hash_keys", lambda *keys: real_hash(*keys) & kept_bits)
    monkeypatch.setattr(hashing, "is_one_to_one", lambda keys: not keys)
    History(shape, 100 + hash_bits, tmp_path).play(60)
