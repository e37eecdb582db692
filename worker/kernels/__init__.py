"""Aggregate functions over Arrow arrays, which both operators and state tables use."""
