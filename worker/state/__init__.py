"""Keyed state as immutable sorted runs."""
