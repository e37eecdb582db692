"""Helpers that several connectors share."""
