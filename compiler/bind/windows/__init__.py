"""Binds time windows: tumbling, hopping, cumulating and session."""
