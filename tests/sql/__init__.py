"""Queries run step by step, and compared with the answer that DuckDB gives as a batch."""
