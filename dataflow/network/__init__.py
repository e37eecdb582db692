"""Connections between Tailrace's processes, and limits on the ports that they open."""
