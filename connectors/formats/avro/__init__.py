"""Avro schemas, records and container files."""
