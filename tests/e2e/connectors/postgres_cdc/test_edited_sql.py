"""Edited SQL over a table that is mirrored from the database."""

import json

import pytest

from support.harnesses.editing import into, replay_folder

pytestmark = [pytest.mark.xdist_group("postgres_cdc"), pytest.mark.soak]


def test_sinks_are_corrected_and_filled_from_the_mirrored_rows(workspace, db):
    def run_until(sinks, **expected):
        source = f"CREATE TABLE t WITH (connector = 'postgres_cdc', url = '{db.url}', table = 't');"
        workspace.write("job.sql", source + sinks)
        process = workspace.start()
        process.wait_until(lambda: all(held(name) == rows for name, rows in expected.items()))
        process.stop()

    def held(name):
        return sorted(json.loads(row)["n"] for row in replay_folder(workspace / name).elements())

    db("CREATE TABLE t (id int PRIMARY KEY, a int, b int)")
    db("INSERT INTO t VALUES (1, 10, 100), (2, 20, 200), (3, 30, 300)")
    run_until(into("out", "SELECT a + b AS n FROM t"), out=[110, 220, 330])
    db("DELETE FROM t WHERE id = 1")
    edited = into("out", "SELECT b AS n FROM t") + into("total", "SELECT sum(b) AS n FROM t")
    run_until(edited, out=[200, 300], total=[500])
