"""Carrying out the commands that change a pipeline."""
