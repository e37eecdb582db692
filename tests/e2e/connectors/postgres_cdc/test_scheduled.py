from support.connectors.brokers import with_clause
from support.processes.scheduled import rows_read_by_a_run, submit_copy


def test_each_run_reads_all_that_was_committed_before_it(cluster, db):
    db("CREATE TABLE t (v bigint PRIMARY KEY); INSERT INTO t VALUES (-1), (0)")
    into = f"CREATE TABLE out {with_clause('blackhole', {})};"
    submit_copy(
        cluster,
        with_clause("postgres_cdc", {"url": db.url, "table": "t"}),
        "v BIGINT PRIMARY KEY",
        into,
    )
    assert rows_read_by_a_run(cluster) == 2
    # The server is silent while it decodes the changes to another table.
    db("CREATE TABLE other AS SELECT generate_series(1, 200000)")
    db("INSERT INTO t SELECT generate_series(1, 5000)")
    assert [rows_read_by_a_run(cluster) for _ in range(2)] == [5000, 0]
    cluster.client.delete("job")
