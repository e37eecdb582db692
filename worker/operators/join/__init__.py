"""Regular, interval, temporal and lookup joins."""
