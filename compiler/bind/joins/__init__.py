"""Binds the FROM clause and its joins: regular, interval, temporal and lookup."""
