"""Rescaling a pipeline with its load."""
