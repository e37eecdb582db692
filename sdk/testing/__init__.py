"""Tests for pipelines: a script on the real engine, with its sources and sinks replaced."""

from tailrace.testing.errors import MismatchError, PipelineFailedError
from tailrace.testing.pipeline import Pipeline

__all__ = ["MismatchError", "Pipeline", "PipelineFailedError"]
