"""Calling users' Python functions on Arrow arrays."""
