from support.harnesses.editing import pipeline  # noqa: F401
