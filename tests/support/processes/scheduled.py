"""A pipeline with a manual schedule, which copies the column v of a table."""

from support.events import sink


def submit_copy(cluster, table, columns="v BIGINT", into=None, **options):
    """`table` is a WITH clause."""
    query = f"CREATE TABLE t ({columns}) {table}; {into or sink()} INSERT INTO out SELECT v FROM t"
    cluster.serve("--scheduler", "embedded")
    # No checkpoint but a run's last, so that the sink has only what runs waited for.
    cluster.submit(query, schedule="manual", checkpoint_interval="1h", **options)


def rows_read_by_a_run(cluster):
    run = cluster.client.trigger("job", wait=True)
    assert (run["result"], run["restarts"]) == ("Succeeded", 0)
    return run["rows_read"]
