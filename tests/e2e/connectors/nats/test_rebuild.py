import pytest

from support.connectors.brokers import payloads, with_clause


@pytest.mark.slow
def test_a_rebuild_is_the_way_on_after_lost_messages(server, stream, workspace):
    totals = server.new_stream()
    changes = {"servers": server.url, "subject": totals, "format": "debezium_json"}
    workspace.write(
        "job.sql",
        f"""CREATE TABLE numbers (id BIGINT) {with_clause("nats", server.options(stream))};
        CREATE TABLE totals {with_clause("nats", changes)};
        INSERT INTO totals SELECT sum(id)::BIGINT AS n FROM numbers""",
    )

    def run_until(total, *flags):
        running = workspace.start(*flags)
        running.wait_until(
            lambda: [row["after"] for row in server.rows(totals)[-1:]] == [{"n": total}], "the sum"
        )
        running.stop()

    server.publish(stream, payloads([1, 2]))
    run_until(3)
    server.publish(stream, payloads([4, 8]))
    server.api(f"STREAM.PURGE.{stream}", seq=4)
    assert "removed sequences 1 to 3" in workspace.run("--rebuild", expect=1).stderr
    run_until(8, "--rebuild", "--allow-state-loss")
