"""A topic as its brokers describe it. This module loads without the Kafka client."""

from typing import NamedTuple

# What a broker without topic ids gives, as the client prints it.
_NO_TOPIC_ID = "A" * 22


class Topic(NamedTuple):
    """A topic's id and partitions."""

    id: str | None
    """The id, which changes if the topic is deleted and created again."""
    partitions: range


def topic_id_of(text: str | None) -> str | None:
    """A topic's id, or None if the broker had none."""
    return None if text == _NO_TOPIC_ID else text
