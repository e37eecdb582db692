"""The real command."""

from support.connectors.brokers import ids_in, payloads, with_clause


def test_a_copy_is_whole_through_a_kill_a_rescale_and_a_broker_restart(workspace, start_broker):
    broker = start_broker("persistence true")
    workspace.write(
        "job.sql",
        f"""CREATE TABLE given (id BIGINT, topic TEXT METADATA FROM 'topic')
        {with_clause("mqtt", broker.options("in/#", bad_data="reject"))};
        CREATE TABLE out {with_clause("mqtt", broker.options("out"))};
        INSERT INTO out SELECT * FROM given""",
    )
    with broker.subscriber("out") as read:
        # With no checkpoint but the first, only the log has these after the kill.
        broker.publish("in/a", payloads([0]), retain=True)
        process = workspace.start("--parallelism", "1", "--checkpoint-interval", "1h")
        process.wait_until(read)
        broker.publish("in/a", [*payloads([1]), b'{"id":', *payloads([2]), b"\xff", *payloads([3])])
        process.wait_until(lambda: ids_in(read()) == [0, 1, 2, 3])
        process.kill()

        broker.publish("in/a", payloads([4]))
        process = workspace.start("--parallelism", "3")
        process.wait_until(lambda: 4 in ids_in(read()))
        assert set(ids_in(read()[4:])) == {0, 1, 2, 3, 4}
        broker.stop()
        process.wait_until(lambda: f"broker at 127.0.0.1:{broker.port}" in process.stderr)
        broker.start()
        broker.publish("in/a", payloads([5]))
        process.wait_until(lambda: {"id": 5, "topic": "in/a"} in read())
    stderr = process.stop().stderr
    assert "Recovering" not in stderr and "lost its session" not in stderr
    rejects = "".join(path.read_text() for path in workspace.folder.glob("**/rejects/*.json"))
    assert rejects.count("topic in/a at ") >= 2
    assert not list(workspace.folder.glob("**/*.arrow.gz"))
