"""Measures what a pipeline costs while it keeps up with a live stream, or waits for one.

A cost is that of all the pipeline's processes, once they have warmed up. The servers are those
that the tests use, and they and the sender share the machine's cores.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

import flink
from cluster import cluster_of, until
from limits import arrivals, waits_ms
from live_feed import COLUMNS, PARTITIONS, events_sql
from measure import cpu_seconds, family_of, measure
from tailrace_cli import command_for
from trials import PRINTED, run_trials, running, scratch_folder
from workload import HERE

sys.path.append(str(HERE.parent / "tests"))
from support.servers.kafka import Broker
from support.servers.nats import Nats
from support.servers.postgres import running_postgres
from support.workspace import free_port

WARM_UP_SECONDS = float(os.environ.get("LIVE_WARM_UP", 15))
# A whole number of checkpoint intervals.
MEASURED_SECONDS = float(os.environ.get("LIVE_SECONDS", 20))
RATES = [int(rate) for rate in os.environ.get("LIVE_RATES", "100 10000 200000").split()]
FLINK_WARM_UP_SECONDS = 60
FLINK_JVM = ("-Xmx1g", "-XX:+UseParallelGC")
# By default Flink commits a JSON file only after half an hour.
FLINK_ROLLING = "".join(
    f", 'sink.rolling-policy.{name}-interval' = '1s'" for name in ("rollover", "check")
)
BROKER_JVM = ("-Xmx1g", "-XX:+UseSerialGC")
BROKER_SETTINGS = {"log.index.size.max.bytes": 10 << 20}

TIMED = f"{COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND"
WINDOWED = """
SELECT k, window_start, count(*) AS n
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '5' SECOND))
WHERE amount > 9 GROUP BY k, window_start, window_end"""
# A table of changes takes no windows.
UPDATING = "SELECT k, count(*) AS n FROM events WHERE amount > 9 GROUP BY k"
SHAPES = {
    "An interval join": """
        SELECT a.id, b.amount FROM events a JOIN events b ON a.k = b.k AND b.id = a.id + 500
        AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND""",
    "A join without bounds": "SELECT a.id, b.k FROM events a JOIN events b ON a.id = b.id + 1",
    "A top-N": """
        SELECT k, id, place FROM (SELECT *, row_number() OVER
        (PARTITION BY k ORDER BY amount DESC, id DESC) AS place FROM events) WHERE place <= 3""",
    "A session window": """
        SELECT id / 2000 * 500 + k AS visit, session(INTERVAL '1' SECOND) AS window, count(*) AS n
        FROM events GROUP BY visit, window""",
}


@dataclass(frozen=True)
class Feed:
    """Where events are sent, and the options of a table that reads them."""

    kind: str
    address: str
    name: str
    options: str

    @property
    def table(self) -> str:
        columns = COLUMNS if self.kind == "postgres_cdc" else TIMED
        return f"CREATE TABLE events ({columns}) WITH ({self.options});\n"

    @contextlib.contextmanager
    def sending(self, rate: int) -> Iterator[int]:
        """Gives the first event's time."""
        start_us = time.time_ns() // 10**6 * 1000
        places = [self.kind, self.address, self.name, str(rate), str(start_us)]
        with subprocess.Popen([sys.executable, HERE / "live_feed.py", *places]) as sender:
            try:
                yield start_us
            finally:
                sender.kill()


@contextlib.contextmanager
def topics() -> Iterator[Callable[[], Feed]]:
    """Gives a maker of empty topics. Both engines read the same options."""
    with scratch_folder() as folder, Broker(folder, BROKER_JVM, BROKER_SETTINGS) as broker:

        def topic() -> Feed:
            name = broker.topic(PARTITIONS).name
            options = (
                f"'connector' = 'kafka', 'properties.bootstrap.servers' = '{broker.address}', "
                f"'topic' = '{name}', 'format' = 'json', 'properties.group.id' = 'bench', "
                "'scan.startup.mode' = 'earliest-offset'"
            )
            return Feed("kafka", broker.address, name, options)

        yield topic


def into_files(query: str, folder: Path, file_format: str = "json", more: str = "") -> str:
    options = f"'connector' = 'filesystem', 'path' = '{folder}', 'format' = '{file_format}'"
    return f"CREATE TABLE results WITH ({options}{more}) AS {query};\n"


def cost_of(pid: int, wait: Callable[[float], object] = time.sleep) -> str:
    """Over the measured seconds. PSS counts once the pages that processes share."""
    before, started = sum(map(cpu_seconds, family_of(pid))), time.monotonic()
    wait(MEASURED_SECONDS)
    family = family_of(pid)
    cores = (sum(map(cpu_seconds, family)) - before) / (time.monotonic() - started)
    sizes = "".join(Path(f"/proc/{member}/smaps_rollup").read_text() for member in family)
    rss, pss = (sum(map(int, re.findall(rf"(?m)^{n}: +(\d+)", sizes))) for n in ("Rss", "Pss"))
    return (
        f"{cores:.3f} cores, {rss / 1024:,.0f} MiB resident ({pss / 1024:,.0f} PSS), "
        f"{len(family)} process{'es' * (len(family) > 1)}"
    )


def check_windows(folder: Path, rate: int, start_us: int) -> str:
    """Exit unless the committed windows are the batch answer. Says how old the newest one is."""
    duckdb.sql(f"CREATE OR REPLACE TABLE found AS FROM read_json('{folder}/part-*')")
    batch = f"""
        SELECT k, time_bucket(INTERVAL 5 SECOND, ts) AS start, count(*) AS n
        FROM ({events_sql(rate, start_us)}) WHERE amount > 9 GROUP BY ALL
        HAVING start <= (SELECT max(window_start::TIMESTAMP) FROM found) ORDER BY ALL"""
    found = duckdb.sql("SELECT k, window_start::TIMESTAMP, n FROM found ORDER BY ALL").fetchall()
    if found != duckdb.sql(batch).fetchall():
        sys.exit(f"The windows in {folder} differ from DuckDB's.")
    [(ended,)] = duckdb.sql("SELECT epoch(max(window_start::TIMESTAMP)) + 5 FROM found").fetchall()
    # A window, its delay and a checkpoint interval make 16 s.
    return "" if (age := time.time() - ended) < 20 else f"; it fell {age:.0f} s behind"


def run_windowed(feed: Feed, rate: int) -> str:
    with (
        scratch_folder() as out,
        running(feed.table + into_files(WINDOWED, out)) as (process, _),
        feed.sending(rate) as start_us,
    ):
        time.sleep(WARM_UP_SECONDS)
        return cost_of(process.pid) + check_windows(out, rate, start_us)


def run_updating(feed: Feed, rate: int, query: str) -> str:
    """Its answer is not checked, but it must have read what was sent."""
    with scratch_folder() as scratch:
        script = feed.table + into_files(query, scratch / "out", "debezium_json")
        command = command_for(script, scratch)
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
            feed.sending(rate) as start_us,
        ):
            time.sleep(WARM_UP_SECONDS)
            cost = cost_of(process.pid)
            seconds = time.time() - start_us / 1e6
            process.send_signal(signal.SIGINT)
            log = process.communicate()[1]
    if not (totals := re.search(r"Stopped job: read ([\d,]+) rows and wrote [1-9]", log)):
        sys.exit(log)
    behind = seconds - int(totals[1].replace(",", "")) / rate
    return cost if behind < 2 else f"{cost}; it or its sender fell {behind:.0f} s behind"


def run() -> Iterator[str]:
    with topics() as topic:
        for rate in RATES:
            yield f"Kafka under run, {rate:,} rows a second: {run_windowed(topic(), rate)}"


def serve() -> Iterator[str]:
    with topics() as topic:
        for rate in RATES:
            feed = topic()
            with cluster_of("process") as cluster, feed.sending(rate) as start_us:
                out = cluster.folder / "out"
                cluster.client.submit("job", feed.table + into_files(WINDOWED, out), parallelism=2)
                time.sleep(WARM_UP_SECONDS)
                cost = cost_of(cluster.pid) + check_windows(out, rate, start_us)
            yield f"Kafka under serve, {rate:,} rows a second: {cost}"


def on_flink() -> Iterator[str]:
    with topics() as topic:
        for rate in RATES:
            feed = topic()
            with scratch_folder() as scratch:
                out = scratch / "out"
                script = feed.table + into_files(WINDOWED, out, more=FLINK_ROLLING)
                command = flink.command_for(script, scratch, ["kafka"], FLINK_JVM)
                with (
                    subprocess.Popen(command, stderr=subprocess.DEVNULL) as process,
                    feed.sending(rate) as start_us,
                ):
                    try:
                        time.sleep(FLINK_WARM_UP_SECONDS)
                        cost = cost_of(process.pid) + check_windows(out, rate, start_us)
                    finally:
                        process.kill()
            yield f"Kafka on Flink, {rate:,} rows a second: {cost}"


def shapes() -> Iterator[str]:
    with topics() as topic:
        for name, query in SHAPES.items():
            yield f"{name}, 1,000 rows a second: {run_updating(topic(), 1000, query)}"


def prompt() -> Iterator[str]:
    with topics() as topic:
        feed, pieces = topic(), []
        script = f"{feed.table}{PRINTED} SELECT sent_us, k FROM events WHERE amount > 9"
        with running(script) as (process, _), feed.sending(10_000):
            arrivals(process, WARM_UP_SECONDS)
            cost = cost_of(process.pid, lambda seconds: pieces.extend(arrivals(process, seconds)))
    waits = waits_ms(pieces)
    median, p99 = (waits[int(len(waits) * share)] for share in (0.5, 0.99))
    yield f"Printed, 10,000 rows a second: {cost}; median {median:.0f} ms, p99 {p99:.0f} ms"


def http() -> Iterator[str]:
    for rate in RATES:
        port = free_port()
        feed = Feed("http", f"127.0.0.1:{port}", "", f"connector = 'http', port = '{port}'")
        yield f"http, {rate:,} rows a second: {run_windowed(feed, rate)}"


def nats() -> Iterator[str]:
    with scratch_folder() as folder, Nats(folder) as server:
        for rate in RATES:
            stream = server.new_stream()
            options = f"connector = 'nats', servers = '{server.url}', stream = '{stream}'"
            options += ", 'source.offset' = 'earliest'"
            feed = Feed("nats", server.url.removeprefix("nats://"), stream, options)
            yield f"NATS, {rate:,} rows a second: {run_windowed(feed, rate)}"


def watching(folder: Path) -> str:
    return f"connector = 'filesystem', path = '{folder}', format = 'json', watch = 'true'"


def file() -> Iterator[str]:
    for rate in RATES:
        with scratch_folder() as folder:
            feed = Feed("file", str(folder), "log.json", watching(folder))
            yield f"A growing file, {rate:,} rows a second: {run_windowed(feed, rate)}"


def postgres_cdc() -> Iterator[str]:
    import psycopg

    with running_postgres() as server:
        for rate in RATES:
            with psycopg.connect(url := server.new_database()) as connection:
                connection.execute(f"CREATE TABLE events ({COLUMNS}, PRIMARY KEY (id))".encode())
            options = f"connector = 'postgres_cdc', url = '{url}', table = 'events'"
            feed = Feed("postgres_cdc", url, "events", options)
            yield f"postgres_cdc, {rate:,} rows a second: {run_updating(feed, rate, UPDATING)}"


def write_files(folder: Path, numbers: range) -> None:
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"part-{number}.json").write_text(f'{{"id":{number},"k":{number % 500}}}\n')


def quiet_files() -> Iterator[str]:
    for count in (5_000, 50_000):
        with scratch_folder() as folder:
            write_files(folder, range(count))
            table = f"CREATE TABLE events (id BIGINT) WITH ({watching(folder)});"
            with running(f"{table}{PRINTED} SELECT id FROM events") as (process, scratch):
                assert process.stdout is not None
                for _ in range(1 + count):
                    process.stdout.readline()
                time.sleep(WARM_UP_SECONDS)
                cost, started = cost_of(process.pid), time.monotonic()
                write_files(folder, range(count, count + 1))
                if int(process.stdout.readline()) != count:
                    sys.exit("The new file's row was not the next.")
                seen = time.monotonic() - started
                manifest = max(scratch.rglob("*.manifest")).stat().st_size
        yield (
            f"{count:,} quiet files: {cost}; a new one is read in {seen:.1f} s; "
            f"a manifest has {manifest:,} bytes"
        )


def small_files() -> Iterator[str]:
    with scratch_folder() as scratch:
        write_files(scratch / "in", range(50_000))
        query = f"SELECT count(*) AS n FROM '{scratch}/in/*.json' WHERE k >= 0"
        script = into_files(query, scratch / "out", "debezium_json")
        cpu_s = measure(command_for(script, scratch)).cpu_s
        if '"after":{"n":50000}' not in max(scratch.glob("out/*")).read_text():
            sys.exit("The count of the files' rows is wrong.")
    yield f"Reading 50,000 files of one row: {cpu_s:.1f} CPU s"


def fifty() -> Iterator[str]:
    with topics() as topic, cluster_of("process") as cluster:
        feed, names = topic(), [f"job-{number}" for number in range(50)]
        with feed.sending(100) as start_us:
            for name in names:
                cluster.client.submit(
                    name, feed.table + into_files(WINDOWED, cluster.folder / name)
                )
            until(lambda: any(cluster.folder.glob(f"{names[-1]}/part-*")))
            cost = cost_of(cluster.pid)
            lags = [check_windows(cluster.folder / name, 100, start_us) for name in names]
    yield f"50 pipelines on a server, 100 rows a second each: {cost}{max(lags)}"


def wide() -> Iterator[str]:
    """Bounded, since it is the fixed cost of each subtask that is measured."""
    rows = """SELECT TIMESTAMP '2024-01-01' + range * INTERVAL 10 MILLISECOND AS ts,
        hash(range) % 5000 AS k, range % 64 AS part FROM range(2000000)"""
    minutes = """SELECT k % 100 AS bucket, window_time AS ts, count(*) AS n
        FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
        GROUP BY k, window_start, window_end, window_time"""
    hours = f"""WITH minutes AS ({minutes}) SELECT bucket, sum(n) AS n
        FROM TABLE(TUMBLE(TABLE minutes, DESCRIPTOR(ts), INTERVAL '1' HOUR))
        GROUP BY bucket, window_start, window_end"""
    with scratch_folder() as folder:
        duckdb.sql(f"COPY ({rows}) TO '{folder}' (FORMAT parquet, PARTITION_BY part)")
        table = (
            "CREATE TABLE events (ts TIMESTAMP, k BIGINT, WATERMARK FOR ts AS ts - INTERVAL '1' "
            f"DAY) WITH (connector = 'filesystem', path = '{folder}', format = 'parquet');"
        )
        for parallelism in (2, 64):
            with scratch_folder() as scratch:
                script = table + into_files(hours, scratch / "out")
                cpu_s = measure(command_for(script, scratch, "--parallelism", parallelism)).cpu_s
                if duckdb.sql(f"SELECT sum(n) FROM '{scratch}/out/*.json'").fetchall() != [(2e6,)]:
                    sys.exit("The windows do not add up to the rows.")
            yield f"Two windowed aggregates at parallelism {parallelism}: {cpu_s:.1f} CPU s"


if __name__ == "__main__":
    sources = (http, nats, file, postgres_cdc)
    run_trials(
        run, serve, on_flink, shapes, prompt, *sources, quiet_files, small_files, fifty, wide
    )
