"""The base of the sources that call a server: `sse`, `websocket` and `polling_http`."""
