"""The filesystem sink: part files that are staged, rolled and committed."""
