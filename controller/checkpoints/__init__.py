"""Checkpoints in storage: writing, reading, inspecting and deleting them."""
