"""Apache Kafka. Modules that import confluent_kafka are themselves imported on first use."""

from tailrace.connectors import Connector
from tailrace.connectors.kafka.sink.sink import KafkaSink
from tailrace.connectors.kafka.source.source import KafkaSource

connector = Connector(KafkaSource, KafkaSink, "A Kafka topic, read and written exactly once.")
