"""Several real controllers on one PostgreSQL database."""

import contextlib

import pytest

from support.processes.cluster import Cluster

LEASE_SECONDS = 6


class Controllers:
    """Each is a Cluster, with a state folder of its own."""

    def __init__(self, workspace, database_url):
        self.workspace, self.database_url = workspace, database_url
        self.by_id = {}

    def __getitem__(self, controller_id):
        return self.by_id[controller_id]

    def start(self, *ids, scheduler="embedded", cooling="1h", lease_seconds=LEASE_SECONDS):
        """An id that has been used comes back on the same ports."""
        for each in ids:
            self.by_id.setdefault(each, Cluster(self.workspace)).launch(
                *("--database", self.database_url, "--controller-id", each),
                *("--state-dir", f"state-{each}", "--scheduler", scheduler, "--cooling", cooling),
                *("--heartbeat", "500ms", "--lease", f"{lease_seconds}s"),
            )
        for each in ids:
            self[each].await_serving()
        return [self[each] for each in ids]

    def owners(self, asked):
        listed = asked.client.cluster()["controllers"]
        return {name: each["id"] for each in listed for name in each["pipelines"]}

    def close(self):
        for cluster in self.by_id.values():
            cluster.close()


@pytest.fixture
def controllers(workspace, postgres):
    with contextlib.closing(Controllers(workspace, postgres.new_database())) as opened:
        yield opened
