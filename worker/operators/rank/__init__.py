"""Top-N, deduplication, LIMIT and functions with OVER."""
