"""Times Nexmark bids in Kafka: bare consumer loops, and a windowed count on Tailrace and Flink.

The broker is the one that the tests use, on the same machine.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import flink
from kafka_client import BROKER
from measure import START_UP_EVENTS, Measurement, Timing, hardware, measure
from run import FLINK_CHECKED_EVENTS, check, positive
from tailrace_cli import command_for, script_for
from trials import scratch_folder
from workload import HERE, NEXMARK, WATERMARK, Query, load_queries, timed_sink

sys.path.append(str(HERE.parent / "tests"))
from support.servers.kafka import Broker

CLIENT = [sys.executable, str(HERE / "kafka_client.py")]
LOOPS = {"The consume() loop": "consume", "The poll() loop": "poll"}


class Bids(NamedTuple):
    address: str
    topic: str
    size: int

    @property
    def table(self) -> str:
        """Both engines read the same statement."""
        return (
            f"CREATE TABLE bid ({NEXMARK.tables['bid']}, {WATERMARK}) WITH ("
            f"'connector' = 'kafka', 'properties.bootstrap.servers' = '{self.address}', "
            f"'topic' = '{self.topic}', 'format' = 'json', 'properties.group.id' = 'bench', "
            "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset');\n"
        )


Reader = Callable[[Bids, Query, str, Path], Measurement]
"""Takes a topic, a query, its sink's options and a scratch folder."""


def run_bare(call: str, bids: Bids, query: Query, sink: str, scratch: Path) -> Measurement:
    return measure([*CLIENT, call, bids.address, bids.topic, str(bids.size)])


def run_tailrace(bids: Bids, query: Query, sink: str, scratch: Path) -> Measurement:
    return measure(command_for(script_for(query, bids.table, sink), scratch))


def run_flink(bids: Bids, query: Query, sink: str, scratch: Path) -> Measurement:
    return flink.run_over(bids.table, query, sink, scratch, ["kafka"])


def load(broker: Broker, event_count: int, partitions: int) -> Bids:
    topic, folder = broker.topic(partitions), NEXMARK.events(event_count) / "bid"
    print(f"Sending the bids of {event_count:,} events", file=sys.stderr)
    subprocess.run([*CLIENT, "load", broker.address, topic.name, folder], check=True)
    return Bids(broker.address, topic.name, sum(topic.ends()))


def as_engine(
    reader: Reader, bids: Bids, query: Query, _events: Path, sink: str, scratch: Path
) -> Measurement:
    return reader(bids, query, sink, scratch)


def time_once(reader: Reader, bids: Bids, query: Query) -> Measurement:
    with scratch_folder() as scratch:
        return reader(bids, query, timed_sink(query, scratch), scratch)


def report(timings: dict[str, Timing], bid_count: int) -> None:
    if min(timing.net_s for timing in timings.values()) <= 0:
        print("There are too few events to tell their cost from that of starting up.")
        return
    for name, timing in timings.items():
        shares = [f"{timings[n].net_s / timing.net_s:.0%} of {c}()" for n, c in LOOPS.items()]
        print(
            f"{name}: {bid_count / timing.net_s:,.0f} bids a second, "
            f"{' and '.join(shares)}; {timing.net_s:.2f} s and "
            f"{timing.full.cpu_s - timing.start_up.cpu_s:.2f} CPU s, net of "
            f"{timing.start_up.wall_s:.1f} s of start-up; {timing.full.peak_rss_mib:,.0f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=positive, default=5_000_000, help="92%% are bids")
    parser.add_argument("--partitions", type=positive, default=4)
    parser.add_argument("--repeats", type=positive, default=3, help="the best one counts")
    parser.add_argument("--no-flink", action="store_true")
    flags = parser.parse_args()
    query, few = load_queries()["q5_count"], min(flags.events, FLINK_CHECKED_EVENTS)
    readers: dict[str, Reader] = {name: partial(run_bare, c) for name, c in LOOPS.items()}
    readers["Tailrace"] = run_tailrace

    with scratch_folder() as folder, Broker(folder, **BROKER) as broker:
        counts = {flags.events, START_UP_EVENTS, flags.events if flags.no_flink else few}
        topics = {count: load(broker, count, flags.partitions) for count in counts}
        full, small = topics[flags.events], topics[START_UP_EVENTS]
        check("Tailrace", partial(as_engine, run_tailrace, full), query, flags.events)
        if not flags.no_flink:
            check("Flink", partial(as_engine, run_flink, topics[few]), query, few)
            readers["Flink"] = run_flink
        runs: dict[str, list[Timing]] = {name: [] for name in readers}
        for repeat in range(1, flags.repeats + 1):
            for name, reader in readers.items():
                print(f"{name}, run {repeat} of {flags.repeats}", file=sys.stderr)
                runs[name].append(Timing(*(time_once(reader, b, query) for b in (full, small))))

    print(f"{full.size:,} bids in {flags.partitions} partitions, {query.name}; {hardware()}")
    report({name: Timing.best_of(each) for name, each in runs.items()}, full.size - small.size)
    print("The answers agree.")


if __name__ == "__main__":
    main()
