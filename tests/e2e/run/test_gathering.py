"""Rows of a live stream gather, and that changes neither the answer nor when it comes."""

import json

import pytest

from support.connectors.plugins import install_plugin
from support.events import sink
from support.soak import in_soak

PLUGIN = '''
import json, time
import pyarrow as pa
from tailrace.connectors import *

def note(kind, value):
    with open(f"{kind}.log", "a") as log:
        log.write(json.dumps(value) + "\\n")

def chunk_of(numbers, **more):
    times = pa.array(numbers, pa.int64()).cast(pa.timestamp("ms")).cast(pa.timestamp("us"))
    texts = pa.array(map(str, numbers), pa.string())
    return Chunk(pa.record_batch([times], ["ts"]), lambda rows: (texts.take(rows),) * 2, **more)

class Settings(Options):
    splits: int = 1

class Listed(Source[Settings]):
    """Split n holds the times, in milliseconds, on the lines of the file n."""
    options_model, bounded, polls_block = Settings, False, False

    def splits(self, known):
        return [] if known else [Split(str(n), b"0") for n in range(self.options.splits)]

    def open(self, split, columns, metadata):
        return ListedReader(self, split)

    def decode(self, parts):
        note("decoded", parts)
        return chunk_of([number for part in parts for number in part])

class ListedReader(FetchingReader):
    def __init__(self, source, split):
        self.source, self.name, self.next = source, split.id, int(split.position)

    def fetch(self, max_records):
        lines = open(self.name).readlines()[self.next :][:max_records]
        self.next += len(lines)
        part = list(map(int, lines))
        return Undecoded(part, len(part), 0, self.source.decode) if part else NoRows.CAUGHT_UP

    def position(self):
        return b"%d" % self.next

class Clock(Listed):
    """A row for each millisecond and each poll. It never says that it has caught up."""
    def open(self, split, columns, metadata):
        return ClockReader()

class ClockReader(Reader):
    def __init__(self):
        self.last = time.monotonic()

    def poll(self, max_records):
        self.last, before = time.monotonic(), self.last
        count = min(int((self.last - before) * 1000) + 1, max_records)
        note("polled", count)
        return chunk_of([0] * count)

    def position(self):
        return b""

class Pages(Listed):
    """A backlog of 3,000 pages, of up to 100 rows each."""
    def open(self, split, columns, metadata):
        return PagesReader()

class PagesReader(ClockReader):
    pages = 0

    def poll(self, max_records):
        self.pages += 1
        if self.pages == 3000:
            note("ended", True)
        count = hash((self.pages, 0)) % 100 + 1
        return chunk_of([0] * count) if self.pages < 3000 else NoRows.CAUGHT_UP

listed, clock, pages = Connector(Listed), Connector(Clock), Connector(Pages)
'''

COUNT = """
    INSERT INTO out SELECT second(window_start) AS second, count(*) AS n
    FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY window_start, window_end;
"""


@pytest.fixture
def start(workspace, monkeypatch):
    install_plugin(workspace, monkeypatch, PLUGIN, "listed", "clock", "pages")

    def started(connector, *flags, splits=1):
        table = f"""
            CREATE TABLE events (ts TIMESTAMP, WATERMARK FOR ts AS ts)
            WITH (connector = '{connector}', splits = '{splits}');
        """
        workspace.write("job.sql", table + sink() + COUNT)
        return workspace.start(*flags)

    return started


def logged(workspace, kind):
    path = workspace / f"{kind}.log"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_times(workspace, *splits):
    for name, seconds in enumerate(splits):
        workspace.write(str(name), "".join(f"{second * 1000}\n" for second in seconds))


def test_splits_are_decoded_together_and_each_row_is_judged_by_its_own(workspace, start):
    write_times(workspace, [1, 45, 2], [3, 4, 15, 5, 41], [6, 42])
    process = start("listed", "--parallelism", 1, splits=3)
    process.wait_until(lambda: len(workspace.output()) == 2)
    process.stop()
    assert [len(parts) for parts in logged(workspace, "decoded")] == [3]
    assert workspace.output() == [{"second": 0, "n": 4}, {"second": 10, "n": 1}]
    assert sorted(reject["row"] for reject in workspace.rejects()) == ["2000", "5000"]


@pytest.mark.parametrize(
    "flags", [in_soak(("--parallelism", 2)), ("--parallelism", 2, "--workers", 2)]
)
def test_the_next_checkpoint_has_the_windows_that_gathered_rows_close(workspace, start, flags):
    write_times(workspace, [1], [2])
    process = start("listed", *flags, "--checkpoint-interval", "2s", splits=2)
    workspace.await_checkpoints(process, 2)
    write_times(workspace, [1, 11], [2, 12])
    workspace.await_checkpoints(process, 1)
    process.kill()
    write_times(workspace, [1], [2])  # So that only what the checkpoint holds can be committed.
    process = start("listed", *flags, "--checkpoint-interval", "1h", splits=2)
    process.wait_until(workspace.output)
    assert workspace.output() == [{"second": 0, "n": 2}]


def test_a_stop_commits_the_windows_that_gathered_rows_close(workspace, start):
    write_times(workspace, [1])
    process = start("listed", "--checkpoint-interval", "2s")
    workspace.await_checkpoints(process, 2)
    write_times(workspace, [1, 11])
    process.stop()
    assert workspace.output() == [{"second": 0, "n": 1}]


def test_rows_gather_although_a_reader_always_finds_a_few(workspace, start):
    process = start("clock", "--checkpoint-interval", "1h")
    process.wait_until(lambda: sum(logged(workspace, "polled")) > 5000)
    assert max(logged(workspace, "polled")) > 500 and len(logged(workspace, "polled")) < 500


def test_a_backlog_in_small_pages_is_not_taken_for_a_trickle(workspace, start):
    process = start("pages", "--checkpoint-interval", "1h")
    process.wait_until(lambda: logged(workspace, "ended"))
    total = sum(hash((page, 0)) % 100 + 1 for page in range(1, 3000))
    assert f"read {total:,} rows" in process.stop().stderr
