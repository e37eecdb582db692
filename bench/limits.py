"""Measures how Tailrace behaves with more input, more cores, more state and a slow sink."""

import argparse
import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tailrace_cli
from measure import START_UP_EVENTS, Measurement, Timing, hardware, measure
from tailrace_cli import command_for
from workload import NEXMARK, WATERMARK, load_queries, timed_sink

EVENTS = 5_000_000
NOWHERE = "CREATE TABLE results WITH (connector = 'blackhole'); INSERT INTO results "
PRINTED = "CREATE TABLE results WITH (connector = 'stdout', format = 'csv'); INSERT INTO results "
ADD = """
import pyarrow as pa, pyarrow.compute as pc, tailrace

@tailrace.udf(returns=pa.int64())
def plus(a: pa.Array, b: pa.Array) -> pa.Array:
    return pc.add_checked(a, b)
"""
# A key's text is 224 bytes. Its length, hash, key, count and one more number make up the rest.
STORED_BYTES_PER_KEY, KEYS_PER_GB = 260, 4_000_000
TEXT = "max(repeat(md5(counter::TEXT), 7))"

Arrivals = list[tuple[float, bytes]]
"""Pieces of output, each with the time at which it was read."""


def live(rate: int) -> str:
    """A table whose rows say when they were due."""
    return (
        "CREATE TABLE live (counter BIGINT, due TIMESTAMP METADATA FROM 'timestamp', "
        f"due_us AS epoch_us(due)) WITH (connector = 'impulse', event_rate = '{rate}');"
    )


def ticks(**options: int) -> str:
    listed = "".join(f", {key} = '{value}'" for key, value in options.items())
    return f"CREATE TABLE ticks WITH (connector = 'impulse'{listed});"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


def timed(run: Callable[[int, Path], Measurement], count: int) -> Timing:
    with scratch_folder() as first, scratch_folder() as second:
        return Timing(run(count, first), run(START_UP_EVENTS, second))


def growth() -> Iterator[str]:
    def run(count: int, scratch: Path) -> Measurement:
        table = (
            f"CREATE TABLE bid ({WATERMARK}) WITH (connector = 'nexmark', kind = 'bid', "
            f"event_count = '{count}');"
        )
        return measure(command_for(table + NOWHERE + load_queries()["q5"].sql, scratch))

    for count in (EVENTS, 10 * EVENTS):
        timing = timed(run, count)
        yield (
            f"q5 on {count:,} generated events: {timing.net_s / count * 1e9:.0f} ns each, "
            f"{timing.full.peak_rss_mib:.0f} MiB"
        )


def cores() -> Iterator[str]:
    query, allowed = load_queries()["q5"], sorted(os.sched_getaffinity(0))

    def net_s(core_count: int, *flags: object) -> float:
        def run(count: int, scratch: Path) -> Measurement:
            sink, given = timed_sink(query, scratch), ["--parallelism", core_count, *flags]
            return tailrace_cli.run(query, NEXMARK.events(count), sink, scratch, given)

        os.sched_setaffinity(0, allowed[:core_count])
        try:
            return timed(run, EVENTS).net_s
        finally:
            os.sched_setaffinity(0, allowed)

    alone_s = net_s(1)
    yield f"q5 on two cores against one: {alone_s / net_s(2):.2f} times in one process"
    yield f"and {alone_s / net_s(2, '--workers', 2):.2f} times in two"


def udf() -> Iterator[str]:
    def net_s(expression: str, with_file: bool) -> float:
        def run(count: int, scratch: Path) -> Measurement:
            (scratch / "add.py").write_text(ADD)
            script = f"{ticks(message_count=count)} {NOWHERE} SELECT {expression} AS n FROM ticks"
            return measure(command_for(script, scratch, *["--udf", scratch / "add.py"] * with_file))

        return timed(run, 100 * EVENTS).net_s

    ratio = net_s("plus(counter, subtask_index)", True) / net_s("counter + subtask_index", False)
    yield f"A batch UDF that adds two columns: {ratio:.2f} times the time of +"


def latency() -> Iterator[str]:
    query = "SELECT due_us FROM (SELECT DISTINCT counter, due_us FROM live)"
    with running(live(50_000) + PRINTED + query) as (process, _):
        arrivals(process, 0)
        arrivals(process, 3)
        delays_ms = waits_ms(arrivals(process, 30))
    median, p99 = (delays_ms[int(len(delays_ms) * share)] for share in (0.5, 0.99))
    yield f"From a row's due time to its printing: median {median:.0f} ms, p99 {p99:.0f} ms"


def spill() -> Iterator[str]:
    keys = 5 * KEYS_PER_GB
    rows = keys + keys // 4
    texts = f"SELECT count(*) AS n, {TEXT} AS text FROM ticks GROUP BY counter % {keys}"
    totals = f"SELECT count(*), sum(n), sum(length(text)) FROM ({texts})"
    for flags in ([], ["--memory", "1GB"]):
        with scratch_folder() as scratch:
            command = command_for(ticks(message_count=rows) + totals, scratch, *flags)
            start = time.perf_counter()
            with started(command) as process:
                peak_mib = 0.0
                while process.poll() is None:
                    peak_mib = max(peak_mib, anonymous_mib(process.pid))
                    time.sleep(0.05)
                answer = list(json.loads(process.communicate()[0]).values())
        if answer != [keys, rows, keys * 224]:
            sys.exit(f"The totals are wrong: {answer}")
        yield (
            f"5 GB of state, {' '.join(flags) or 'in memory'}: "
            f"{time.perf_counter() - start:.0f} s, {peak_mib:.0f} MiB of anonymous memory"
        )


def increment() -> Iterator[str]:
    keys, interval_s, watched_s = KEYS_PER_GB, 4, 80
    rate = keys // 100 // interval_s
    script = (
        f"{ticks(message_count=keys)} {live(rate)} {PRINTED} SELECT due_us, length(text) AS size "
        f"FROM (SELECT max(due_us) AS due_us, {TEXT} AS text "
        "FROM (SELECT counter, due_us FROM live UNION ALL SELECT counter, 0 FROM ticks) "
        f"GROUP BY counter % {keys}) WHERE due_us > 0"
    )
    with running(script, "--checkpoint-interval", f"{interval_s}s") as (
        process,
        scratch,
    ):
        sizes: dict[Path, int] = {}

        def watch(seconds: int) -> Arrivals:
            lines = []
            for _ in range(seconds):
                lines += arrivals(process, 1)
                for path in scratch.rglob("*.arrow"):
                    with contextlib.suppress(FileNotFoundError):
                        sizes[path] = path.stat().st_size
            return lines

        while sum(sizes.values()) < 1e9:
            watch(1)
        watch(4 * interval_s)
        before, first = sum(sizes.values()), last_checkpoint(scratch)
        lines = watch(watched_s)
        count = last_checkpoint(scratch) - first
    share = (sum(sizes.values()) - before) / count / (keys * STORED_BYTES_PER_KEY)
    yield f"A change to 1% of 1 GB of state uploads {share:.1%} of it, the mean of {count}"
    gap_s = max(later - earlier for (earlier, _), (later, _) in itertools.pairwise(lines))
    waits = waits_ms(lines)
    yield (
        f"Output pauses for at most {gap_s * 1e3:.0f} ms. A row waits a median of "
        f"{statistics.median(waits):.0f} ms, and at most {waits[-1]:.0f}"
    )


def slow_sink() -> Iterator[str]:
    script = (
        f"{ticks()} {PRINTED} SELECT counter FROM ticks "
        "QUALIFY row_number() OVER (PARTITION BY counter % 1000 ORDER BY PROCTIME()) > 0"
    )
    with running(script, "--checkpoint-interval", "1s") as (process, scratch):
        assert process.stdout is not None
        for minutes in (1, 2):
            until = time.monotonic() + 60
            while time.monotonic() < until:
                process.stdout.read(5_000)
                time.sleep(0.01)
            yield (
                f"After {minutes} min with a reader of 0.5 MB a second: "
                f"{anonymous_mib(process.pid):.0f} MiB, checkpoint {last_checkpoint(scratch)}"
            )


@contextlib.contextmanager
def running(script: str, *flags: object) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """A pipeline that is killed at the end, and its folder."""
    with scratch_folder() as scratch, started(command_for(script, scratch, *flags)) as process:
        try:
            yield process, scratch
        finally:
            process.kill()


def arrivals(process: subprocess.Popen[bytes], seconds: float) -> Arrivals:
    """Lines are split later, so that the reader takes no core from the pipeline."""
    assert process.stdout is not None
    pieces, until = [], time.time() + seconds
    while piece := os.read(process.stdout.fileno(), 1 << 20):
        pieces.append((time.time(), piece))
        if pieces[-1][0] > until and piece.endswith(b"\n"):
            return pieces
    sys.exit("The pipeline ended early.")


def waits_ms(pieces: Arrivals) -> list[float]:
    """For each line that is no retraction and starts with its due time, sorted."""
    waits, rest = [], b""
    for at, piece in pieces:
        whole, _, rest = (rest + piece).rpartition(b"\n")
        waits += [at * 1e3 - int(due) / 1e3 for due in re.findall(rb"(?m)^(?:\+,)?(\d+)", whole)]
    return sorted(waits)


def last_checkpoint(scratch: Path) -> int:
    """Read from the folder, since a command would take a core from the pipeline."""
    return max(int(path.name[:12]) for path in scratch.rglob("*.manifest"))


def started(command: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def anonymous_mib(pid: int) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def main() -> None:
    trials = {f.__name__: f for f in (growth, cores, udf, latency, spill, increment, slow_sink)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=trials, default=trials)
    names = parser.parse_args().only
    print(hardware())
    for name in names:
        for line in trials[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
