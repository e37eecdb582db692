"""Binds CREATE TABLE and SET: sources, sinks and their options."""
