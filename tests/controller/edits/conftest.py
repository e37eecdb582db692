from support.harnesses.editing import pipeline  # noqa: F401
from support.harnesses.udfs import inspect_in_process

__all__ = ["inspect_in_process"]
