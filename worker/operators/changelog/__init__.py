"""Operators that normalise, check and materialise changelogs."""
