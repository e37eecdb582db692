"""Finds out whether a sink could write its topic, without writing or creating it."""

import contextlib

from tailrace.connectors import TailraceError
from tailrace.connectors.kafka.cluster import Cluster, NoTopicError
from tailrace.connectors.kafka.options import KafkaSinkOptions
from tailrace.connectors.kafka.properties import Properties
from tailrace.connectors.kafka.sink.rules import TopicRules
from tailrace.connectors.kafka.sink.transactions import transactional_sender

_CREATES = "allow.auto.create.topics"


def check_topic(options: KafkaSinkOptions, properties: Properties) -> dict[str, str] | None:
    """Raise if the sink could not write. Return the topic's settings, where they can be seen."""
    is_exact = options.commit_mode == "exactly_once"
    cluster = Cluster(options, properties | {_CREATES: False}, creates=False)
    with contextlib.closing(cluster):
        settings = None
        try:
            rights, settings = cluster.rights(), cluster.topic_settings()
        except NoTopicError as missing:
            rights, may_create = None, str(properties.get(_CREATES)).lower() != "false"
            if not (may_create and cluster.would_create_topic()):
                raise TailraceError(f"{missing} Writing would not create it.") from None
        # A marker is an offset, and committing one takes the right to read.
        for right in ["Write", "Read"] if is_exact else ["Write"]:
            if rights is not None and right.upper() not in rights:
                raise TailraceError(
                    f"Cannot write to topic {options.topic} at {cluster.servers}: this login "
                    f"lacks the right {right} on it."
                )
        if is_exact:
            # Names that no writer has, so that none is fenced.
            prefix = options.transactional_id_prefix
            cluster.group_offsets(f"{prefix}-marker-check", [0])
            rules = TopicRules(settings, properties)
            transactional_sender(cluster, rules, f"{prefix}-check").close()
        return settings
