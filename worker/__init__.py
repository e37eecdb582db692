"""Runs a plan's tasks: sources, operators, state, exchange and sinks."""
