"""Operators that compute from one row at a time: projections, UNNEST and Python calls."""
