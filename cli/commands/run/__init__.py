"""`tailrace run`: one pipeline, with no server."""
