"""What a later run reads of a table that has a key."""

import json
import random
import shutil

import pyarrow as pa
import pytest

from support.processes import released
from tailrace.connectors import Chunk, Split, TailraceError

pytestmark = pytest.mark.xdist_group("sql")

ID = pa.schema([("id", pa.int64())])


class Runs:
    """Each poll is by a new reader, as after a crash."""

    def __init__(self, db):
        self.db, self.known = db, None

    def next(self, **options):
        source, ids = self.db.source(ID, **{"split_rows": "64"} | options), []
        found, known = source.splits(self.known), self.known or []
        obsolete = source.obsolete(known)
        known = [split for split in known if split.id not in obsolete]
        for split in found:
            reader = source.open(split, ["id"], [])
            while isinstance(chunk := reader.poll(40), Chunk):
                ids += chunk.batch["id"].to_pylist()
                reader = source.open(Split(split.id, reader.position()), ["id"], [])
            known.append(Split(split.id, reader.position(), finished=True))
        self.known = known
        source.close()
        return sorted(ids)


@pytest.mark.parametrize(
    ("db", "kind", "key_of"),
    [
        ("pg", "bigint", lambda n: n * 7 - 500),
        ("pg", "uuid", lambda n: f"{n * 2654435761 % 2**32:032x}"),
        ("lite", "TEXT", lambda n: f"{n // 2:0{1 + n % 2 * 4}}"),
        ("lite", "", lambda n: [n, n + 0.1, n * 1e20, f"k{n}", 2**62 + n][n // 40]),
    ],
    indirect=["db"],
)
@pytest.mark.parametrize("key", ["k", "k, id"])
def test_each_new_row_is_read_once_wherever_its_key_falls(db, kind, key_of, key):
    db.run(f"CREATE TABLE t (id INT NOT NULL, k {kind} NOT NULL, v INT, PRIMARY KEY ({key}))")
    runs, order = Runs(db), random.Random(1).sample(range(200), 200)
    for added in (order[:100], order[100:101], [], order[101:]):
        if added:
            db.insert("t", [(n, key_of(n), 0) for n in added])
        assert runs.next() == sorted(added)
        db.run(f"UPDATE t SET v = v + 1; DELETE FROM t WHERE id = {order[len(added)]}")
    assert runs.next() == []


def test_ranges_do_not_pile_up(lite):
    lite.run("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    runs = Runs(lite)
    for number in range(30):
        lite.insert("t", [(number,)])
        assert runs.next() == [number]
    assert len(runs.known) == 1
    assert len(json.loads(runs.known[0].position)["seen"]) <= 5


def test_a_key_that_is_spelt_anew_is_not_read_again(pg):
    pg.run("CREATE TABLE t (id INT, k numeric(4, 1) PRIMARY KEY); INSERT INTO t VALUES (2, 2)")
    runs = Runs(pg)
    assert runs.next() == [2]
    pg.run("ALTER TABLE t ALTER k TYPE numeric(6, 2)")
    assert runs.next() == []
    pg.run("INSERT INTO t VALUES (1, 1)")
    assert runs.next() == [1]


def test_a_lost_list_of_keys_is_named_and_can_be_done_without(lite):
    lite.run("CREATE TABLE t (id INT, k TEXT PRIMARY KEY)")
    lite.insert("t", [(n, f"k{n}") for n in range(60)])
    runs = Runs(lite)
    assert len(runs.next()) == 60
    shutil.rmtree(lite.folder / "checkpoints")
    with pytest.raises(TailraceError, match="new_rows = 'higher_keys'"):
        runs.next()
    lite.insert("t", [(-1, "a"), (99, "z")])
    assert runs.next(new_rows="higher_keys") == [99]


def test_a_row_that_commits_late_is_read_also_after_the_released_version(pg, workspace):
    pg.run("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES")
    workspace.write(
        "job.sql",
        f"""CREATE TABLE t WITH ({pg.table_options("t")});
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO out SELECT id FROM t""",
    )
    released.run(workspace)
    slow = pg.connect()
    slow.execute("BEGIN; INSERT INTO t DEFAULT VALUES")
    pg.run("INSERT INTO t DEFAULT VALUES")
    workspace.run()
    slow.execute("COMMIT")
    workspace.run()
    assert "No new input" in workspace.run().stderr
    assert sorted(row["id"] for row in workspace.output()) == [1, 2, 3]
