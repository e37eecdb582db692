"""Protobuf schemas and messages."""
