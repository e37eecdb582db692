"""Reads JSON files and messages."""
