"""Measures a backfill beside a fresh run of the same SQL, and how long its switch pauses output."""

import argparse
import statistics
import time
from datetime import datetime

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
    read = {"name": "orders", "rows_read": row_count}.items()
    until(lambda: any(read <= table.items() for table in client.status("job")["tables"]))
    client.savepoint("job")
    return time.monotonic() - started


def seconds_to_correct(cluster: Cluster) -> float:
    """From the old version's last checkpoint to the new one's first, which has the correction."""
    last = cluster.client.versions("job")[0]["last_checkpoint"]
    kept = [each for each in cluster.client.checkpoints("job") if each["number"] >= last]
    halted, _switch, corrected = (datetime.fromisoformat(c["completed_at"]) for c in kept[:3])
    return (corrected - halted).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--keys", type=int, default=570_000)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    print(hardware())
    with cluster_of("fleet") as cluster:
        client, fresh, backfills, pauses, corrections = cluster.client, [], [], [], []
        write_orders(cluster, flags.rows, flags.keys)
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
            corrections.append(seconds_to_correct(cluster))
            state_bytes = client.savepoint("job")["state_bytes"]
            client.delete("job")
    fresh_seconds, seconds = statistics.median(fresh), statistics.median(backfills)
    print(
        f"{flags.rows:,} rows and {state_bytes / 1e6:.0f} MB of state, median of {flags.repeats}:"
    )
    print(f"  A fresh run: {fresh_seconds:.1f} s")
    print(f"  A backfill: {seconds:.1f} s, {seconds / fresh_seconds:.2f} times as long")
    for name, times in (("Output paused for", pauses), ("The correction took", corrections)):
        print(f"  {name} {statistics.median(times):.2f} s, and at most {max(times):.2f} s")


if __name__ == "__main__":
    main()
