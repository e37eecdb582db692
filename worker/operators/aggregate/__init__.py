"""GROUP BY without a window."""
