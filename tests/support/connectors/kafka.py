"""Kafka tables built in the test's own process, as the engine would build them."""

import contextlib

import pyarrow as pa
import pytest

from support.servers.kafka import Broker
from support.workspace import wait_until
from tailrace.connectors import Chunk, NoRows, Runtime, Scope, Split, Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.kafka import KafkaSink, KafkaSource

NUMBERS = pa.schema([("v", pa.int64())])


def build(kind, options, schema=NUMBERS, key=(), changes=False, folder="/nowhere"):
    table = Table("numbers", schema, str(folder), key, changes)
    built = kind(parse_options(kind.options_model, options), table)
    built.runtime = Runtime("job", Scope("0a", "1b", 1), f"{folder}/staged")
    return built


def source(topic, options=(), **table):
    return contextlib.closing(build(KafkaSource, topic.options | dict(options), **table))


@contextlib.contextmanager
def sink(topic, folder, options=(), **table):
    """It keeps what it rejects, with the reasons, in `rejected`."""
    built = build(KafkaSink, topic.options | dict(options), folder=folder, **table)
    built.rejected = []
    built.reject = lambda rows, why: built.rejected.extend(
        zip(rows.to_pylist(), why.to_pylist(), strict=True)
    )
    with contextlib.closing(built):
        yield built


def stage(built, rows, writer=None):
    """The tickets of one checkpoint."""
    writer = writer or built.open(built.runtime.scope, 0)
    is_batch = isinstance(rows, pa.RecordBatch)
    writer.write(rows if is_batch else pa.RecordBatch.from_pylist(rows, built.table.schema))
    return writer.prepare(1)


def write(built, rows):
    with contextlib.closing(built.open(built.runtime.scope, 0)) as writer:
        for ticket in stage(built, rows, writer):
            built.commit(ticket)


def drain(reader, max_records=1000):
    """The chunks up to when the reader first says that there is no more, and what it said."""
    chunks = []

    def has_no_more():
        while isinstance(polled := reader.poll(max_records), Chunk) and polled.record_count:
            chunks.append(polled)
        return isinstance(polled, NoRows) and polled

    return chunks, wait_until(has_no_more, "the reader to catch up")


def rows_of(chunks):
    return [row for chunk in chunks for row in chunk.batch.to_pylist()]


def read(built, splits=None, metadata=()):
    """All the rows there are, split after split, and the splits as a checkpoint would hold them."""
    rows, saved = [], []
    for split in built.splits(None) if splits is None else splits:
        reader = built.open(split, built.table.schema.names, metadata)
        chunks, outcome = drain(reader)
        rows += rows_of(chunks)
        saved.append(Split(split.id, reader.position(), outcome is NoRows.ENDED))
    return rows, saved


def numbered(*values):
    return [{"v": value} for value in values]


OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"


SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "super.users": "User:ANONYMOUS",
    "quota.window.num": 2,
    "transaction.max.timeout.ms": 400_000,
    "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.oauthbearer.sasl.jaas.config": (
        f'{OAUTH} unsecuredLoginStringClaim_sub="broker";'
    ),
}


_BROKER = pytest.StashKey[Broker]()


@pytest.fixture(scope="session")
def broker(tmp_path_factory, pytestconfig):
    """One for every folder that imports the fixture, since it takes seconds to start."""
    if _BROKER not in pytestconfig.stash:
        running = contextlib.ExitStack()
        pytestconfig.add_cleanup(running.close)
        started = Broker(tmp_path_factory.mktemp("kafka"), settings=SETTINGS)
        pytestconfig.stash[_BROKER] = running.enter_context(started)
    return pytestconfig.stash[_BROKER]
