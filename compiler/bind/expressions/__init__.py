"""Binds scalar expressions: their names, types and function calls."""
