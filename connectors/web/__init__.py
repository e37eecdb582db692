"""Connectors over HTTP and WebSocket.

`http` is a server, and `webhook` a sink. `sse`, `websocket` and `polling_http` are feeds: sources
that call a server, and share the package `feed`.
"""
