"""Reads Debezium's change events."""
