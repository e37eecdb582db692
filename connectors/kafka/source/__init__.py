"""The Kafka source: a split for each partition, and one consumer for each task."""
