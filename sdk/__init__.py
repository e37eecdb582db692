"""Tailrace: streaming SQL with exactly-once results."""
