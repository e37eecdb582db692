"""What a backfill reads of a table, and what the pipeline reads after it."""

import json
import random
from dataclasses import replace

import pyarrow as pa
import pytest

from tailrace.connectors import NoRows, Split, TailraceError

pytestmark = pytest.mark.xdist_group("sql")

ID = pa.schema([("id", pa.int64())])
WIDER = pa.schema([("id", pa.int64()), ("v", pa.int64())])


class Pipeline:
    """Each poll is by a new reader, as after a crash."""

    def __init__(self, db, schema=ID, **options):
        self.db, self.schema, self.options = db, schema, {"split_rows": "16"} | options
        self.splits, self.ids = {}, []

    def start(self):
        self.source = self.db.source(self.schema, **self.options)
        known = list(self.splits.values())
        found = self.source.splits(known or None)
        for name in self.source.obsolete(known):
            del self.splits[name]
        self.splits |= {split.id: split for split in found}
        return self

    def poll(self, name, end=None):
        reader = self.source.open(self.splits[name], self.schema.names, [])
        if end:
            reader.stop_at(end)
        polled = reader.poll(5)
        while name == "whole" and polled is not NoRows.ENDED and not polled.record_count:
            polled = reader.poll(5)
        if polled is not NoRows.ENDED:
            assert polled.batch.schema == self.schema
            self.ids += polled.batch["id"].to_pylist()
        self.splits[name] = Split(name, reader.position(), polled is NoRows.ENDED)
        return polled is not NoRows.ENDED

    def read(self, polls=1000):
        for name in self.splits:
            for _ in range(0 if self.splits[name].finished else polls):
                if not self.poll(name):
                    break
        return self


class Backfill(Pipeline):
    def __init__(self, old, **options):
        super().__init__(old.db, WIDER, **old.options | options)
        self.old, self.source = old, old.db.source(WIDER, backfill="b1", **self.options)
        self.missing = []

    def follow(self, polls=1000):
        for name, end in self.old.splits.items():
            if name not in self.splits:
                history = self.source.history_of(end)
                self.missing += filter(None, [history.missing])
                self.splits[name] = Split(name, history.start or end.position)
            for _ in range(polls):
                if not self.poll(name, end):
                    break
        return self

    def switch(self):
        self.follow().source.forget()
        new = Pipeline(self.db, WIDER, **self.options)
        new.ids = self.ids
        for name, end in self.old.splits.items():
            new.splits[name] = replace(end, position=self.splits[name].position)
        return new.start()


def add(db, ids):
    db.insert("t", [(n, f"k{n:03}", 0) for n in ids])


@pytest.mark.parametrize(
    ("db", "key", "seed"),
    [("pg", "k, id", 0), *(("lite", key, n) for n in range(3) for key in ("id", "k"))],
    indirect=["db"],
)
def test_it_reads_the_keys_that_were_read_through_crashes_and_later_runs(db, key, seed):
    db.run(f"CREATE TABLE t (id INT NOT NULL, k TEXT NOT NULL, v INT, PRIMARY KEY ({key}))")
    chance = random.Random(seed)
    waiting = sorted(range(130), key=lambda n: n + chance.randrange(80))
    add(db, waiting[:30])
    old = Pipeline(db).start().read(2)
    backfill = Backfill(old)
    for first in range(30, 130, 10):
        add(db, waiting[first : first + 10])
        old.start().read(chance.choice([0, 1, 2, 1000, 1000]))
        if chance.random() < 0.5:
            backfill.follow(1)
        else:
            assert sorted(backfill.follow().ids) == sorted(old.ids)
    new = backfill.switch()
    assert sorted(new.ids) == sorted(old.ids)
    assert sorted(new.read().start().read().ids) == list(range(130))
    assert sorted(Backfill(new).follow().ids) == list(range(130))
    assert not backfill.missing


@pytest.fixture
def keyed(lite):
    lite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, k TEXT, v INT)")
    add(lite, range(0, 80, 2))
    return lite


@pytest.mark.parametrize(
    ("before", "after"), [("all", "all"), ("all", "higher_keys"), ("higher_keys", "all")]
)
def test_a_late_row_is_history_only_if_the_keys_are_not_kept(keyed, before, after):
    old = Pipeline(keyed, new_rows=before).start().read(1)
    add(keyed, [1, 99])
    keyed.run("DELETE FROM t WHERE id = 2")
    new = Backfill(old, new_rows=after).switch()
    assert set(new.ids) ^ set(old.ids) == ({2} if before == after else {1, 2})
    new.options["new_rows"] = "all"
    for _ in range(3):
        new.read().start()
    assert sorted(new.ids) == keyed.values("SELECT id FROM t ORDER BY id")


def test_ranges_of_the_released_version_have_a_history_after_another_run(keyed):
    old = Pipeline(keyed, split_rows="4").start().read()
    for name, split in old.splits.items():
        stored = {k: json.loads(split.position)[k] for k in ("key", "after", "until")}
        old.splits[name] = replace(split, position=json.dumps(stored).encode())
    backfill = Backfill(old).follow()
    assert backfill.ids == [0, 2, 4, 6]
    assert len(backfill.missing) == 9
    assert "version 0.1" in backfill.missing[0]

    old.options["split_rows"] = "16"
    assert len(old.start().splits) == 3
    with pytest.raises(TailraceError, match="Start the backfill again"):
        backfill.follow()
    add(keyed, [99])
    backfill = Backfill(old)
    assert sorted(backfill.switch().read().ids) == [*range(0, 80, 2), 99]
    assert not backfill.missing


@pytest.mark.parametrize("polls", [0, 1, 1000])
def test_a_table_with_no_key_is_copied_again_beside_the_pipelines_copy(lite, polls):
    lite.run("CREATE TABLE t (id INT, k TEXT, v INT)")
    add(lite, range(12))
    old = Pipeline(lite).start().read(polls)
    files = set(lite.folder.glob("checkpoints/*/*"))
    add(lite, [12])
    backfill = Backfill(old, attempt=2).follow()
    assert "has no key" in backfill.missing[0]
    assert len(backfill.ids) == (13 if polls else 0)
    new = backfill.switch()
    assert set(lite.folder.glob("checkpoints/*/*")) == files
    assert new.read().ids == list(range(13))


def test_a_table_with_no_key_has_no_gap_unless_it_has_grown(db):
    db.run("CREATE TABLE t (id INT, k TEXT, v INT)")
    add(db, [1, 1, 2])
    old = Pipeline(db).start().read()
    backfill = Backfill(old)
    new = backfill.switch().read()
    assert (new.ids, backfill.missing) == ([1, 1, 2], [])
    add(db, [3])
    assert "the 3 rows that were read" in Backfill(new).follow().missing[0]


def test_a_dry_run_names_a_column_that_the_table_lacks(keyed):
    old = Pipeline(keyed).start().read()
    keyed.run("ALTER TABLE t DROP COLUMN v")
    with pytest.raises(TailraceError, match='"v"'):
        Backfill(old).source.history_of(old.splits["0"])
