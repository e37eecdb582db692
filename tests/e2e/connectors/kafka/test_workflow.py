import json

from support.workflows import consuming
from support.workspace import wait_until


def test_a_workflow_writes_to_the_topic_that_starts_it(broker, cluster):
    topic = broker.topic(2)
    topic.send(*(json.dumps({"type": "user.created", "n": n}) for n in range(5)))
    cluster.serve("--scheduler", "embedded")
    cluster.submit(f"""
        CREATE TABLE events (type TEXT, n BIGINT, place BIGINT METADATA FROM 'offset')
        WITH ({topic.sql({"source.offset": "earliest", "idle_timeout": "1s"})});
        CREATE WORKFLOW onboard ON events TRIGGERS ('user.created') STAGES (double);
        INSERT INTO events SELECT 'user.ready', (outputs->>'double')::BIGINT FROM onboard;
    """)
    cluster.client.stage("onboard", "double")(lambda task: 2 * task.event["n"])
    with consuming(cluster.client):
        wait_until(lambda: len(topic.rows()) >= 10)
        cluster.await_status(lambda status: status["tables"][0]["rows_read"] == 10)
    ready = sorted(row["n"] for row in topic.rows() if row["type"] == "user.ready")
    assert (ready, cluster.client.workflows()[0]["started"]) == ([0, 2, 4, 6, 8], 5)
