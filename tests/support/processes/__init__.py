"""Tailrace's own processes under test: servers, workers, crashes and the released version."""
