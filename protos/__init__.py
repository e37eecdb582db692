"""Protobuf messages: the plan, the checkpoint manifest and the control protocol."""
