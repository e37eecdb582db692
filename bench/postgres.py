"""Measures the PostgreSQL sink beside a plain COPY of the same rows, on a server of its own."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import START_UP_EVENTS, Measurement, Timing, measure
from tailrace_cli import command_for
from trials import run_trials, scratch_folder
from workload import quote

ROWS = 10_000_000
REPEATS = 3
COLUMNS = "id BIGINT, ts TIMESTAMP, zone TEXT, fare DECIMAL(10, 2), km DOUBLE PRECISION, note TEXT"
TRIPS = """
    SELECT range AS id, TIMESTAMP '2024-01-01' + to_milliseconds(range * 7) AS ts,
        'zone ' || hash(range) % 250 AS zone,
        (hash(range, 1) % 20000 / 100)::DECIMAL(10, 2) AS fare,
        hash(range, 2) % 50000 / 1000 AS km, md5(range::VARCHAR) AS note
    FROM range({count})
"""


@contextlib.contextmanager
def server() -> Iterator[str]:
    """With PostgreSQL's default settings. Gives its URL."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if found[0] is None:
        sys.exit("PostgreSQL is missing: apt-get install postgresql")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with scratch_folder() as folder:

        def run(program: str, *arguments: object) -> None:
            command = [Path(found[0]).with_name(program), "--pgdata", folder / "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--auth=trust", "--username=bench", "--encoding=UTF8")
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        run("pg_ctl", "start", "--log", folder / "log", "-o", settings)
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def psql(url: str, *statements: str) -> list[str]:
    commands = [f"--command={each}" for each in statements]
    return ["psql", "--no-psqlrc", "--quiet", "-At", "--set=ON_ERROR_STOP=1", *commands, url]


def prepare(folder: Path, count: int) -> None:
    """In another process, so that this one stays small."""
    for kind, options in (("parquet", ""), ("tsv", "(HEADER false, DELIMITER '\t')")):
        target = quote(folder / f"{count}.{kind}")
        statement = f"COPY ({TRIPS.format(count=count)}) TO {target} {options}"
        script = "import duckdb, sys; duckdb.execute(sys.argv[1])"
        measure([sys.executable, "-c", script, statement])


def compare(name: str, count: int, key: str) -> str:
    def copy(rows: int) -> Measurement:
        return measure(psql(url, rf"\copy trips FROM {quote(folder / f'{rows}.tsv')}"))

    def sink(rows: int) -> Measurement:
        script = f"""
            CREATE TABLE trips ({COLUMNS}{key}) WITH (connector = 'sql', url = '{url}',
                table = 'trips');
            INSERT INTO trips SELECT * FROM {quote(folder / f"{rows}.parquet")}"""
        with scratch_folder() as scratch:
            return measure(command_for(script, scratch))

    def checked(load: Callable[[int], Measurement], rows: int) -> Measurement:
        empty = ("DROP TABLE IF EXISTS trips", f"CREATE TABLE trips ({COLUMNS}{key})", "CHECKPOINT")
        measure(psql(url, *empty))
        measurement = load(rows)
        totals = subprocess.check_output(
            psql(url, "SELECT count(*), sum(id) FROM trips"), text=True
        )
        if totals.strip() != f"{rows}|{rows * (rows - 1) // 2}":
            sys.exit(f"{load.__name__} left the wrong count and sum for {rows} rows: {totals}")
        return measurement

    with server() as url, scratch_folder() as folder:
        for rows in (count, START_UP_EVENTS):
            prepare(folder, rows)
        rounds = [
            [Timing(checked(load, count), checked(load, START_UP_EVENTS)) for load in (sink, copy)]
            for _ in range(REPEATS)
        ]
    ours, plain = (Timing.best_of(list(timings)) for timings in zip(*rounds, strict=True))
    return (
        f"{name}, {count:,} rows: {count / ours.net_s:,.0f} a second, "
        f"{plain.net_s / ours.net_s:.0%} of COPY's {count / plain.net_s:,.0f}; "
        f"{ours.full.cpu_s - ours.start_up.cpu_s:.1f} CPU seconds outside the server, "
        f"{ours.full.peak_rss_mib:.0f} MiB"
    )


def append() -> Iterator[str]:
    yield compare("append", ROWS, "")


def upsert() -> Iterator[str]:
    yield compare("upsert of new keys", ROWS // 5, ", PRIMARY KEY (id)")


if __name__ == "__main__":
    run_trials(append, upsert)
