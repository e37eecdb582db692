"""A workload's timings, as a table and a chart."""

import statistics
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Column, Table

from measure import Timing, hardware

_CHART_WIDTH = 60

Results = Mapping[str, Mapping[str, Timing]]
"""By query, and then by engine."""


def report(title: str, results: Results, warm_up_events: int) -> None:
    engines = list(next(iter(results.values())))
    headings = [f"{engine} {unit}" for unit in ("s", "MiB") for engine in engines]
    columns = (Column(heading, justify="right") for heading in [*headings, "Speed-up"])
    table = Table("Query", *columns, box=box.MARKDOWN)
    ratios = {query: ratio for query, timings in results.items() if (ratio := _speed_up(timings))}
    for query, timings in results.items():
        seconds = [f"{timing.net_s:.2f}" for timing in timings.values()]
        peaks = [f"{timing.full.peak_rss_mib:,.0f}" for timing in timings.values()]
        table.add_row(query, *seconds, *peaks, f"{ratios[query]:.1f}" if query in ratios else "")
    print(f"{title}; {hardware()}")
    Console(width=120).print(table)
    print(_chart(results))
    for peer in engines[1:]:
        pairs = [(timings["Tailrace"], timings[peer]) for timings in results.values()]
        if all(min(ours.net_s, theirs.net_s) > 0 for ours, theirs in pairs):
            time = statistics.geometric_mean(a.net_s / b.net_s for a, b in pairs)
            memory = statistics.geometric_mean(
                a.full.peak_rss_mib / b.full.peak_rss_mib for a, b in pairs
            )
            print(
                f"In the geometric mean, Tailrace takes {time:.2f} times {peer}'s time "
                f"(a speed-up of {1 / time:.1f}), and {memory:.2f} times its memory."
            )
    for engine in engines:
        start_ups = [timings[engine].start_up.wall_s for timings in results.values()]
        print(
            f"{engine}'s times leave out {min(start_ups):.1f} to {max(start_ups):.1f} s, "
            f"its whole runs on {warm_up_events:,} events."
        )


def _speed_up(timings: Mapping[str, Timing]) -> float | None:
    """None without Flink, or when so few events were used that start-up noise hides them."""
    if "Flink" not in timings or min(timings["Flink"].net_s, timings["Tailrace"].net_s) <= 0:
        return None
    return timings["Flink"].net_s / timings["Tailrace"].net_s


def _chart(results: Results) -> str:
    longest_s = max(0.01, *(t.net_s for timings in results.values() for t in timings.values()))
    width = max(map(len, results))
    return "\n".join(
        f"{'' if place else query:{width}} {engine:8} "
        f"{'█' * round(timing.net_s / longest_s * _CHART_WIDTH)} {timing.net_s:.1f} s"
        for query, timings in results.items()
        for place, (engine, timing) in enumerate(timings.items())
    )
