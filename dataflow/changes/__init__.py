"""Changelogs: the weight of a row, and what change data capture adds to it."""
