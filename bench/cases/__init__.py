"""The cases of the wide benchmark. Each module here with a function `cases` gives some."""
