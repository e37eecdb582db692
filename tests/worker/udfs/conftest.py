from support.harnesses.udfs import inspect_in_process, start

__all__ = ["inspect_in_process", "start"]
