from support.connectors.file_writing import url  # noqa: F401
