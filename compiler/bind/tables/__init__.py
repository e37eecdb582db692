"""Binds CREATE TABLE, INSERT and SET: sources, sinks, their options and how columns are matched."""
