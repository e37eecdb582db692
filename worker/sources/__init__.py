"""The engine's side of reading a table: which split, how fast, and which rows count."""
