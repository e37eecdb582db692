"""Measures how many stage tasks a second a server hands to consumers that do nothing."""

import argparse
import os
import subprocess
import sys
import time

from cluster import cluster_of
from measure import hardware

STAGES = ("first", "second", "third")
SCRIPT = """
CREATE TABLE counter WITH (connector = 'impulse', message_count = '${events}');
CREATE VIEW events AS SELECT 'order.placed' AS type, counter FROM counter;
CREATE WORKFLOW chain ON events STAGES (first, second AFTER first, third AFTER second);
CREATE TABLE done WITH (connector = 'filesystem', path = 'out', format = 'json');
INSERT INTO done SELECT instance_id, event, outputs FROM chain;
"""
CONSUMER = """
import sys, tailrace
client = tailrace.Client()
client.stage("chain", sys.argv[1])(lambda task: {"counter": task.event["counter"]})
client.run_stages()
"""


def measure(event_count: int, database: str | None) -> float:
    """From the submission until the pipeline has finished, with every setting at its default."""
    flags = ("--database", database, "--controller-id=bench") if database else ()
    with cluster_of("process", *flags) as cluster:
        command, environment = [sys.executable, "-c", CONSUMER], os.environ | cluster.environment
        started = time.monotonic()
        variables, folder = {"events": str(event_count)}, str(cluster.folder)
        cluster.client.submit("job", SCRIPT, variables=variables, base_folder=folder)
        consumers = [subprocess.Popen([*command, stage], env=environment) for stage in STAGES]
        try:
            cluster.client.wait("job", "Finished", timeout=3600)
            seconds = time.monotonic() - started
        finally:
            for consumer in consumers:
                consumer.terminate()
                consumer.wait()
        cluster.client.delete("job")
        rows = sum(len(file.read_bytes().splitlines()) for file in cluster.folder.glob("out/*"))
        if rows != event_count:
            sys.exit(f"{event_count:,} events gave {rows:,} rows.")
    return event_count * len(STAGES) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--database", help="A PostgreSQL URL to use instead of SQLite.")
    arguments = parser.parse_args()
    print(hardware())
    rates = sorted(measure(arguments.events, arguments.database) for _ in range(arguments.repeats))
    print("Stage tasks a second:", ", ".join(f"{rate:,.0f}" for rate in rates))


if __name__ == "__main__":
    main()
