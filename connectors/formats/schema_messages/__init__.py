"""Decodes and encodes Avro and Protobuf messages, with or without a schema registry."""
