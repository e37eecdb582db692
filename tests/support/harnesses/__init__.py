"""Pipelines and state that a test advances step by step, and the models that judge them."""
