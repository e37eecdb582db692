"""Scripts as files: what clients and servers need to know of one before it is compiled."""
