import subprocess

import pyarrow as pa
import pytest

from support.connectors.brokers import PASSWORD, Certificates, check_is_named, ids_in, poll_rows
from support.servers import program
from support.workspace import free_port, wait_until
from tailrace.connectors import TailraceError
from tailrace.connectors.testing import SINK_CHECKS, Guarantee, SinkRig


@pytest.mark.parametrize("check", SINK_CHECKS)
def test_the_contract(check, broker, topic, tmp_path):
    with broker.subscriber(topic) as read:
        guarantee = Guarantee.AT_LEAST_ONCE
        check(SinkRig("mqtt", broker.options(topic), tmp_path, guarantee=guarantee, read=read))


def test_retain_keeps_the_latest(bench, broker, topic):
    sink = bench.build("sink", "mqtt", broker.options(topic, **{"sink.retain": "true"}))
    bench.write(sink, [{"id": number} for number in range(100)])
    with broker.subscriber(topic) as read:
        assert ids_in(read()) == [99]


def test_what_a_broker_never_acknowledged_is_sent_again(bench, start_broker, caplog):
    broker = start_broker()
    sink = bench.build("sink", "mqtt", broker.options("a", retain="true"))
    writer = bench.closing(sink.open(sink.runtime.scope, 0))
    broker.freeze()
    writer.write(pa.RecordBatch.from_pylist([{"id": 1}], sink.table.schema))
    broker.kill()
    broker.start()
    writer.prepare(1)
    with broker.subscriber("a") as read:
        assert ids_in(read()) == [1]
    assert f"Cannot reach the MQTT broker at 127.0.0.1:{broker.port}" in caplog.text


def test_a_connection_that_ended_during_a_rest_is_no_outage(bench, start_broker, caplog):
    broker = start_broker()
    sink = bench.build("sink", "mqtt", broker.options("a", retain="true", qos=0))
    writer = bench.closing(sink.open(sink.runtime.scope, 0))
    broker.kill()
    broker.start()
    writer.used_at -= 3600
    writer.write(pa.RecordBatch.from_pylist([{"id": 1}], sink.table.schema))
    with broker.subscriber("a") as read:
        assert ids_in(wait_until(read)) == [1]
    assert not caplog.text


@pytest.mark.parametrize("setting", ["max_packet_size", "message_size_limit"])
def test_an_oversized_message_is_refused_alone(bench, start_broker, setting):
    broker = start_broker(f"{setting} 200")
    with broker.subscriber("a") as read:
        rows = [{"id": 1}, {"id": 2, "text": "x" * 300}, {"id": 3}]
        bench.write(bench.build("sink", "mqtt", broker.options("a")), rows)
        assert ids_in(read()) == [1, 3]
    ((row, reason),) = bench.rejected
    assert row["message"].startswith('{"id":2') and "has 318 bytes" in reason


def test_an_unreachable_broker(bench):
    port = free_port()
    options = {"url": f"mqtt://u:{PASSWORD}@127.0.0.1:{port}", "topic": "a"}
    bench.check_both_sides_fail("mqtt", options, port, "Cannot reach")


def test_passwords_permissions_and_tls(bench, start_broker, tmp_path):
    files, users, rules = Certificates.made_in(tmp_path), tmp_path / "users", tmp_path / "rules"
    command = [program("mosquitto_passwd", "mosquitto"), "-c", "-b", users, "ann", PASSWORD]
    subprocess.run(command, check=True)
    rules.write_text("user ann\ntopic readwrite a\n")
    broker = start_broker(
        f"cafile {files.authority}\ncertfile {files.server}\nkeyfile {files.server}\n"
        f"require_certificate true\npassword_file {users}\nacl_file {rules}"
    )
    untrusting = {"url": f"mqtts://ann:{PASSWORD}@127.0.0.1:{broker.port}", "topic": "a"}
    options = untrusting | files.options
    reader = bench.reader(bench.build("source", "mqtt", options))
    bench.write(bench.build("sink", "mqtt", options), [{"id": 1}])
    assert ids_in(poll_rows(reader, 1)) == [1]
    reader.close()
    bench.check_both_sides_fail(
        "mqtt", options | {"password": f"{PASSWORD}!"}, broker.port, "Not authorized"
    )
    bench.check_both_sides_fail("mqtt", untrusting, broker.port, "TLS.*verify failed")
    forbidden = bench.build("sink", "mqtt", options | {"topic": "b"})
    check_is_named(
        lambda: bench.write(forbidden, [{"id": 1}]), broker.port, "for b: Not authorized"
    )


def test_a_check_names_what_the_broker_lacks_and_publishes_nothing(bench, start_broker):
    broker = start_broker("retain_available false")
    with broker.subscriber("a") as read:
        bench.build("sink", "mqtt", broker.options("a")).check()
        assert read() == []
    with pytest.raises(TailraceError, match="retains nothing"):
        bench.build("sink", "mqtt", broker.options("a", retain="true")).check()
