"""Statements to relations: names are resolved, types checked, and unsupported SQL refused."""
