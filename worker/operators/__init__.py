"""Operators only compute. Queues, alignment and storage belong to the tasks."""
