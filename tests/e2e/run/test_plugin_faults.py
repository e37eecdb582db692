"""A source plugin that misbehaves as real systems do."""

import pytest

from support.connectors.plugins import install_plugin
from support.events import copied, sink

PLUGIN = '''
"""A log of numbers, a file for each partition, that is read from its end at first."""

import sys
from pathlib import Path

import pyarrow as pa

from tailrace.connectors import (
    Chunk, Connector, NoRows, Options, Reader, RetryableError, Source, Split,
)


class LogReader(Reader):
    def __init__(self, split):
        self.path, self.offset = Path(split.id), int(split.position)

    def poll(self, max_records):
        if self.offset and Path("break").exists():
            Path("break").unlink()
            raise RetryableError("The connection dropped.")
        if Path("exit").exists():
            sys.exit(0)
        values = self.path.read_text().split()[self.offset :][:max_records]
        self.offset += len(values)
        if not values:
            return NoRows.CAUGHT_UP
        return Chunk(pa.record_batch({"v": [int(v) for v in values]}), describe=None)

    def position(self):
        return b"%d" % self.offset


class LogSource(Source):
    options_model = Options
    bounded = False

    def splits(self, known):
        if known is not None:
            return []
        paths = sorted(Path().glob("*.log"))
        return [Split(path.name, b"%d" % len(path.read_text().split())) for path in paths]

    def open(self, split, columns, metadata):
        return LogReader(split)


log = Connector(source=LogSource)
'''


@pytest.fixture
def start(workspace, monkeypatch):
    install_plugin(workspace, monkeypatch, PLUGIN, "log")
    table = "CREATE TABLE log (v BIGINT) WITH (connector = 'log');"
    workspace.write("job.sql", f"{table} {sink()} INSERT INTO out SELECT v FROM log")
    for partition in "01":
        workspace.write(f"{partition}.log", "-1\n")
    return workspace.start


def test_latest_is_resolved_once_even_with_no_checkpoint_but_the_first(workspace, start):
    process = start("--checkpoint-interval", "1h")
    process.wait_until(lambda: workspace.recorded("status") == "Running")
    process.kill()
    workspace.write("1.log", "-1\n7\n")
    process = start()
    process.wait_until(lambda: copied(workspace))
    process.stop()
    assert copied(workspace) == [7]


def test_a_reader_that_breaks_is_recovered_and_never_looks_finished(workspace, start):
    process = start()
    workspace.await_checkpoints(process)
    workspace.write("0.log", "-1\n1\n")
    process.wait_until(lambda: copied(workspace) == [1])
    workspace.write("break", "")
    process.wait_until(lambda: "The connection dropped. Recovering" in process.stderr)
    workspace.write("0.log", "-1\n1\n2\n")
    process.wait_until(lambda: copied(workspace) == [1, 2])
    workspace.write("exit", "")
    assert process.popen.wait(60) == 1
    assert workspace.recorded("status") == "Failed"
