"""The error that the compiler raises for invalid SQL."""


class SqlError(Exception):
    """An error at offset `at` of a script. `compile_script` turns it into a `CompileError`."""

    def __init__(self, message: str, at: int, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.at = at
        self.advice = advice
