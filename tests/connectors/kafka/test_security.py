import pytest
import trustme

from support.connectors.kafka import numbered, read, sink, source, write
from support.servers.kafka import PASSWORD, USER
from support.workspace import free_port, wait_until
from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.kafka import cluster

pytestmark = pytest.mark.xdist_group("kafka")


def access(broker, protocol, mechanism="PLAIN"):
    options = {"bootstrap_servers": broker.addresses[protocol], "auth.protocol": protocol}
    if "SASL" in protocol:
        options |= {"auth.type": "sasl", "auth.mechanism": mechanism}
        options |= {"auth.username": USER, "auth.password": PASSWORD}
    return options | ({"tls.ca_file": str(broker.authority)} if "SSL" in protocol else {})


@pytest.mark.parametrize(
    "way", [("SASL_PLAINTEXT", "PLAIN"), ("SSL",), ("SASL_SSL", "SCRAM-SHA-512")]
)
def test_rows_go_in_and_come_out(broker, tmp_path, way):
    topic = broker.topic()
    with sink(topic, tmp_path, access(broker, *way)) as table:
        write(table, numbered(1))
    wait_until(topic.rows)
    with source(topic, access(broker, *way)) as table:
        assert read(table)[0] == numbered(1)


def test_a_broker_that_another_authority_signed_is_refused(broker, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    options = access(broker, "SSL") | {"tls.ca_file": "other.pem"}
    with (
        source(broker.topic(), options, folder=tmp_path) as table,
        pytest.raises(TailraceError, match="certificate verify failed"),
    ):
        table.splits(None)


def test_a_property_that_the_client_does_not_know_is_named(broker):
    with (
        source(broker.topic(), {"properties.buffer.memory": "5"}) as table,
        pytest.raises(TailraceError, match=r"No such .* \"buffer\.memory\""),
    ):
        table.splits(None)


def test_a_wrong_password_is_named_and_not_shown(broker, workspace):
    options = access(broker, "SASL_SSL", "SCRAM-SHA-512") | {"auth.password": "not-the-one"}
    query = f"CREATE TABLE t (v INT) WITH ({broker.topic().sql(options)}); SELECT * FROM t"
    failed = workspace.tailrace("run", "-e", query, expect=1).stderr
    assert broker.addresses["SASL_SSL"] in failed
    assert "Authentication failed" in failed
    assert "not-the-one" not in failed


def test_an_unreachable_broker_fails_a_first_start_but_is_retried_later(
    broker, workspace, monkeypatch
):
    topic, nowhere = broker.topic(), {"bootstrap_servers": f"127.0.0.1:{free_port()}"}
    workspace.write(
        "job.sql", f"CREATE TABLE t WITH ({topic.sql(nowhere)}); INSERT INTO t SELECT 1 AS v"
    )
    failed = workspace.run(expect=1).stderr
    assert f"Cannot reach topic {topic.name} at {nowhere['bootstrap_servers']}" in failed
    assert "Recovering" not in failed

    with source(topic) as table:
        known = table.splits(None)
    monkeypatch.setattr(cluster, "GRACE_SECONDS", 0.3)
    for splits in (None, known):
        with (
            source(topic, nowhere | {"timeout": "1s"}) as table,
            pytest.raises(TailraceError, match="Connection refused") as failure,
        ):
            table.splits(splits)
        assert isinstance(failure.value, RetryableError) == (splits is known)
