"""What the tests of NATS, MQTT and Redis share."""

import json
import signal
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
import trustme

from support.servers import Server
from support.workspace import wait_until
from tailrace.connectors import NoRows, RetryableError, Runtime, Scope, Table, TailraceError
from tailrace.connectors.api.registry import find_connector, parse_options
from tailrace.connectors.testing.rigs import SCHEMA

PASSWORD = "hunter2-s3cret"


@dataclass
class Certificates:
    authority: Path
    server: Path
    client: Path

    @classmethod
    def made_in(cls, folder):
        made, issuer = cls(*(folder / f"{n}.pem" for n in ("ca", "server", "client"))), trustme.CA()
        issuer.cert_pem.write_to_path(made.authority)
        for path in (made.server, made.client):
            issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        return made

    @property
    def options(self):
        return {"tls.ca": self.authority, "tls.cert": self.client}


class Broker(Server):
    def stop(self):
        """Gracefully, so that it saves what it holds."""
        self._process.terminate()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED)


def with_clause(connector, options):
    pairs = (f"'{name}' = '{value}'" for name, value in {"connector": connector, **options}.items())
    return f"WITH ({', '.join(pairs)})"


def counting_job(connector, options, count):
    """From a counter to the table."""
    return f"""CREATE TABLE ticks
    WITH (connector = 'impulse', message_count = '{count}', event_rate = '2000');
    CREATE TABLE out {with_clause(connector, options)};
    INSERT INTO out SELECT counter AS id FROM ticks"""


def payloads(ids):
    return [json.dumps({"id": number}).encode() for number in ids]


def ids_in(rows):
    return [row["id"] for row in rows]


def poll_rows(reader, count):
    """Poll until that many rows have come."""
    rows = []

    def has_all():
        if not isinstance(chunk := reader.poll(count - len(rows)), NoRows):
            rows.extend(chunk.batch.to_pylist())
        return len(rows) == count

    wait_until(has_all, f"{count} rows", timeout=30, pause=0.002)
    return rows


def poll_until_caught_up(reader):
    rows = []

    def is_done():
        if (chunk := reader.poll(1000)) is not NoRows.CAUGHT_UP:
            rows.extend(chunk.batch.to_pylist())
        return chunk is NoRows.CAUGHT_UP

    wait_until(is_done, "the reader to catch up", timeout=30, pause=0.002)
    return rows


class Bench:
    """Builds sources and sinks as the engine does, and closes what a test has opened."""

    def __init__(self, folder, request):
        self.folder, self._request = folder, request
        self.rejected = []

    def build(self, side, connector, options, schema=SCHEMA, key=(), changes=False, scope=None):
        kind = getattr(find_connector(connector), side)
        written = {name: str(value) for name, value in options.items()}
        table = Table("rows", schema, str(self.folder), key, changes)
        built = kind(parse_options(kind.options_model, written), table)
        scope = scope or Scope("0a", "0b", 1)
        built.runtime = Runtime(
            "job", scope, str(self.folder / side), is_first_start=scope.attempt == 1
        )
        built.reject = lambda rows, details: self.rejected.extend(
            zip(rows.to_pylist(), details.to_pylist(), strict=True)
        )
        return self.closing(built)

    def closing(self, opened):
        self._request.addfinalizer(opened.close)
        return opened

    def reader(self, source, split=None, metadata=()):
        split = split or source.splits(None)[0]
        return self.closing(source.open(split, source.table.schema.names[:1], metadata))

    def check_both_sides_fail(self, connector, options, port, pattern, key=()):
        source, sink = (
            self.build(side, connector, options, key=key) for side in ("source", "sink")
        )
        start = partial(source.open_lookup, key, key) if key else partial(source.splits, None)
        for action in (start, partial(self.write, sink)):
            check_is_named(action, port, pattern)

    def staged(self, sink, *batches):
        """The tickets of a checkpoint of these rows."""
        writer = self.closing(sink.open(sink.runtime.scope, 0))
        for rows in batches:
            is_batch = isinstance(rows, pa.RecordBatch)
            writer.write(rows if is_batch else pa.RecordBatch.from_pylist(rows, sink.table.schema))
        return writer.prepare(1)

    def write(self, sink, *batches):
        for ticket in self.staged(sink, *batches):
            sink.commit(ticket)


@pytest.fixture
def bench(tmp_path, request):
    return Bench(tmp_path, request)


def check_is_named(action, port, pattern):
    """It fails for good, and names the server but not the secret."""
    with pytest.raises(TailraceError, match=pattern) as raised:
        action()
    assert not isinstance(raised.value, RetryableError)
    assert f"127.0.0.1:{port}" in str(raised.value)
    assert PASSWORD not in str(raised.value)
