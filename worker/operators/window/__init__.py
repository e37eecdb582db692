"""Time windows: assigning rows to them, and aggregating them."""
