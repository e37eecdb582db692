"""SQL text to plan."""
