"""Reads a snapshot of a database's table or view, and looks up rows in one."""
