"""Sources that generate their rows."""
