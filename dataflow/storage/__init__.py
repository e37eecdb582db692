"""Checkpoint storage at an fsspec URL, and the paths inside it."""
