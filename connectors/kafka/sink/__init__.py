"""The Kafka sink: it stages rows, and publishes them in transactions after their checkpoint."""
