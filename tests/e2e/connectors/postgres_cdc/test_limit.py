"""A look at a few rows of a PostgreSQL table."""

import pytest

import tailrace

pytestmark = pytest.mark.xdist_group("postgres_cdc")


def test_limit_ends_a_bare_select_and_leaves_nothing_in_the_server(workspace, db):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(90000, 1, -1)")
    table = f"CREATE TABLE t WITH (connector = 'postgres_cdc', url = '{db.url}', table = 't');"
    workspace.write("job.sql", f"{table} SELECT id FROM t LIMIT 2")
    assert len(workspace.tailrace("run", "job.sql").rows) == 2
    assert not db.publications()
    found = tailrace.query(f"{table} SELECT id FROM t WHERE id < 3 LIMIT 2")
    assert found.sort_by("id").to_pydict() == {"id": [1, 2]}
    assert not db.publications() and not db(
        "SELECT 1 FROM pg_replication_slots WHERE NOT temporary"
    )
