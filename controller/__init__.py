"""Decides what runs where, and when a checkpoint is complete."""
