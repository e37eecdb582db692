"""The marker that counts a parcel's published rows, kept where a transaction can change it.

That is the metadata of a consumer group's offset for partition 0. The group exists only while a
parcel is being published, and each of a pipeline's writers has the same one in every attempt.
"""

import logging
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from tailrace.connectors import Parcel, RetryableError, TailraceError
from tailrace.connectors.kafka.cluster import Cluster

logger = logging.getLogger(__name__)


class Marker:
    """Reads and advances one writer's count of published rows, in a consumer group's offset."""

    def __init__(self, cluster: Cluster, prefix: str, writer: str) -> None:
        self._cluster = cluster
        owner, lineage, _, number, _, *version = writer.split("-")
        # The same script at the same path on another machine has our owner, but not our lineage.
        self.group = f"{prefix}-marker-{owner}-{lineage}-{number}"
        # A writer of release 0.1.0 has its own group, whose offset counts its parcels.
        self._first_group = None if version else f"{prefix}-{writer}"
        self._clients: dict[str, Consumer] = {}
        self._may_delete = True

    def rows_sent(self, parcel: Parcel) -> int | None:
        """How many of the parcel's rows are published, or None if the marker is another's."""
        found = self._cluster.committed(self._client(self.group), self.group, [0])
        name, _, rows = "".join(each.metadata or "" for each in found).partition(" ")
        return int(rows) if name == parcel.id else None

    def last_parcel(self) -> int | None:
        """The last parcel that a writer of release 0.1.0 published, or None if its group is gone.

        It is 0 for a writer of any later release.
        """
        if self._first_group is None:
            return 0
        return self._cluster.group_offsets(self._first_group, [0]).get(0)

    def offsets(self, parcel: Parcel, sent: int, total: int) -> list[tuple[TopicPartition, Any]]:
        """The offsets that a transaction commits after `sent` rows, with their groups' handles."""
        topic = self._cluster.topic
        # Past all that the parcel can add to the partition, so that monitors see no lag.
        offset = self._cluster.latest([0], committed=False).get(0, 0) + total - sent + 1
        found = [(TopicPartition(topic, 0, offset, f"{parcel.id} {sent}"), self.group)]
        if self._first_group and sent == total:
            found.append((TopicPartition(topic, 0, parcel.number), self._first_group))
        return [(each, self._client(group).consumer_group_metadata()) for each, group in found]

    def delete(self, parcel: Parcel) -> None:
        """Remove the marker if it is this parcel's. One that stays does no harm."""
        try:
            if self._may_delete and self.rows_sent(parcel) is not None:
                self._cluster.delete_group(self.group)
        except RetryableError:
            pass  # The next parcel takes it over.
        except TailraceError as refusal:
            self._may_delete = False
            logger.warning("%s It stays until it expires.", refusal)

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()

    def _client(self, group: str) -> Consumer:
        if group not in self._clients:
            self._clients[group] = self._cluster.group_client(group)
        return self._clients[group]
