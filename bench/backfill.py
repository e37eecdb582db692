"""Measures a backfill beside a fresh run of the same SQL, and how long its switch pauses output."""

import argparse
import statistics
import time

import duckdb

from cluster import Cluster, cluster_of, pause_of, until
from measure import hardware

# `trickle` goes on while the totals are backfilled, and is what we watch.
SCRIPT = """
CREATE TABLE orders (customer TEXT, cents BIGINT)
WITH (connector = 'filesystem', path = 'in', format = 'json', watch = 'true');
CREATE TABLE trickle WITH (connector = 'impulse', event_rate = '200');
CREATE TABLE totals WITH (connector = 'blackhole');
CREATE TABLE watched WITH (connector = 'stdout');
INSERT INTO totals SELECT customer, count(*) AS n, {} AS cents FROM orders GROUP BY customer;
INSERT INTO watched SELECT counter FROM trickle;
"""
AGGREGATES = ("sum(cents)::BIGINT", "max(cents)")
BYTES_PER_KEY = 70
FILES = 8


def write_orders(cluster: Cluster, row_count: int, key_count: int) -> None:
    (cluster.folder / "in").mkdir()
    for number in range(FILES):
        rows = f"""SELECT md5((hash(i) % {key_count})::TEXT) AS customer, i % 1000 AS cents
            FROM range({number}, {row_count}, {FILES}) AS numbers(i)"""
        duckdb.sql(rows).query("rows", f"COPY rows TO '{cluster.folder}/in/{number}.json'")


def fresh_run(cluster: Cluster, aggregate: str, row_count: int) -> float:
    """Seconds from a submission until a checkpoint covers every order."""
    client, started = cluster.client, time.monotonic()
    script = SCRIPT.format(aggregate)
    client.submit("job", script, parallelism=2, base_folder=str(cluster.folder))
    orders = lambda: [t for t in client.status("job")["tables"] if t["name"] == "orders"]  # noqa: E731
    until(lambda: sum(table["rows_read"] for table in orders()) == row_count)
    client.savepoint("job")
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--state-mb", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    print(hardware())
    with cluster_of("fleet") as cluster:
        client, fresh, backfills, pauses = cluster.client, [], [], []
        write_orders(cluster, flags.rows, flags.state_mb * 10**6 // BYTES_PER_KEY)
        for _ in range(2):
            cluster.add_worker(slots=2)

        def backfill() -> None:
            started, script = time.monotonic(), SCRIPT.format(AGGREGATES[1])
            client.update("job", script, backfill=True, base_folder=str(cluster.folder))
            backfills.append(time.monotonic() - started)

        for _ in range(flags.repeats):
            fresh.append(fresh_run(cluster, AGGREGATES[1], flags.rows))
            client.delete("job")
            fresh_run(cluster, AGGREGATES[0], flags.rows)
            pauses.append(pause_of(cluster, backfill))
            state_bytes = client.savepoint("job")["state_bytes"]
            client.delete("job")
    fresh_seconds, seconds = statistics.median(fresh), statistics.median(backfills)
    print(
        f"{flags.rows:,} rows and {state_bytes / 1e6:.0f} MB of state, median of {flags.repeats}:"
    )
    print(f"  A fresh run: {fresh_seconds:.1f} s")
    print(f"  A backfill: {seconds:.1f} s, {seconds / fresh_seconds:.2f} times as long")
    print(f"  Output paused for {statistics.median(pauses):.2f} s, and at most {max(pauses):.2f} s")


if __name__ == "__main__":
    main()
