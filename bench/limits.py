"""Measures latency, and what large state and a slow sink do."""

import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb

from tailrace_cli import command_for
from trials import (
    PRINTED,
    anonymous_mib,
    last_checkpoint,
    live,
    run_trials,
    running,
    scratch_folder,
    started,
    ticks,
)

# A key's text is 224 bytes. Its length, hash, key, count and one more number make up the rest.
STORED_BYTES_PER_KEY, KEYS_PER_GB = 260, 4_000_000
TEXT = "max(repeat(md5(counter::TEXT), 7))"

Arrivals = list[tuple[float, bytes]]
"""Pieces of output, each with the time at which it was read."""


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
    totals = f"SELECT count(*), sum(n), sum(ascii(text)) FROM ({texts})"
    # The first letter of the greatest text is the greatest first letter.
    letters = f"SELECT max(ascii(md5(i::TEXT))) a FROM range({rows}) t(i) GROUP BY i % {keys}"
    [(letter_sum,)] = duckdb.sql(f"SELECT sum(a) FROM ({letters})").fetchall()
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
        if answer != [keys, rows, letter_sum]:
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


if __name__ == "__main__":
    run_trials(latency, spill, increment, slow_sink)
