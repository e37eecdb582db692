"""What an operator does to a test's broker: quotas, access rules, settings and compaction."""

import socket
import struct
import uuid

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from support.servers.kafka import PASSWORD, USER
from support.workspace import wait_until

_ALTER_CLIENT_QUOTAS = 49
COMPACTED_AT_ONCE = {
    "cleanup_policy": "compact",
    "delete_retention_ms": "100",
    "segment_ms": "100",
    "min_cleanable_dirty_ratio": "0",
}


def with_quota(broker, bytes_per_second):
    """The options of a client with that produce quota. The client library cannot set one."""

    def text(value):
        return struct.pack(">h", len(value)) + value.encode()

    client, one = f"slow-{uuid.uuid4().hex}", struct.pack(">i", 1)
    request = struct.pack(">hhi", _ALTER_CLIENT_QUOTAS, 0, 1) + text("test")
    request += one + one + text("client-id") + text(client)
    request += one + text("producer_byte_rate") + struct.pack(">d??", bytes_per_second, 0, 0)
    with socket.create_connection(broker.address.split(":"), 60) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        assert connection.makefile("rb").read(18)[16:] == b"\0\0"
    return {"properties.client.id": client}


def allow_only(broker, kind, prefix, *operations):
    """Limit the user's rights on the resources whose names start so, and return its options."""
    place = (ResourceType[kind], prefix, ResourcePatternType.PREFIXED)
    allow = AclPermissionType.ALLOW
    rules = [AclBinding(*place, f"User:{USER}", "*", AclOperation[op], allow) for op in operations]
    rules.append(AclBinding(*place, "User:other", "*", AclOperation.ALL, allow))
    for future in broker.admin.create_acls(rules).values():
        future.result(60)
    anyone = AclBindingFilter(*place, None, None, AclOperation.ANY, AclPermissionType.ANY)
    wait_until(lambda: len(broker.admin.describe_acls(anyone).result(60)) == len(rules), "rules")
    return {
        "bootstrap_servers": broker.addresses["SASL_PLAINTEXT"],
        "auth.protocol": "SASL_PLAINTEXT",
        "auth.username": USER,
        "auth.password": PASSWORD,
    }


def lags(topic):
    """The lag of each group that has an offset in the topic, as Kafka's own tool computes it."""
    admin, found, ends = topic.broker.admin, {}, topic.ends()
    for group in admin.list_consumer_groups().result(60).valid:
        asked = [ConsumerGroupTopicPartitions(group.group_id)]
        try:
            answer = admin.list_consumer_group_offsets(asked)[group.group_id].result(60)
        except KafkaException:
            continue
        for each in answer.topic_partitions:
            if each.topic == topic.name:
                found[group.group_id] = ends[each.partition] - each.offset
    return found


def compact_away(topic, key):
    """Keep rolling segments until the cleaner has left no record with this key."""

    def is_gone():
        topic.send({"id": 9, "v": 9}, key='{"id":9}')
        return all(message.key() != key.encode() for message in topic.messages())

    wait_until(is_gone, "the cleaner")
