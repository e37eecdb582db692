"""Users' Python functions: how they are declared, loaded and called."""
