"""Vectorised computation on Arrow batches, with DuckDB's answers."""
