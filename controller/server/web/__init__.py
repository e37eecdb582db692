"""The HTTP port: the listener, authentication, the web console and the FastAPI application."""
