"""Writes a database's table, exactly once."""
