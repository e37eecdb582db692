"""Each connector's check, through a real update."""

import pytest

from support.connectors.brokers import with_clause
from support.connectors.web import WebServer, in_turn
from support.servers.kafka import Broker
from support.servers.mosquitto import Mosquitto
from support.servers.nats import Nats
from support.servers.redis import Redis
from support.workspace import free_port

pytestmark = pytest.mark.soak

SERVERS = {
    "redis": Redis,
    "nats": Nats,
    "mqtt": Mosquitto,
    "kafka": Broker,
    "webhook": lambda _: WebServer(in_turn(200)),
}


def options_of(connector, server):
    """Options that work, an edit that does too, and edits that do not, with their errors."""
    nowhere = f"127.0.0.1:{free_port()}"
    match connector:
        case "redis":
            good = {"address": server.url, "key_column": "id"}
            bad = [({"address": f"redis://{nowhere}"}, nowhere)]
            bad += [({"username": "ann", "password": "wrong"}, "refused the credentials")]
            return good, {"key_prefix": "b:"}, bad
        case "nats":
            good = {"servers": server.url, "subject": server.new_stream()}
            bad = [({"servers": f"nats://{nowhere}"}, nowhere), ({"subject": "absent"}, "absent")]
            return good, {"subject": server.new_stream()}, bad
        case "mqtt":
            return server.options("a"), {"topic": "b"}, [({"url": f"tcp://{nowhere}"}, nowhere)]
        case "kafka":
            bad = [({"bootstrap_servers": nowhere}, nowhere)]
            bad += [(server.topic(cleanup_policy="compact").options, "need keys")]
            return server.topic().options, server.topic().options, bad
    bad = [({"endpoint": f"http://{nowhere}"}, nowhere)]
    return {"endpoint": server.url}, {"endpoint": f"{server.url}/b"}, bad


@pytest.mark.parametrize("connector", SERVERS)
def test_an_update_to_a_sink_that_cannot_start_is_refused(
    cluster, workspace, tmp_path_factory, connector
):
    def write(options):
        workspace.write(
            "job.sql",
            f"""CREATE TABLE t WITH (connector = 'impulse', event_rate = '20');
            CREATE TABLE out {with_clause(connector, options)};
            INSERT INTO out SELECT counter AS id FROM t""",
        )

    with SERVERS[connector](tmp_path_factory.mktemp(connector)) as server:
        good, edit, bad = options_of(connector, server)
        cluster.serve("--scheduler", "embedded")
        write(good)
        cluster.submit()
        for change, message in bad:
            write(good | change)
            refusal = cluster.tailrace("update", "job", "job.sql", expect=1).stderr
            assert "could not write to its sinks" in refusal and message in refusal
        assert cluster.await_checkpoint()["version"] == 1
        assert "Restarting" not in [line["message"] for line in cluster.client.logs("job")]
        write(good | edit)
        cluster.tailrace("update", "job", "job.sql")
        assert cluster.await_checkpoint()["version"] == 2

        # A pipeline that is submitted again is a new one, which no earlier output holds up.
        cluster.tailrace("delete", "job")
        cluster.submit()
        cluster.await_checkpoint()
        cluster.tailrace("stop", "job")
