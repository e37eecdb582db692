"""Binds whole queries: SELECT, WITH, subqueries, set operations and ORDER BY."""
