"""Scripts with every connector are tested without its library, its server or its secrets."""

import select
import socket
import subprocess
import sys

import pytest

from tailrace import UsageError
from tailrace.connectors.api.registry import installed_names

CLIENTS = (
    *("confluent_kafka", "psycopg", "redis", "paho", "nats", "websockets", "s3fs", "deltalake"),
    *("pyiceberg", "pyiceberg_core", "fastavro", "pyruhvro", "ptars", "grpc_tools"),
)
SOURCES = [
    "'kafka', bootstrap_servers = '@', topic = 'a'",
    "'kafka', bootstrap_servers = '@', topic = 'b', format = 'avro', "
    "'schema_registry.endpoint' = 'http://@'",
    "'sql', url = 'postgresql://@/db', 'table' = 'a'",
    "'postgres_cdc', url = 'postgresql://@/db', 'table' = 'b'",
    "'nats', servers = 'nats://@', stream = 'a'",
    "'mqtt', url = 'mqtt://@', topic = 'a'",
    "'sse', endpoint = 'http://@'",
    "'websocket', endpoint = 'ws://@'",
    "'polling_http', endpoint = 'http://@'",
    "'filesystem', path = 'http://@/a.json'",
]
SINKS = [
    "'kafka', bootstrap_servers = '@', topic = 'c'",
    "'sql', url = 'postgresql://@/db', 'table' = 'c'",
    "'redis', address = 'redis://@', 'target.key_prefix' = 'a'",
    "'nats', servers = 'nats://@', subject = 'c'",
    "'mqtt', url = 'mqtt://@', topic = 'c'",
    "'webhook', endpoint = 'http://@'",
    "'delta', path = 'delta'",
    "'iceberg', 'catalog.uri' = 'http://@', 'table' = 'a.b'",
    "'filesystem', path = 'files', format = 'avro'",
]
PROGRAM = f"""
import sys
sys.modules.update(dict.fromkeys({CLIENTS}))
from tailrace.testing import Pipeline
with Pipeline("job.sql", parallelism=1) as job:
    for n in range({len(SOURCES)}):
        job.give(f"in{{n}}", [{{"id": n}}])
    for n in range({len(SINKS)}):
        job.expect(f"out{{n}}", [{{"id": 0}}])
    job.expect("every", [{{"id": n}} for n in range({len(SOURCES)})])
"""


def script(address):
    def table(name, options):
        key = " PRIMARY KEY" * ("redis" in options)
        return f"CREATE TABLE {name} (id INT{key}) WITH (connector = {address(options)});"

    lines = [table("every", "'blackhole'")]
    for n, options in enumerate(SOURCES):
        lines += [table(f"in{n}", options), f"INSERT INTO every SELECT * FROM in{n};"]
    for n, options in enumerate(SINKS):
        lines += [table(f"out{n}", options), f"INSERT INTO out{n} SELECT * FROM in0;"]
    return "\n".join(lines)


@pytest.mark.slow
def test_no_library_is_needed_and_no_server_or_folder_is_touched(tmp_path):
    used = {options.split("'")[1] for options in SOURCES + SINKS}
    assert set(installed_names()) - used <= {"blackhole", "http", "impulse", "nexmark", "stdout"}
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        (tmp_path / "job.sql").write_text(script(lambda options: options.replace("@", address)))
        subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True, timeout=120)
        assert select.select([server], [], [], 0)[0] == []
    assert [each.name for each in tmp_path.iterdir()] == ["job.sql"]


@pytest.mark.slow
def test_addresses_may_be_variables_that_are_not_set(start):
    def hidden(options):
        parts = options.split("'")
        return "'".join("${env:UNSET}" if "@" in each else each for each in parts)

    job = start(script(hidden).replace("path = '${env:UNSET}'", "path = '${env:UNSET}/a.json'"))
    job.give("in0", [{"id": 1}])
    job.expect("out1", [{"id": 1}])


def test_columns_are_never_inferred_from_the_real_source(start, tmp_path):
    (tmp_path / "real.csv").write_text("id\n1\n")
    with pytest.raises(UsageError, match="List them in the test"):
        start("SELECT * FROM 'real.csv'")


def test_a_wrong_option_is_still_a_mistake(start):
    with pytest.raises(UsageError, match="Did you mean 'topic'"):
        start("CREATE TABLE t (id INT) WITH (connector = 'kafka', topik = 'a'); SELECT * FROM t")
