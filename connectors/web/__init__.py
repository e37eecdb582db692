"""Connectors over HTTP and WebSocket."""
