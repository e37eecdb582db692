"""Errors whose message is meant for the user. Any other exception is a bug or a passing fault."""

import errno

# Conditions that outlast any retry: someone has to free space or fix a path.
_LASTING_ERRNOS = frozenset(
    {
        errno.EACCES,
        errno.EDQUOT,
        errno.EEXIST,
        errno.EFBIG,
        errno.EISDIR,
        errno.ENAMETOOLONG,
        errno.ENOSPC,
        errno.ENOTDIR,
        errno.EPERM,
        errno.EROFS,
    }
)

# The ways on that an error may advise. advice.py turns each into the commands that its reader has.
START_OVER = "start the pipeline over"
"""The last resort, which drops all state."""
REBUILD = "rebuild the pipeline's state from its sources"
"""For state that is wrong, but whose latest checkpoint can be read and committed."""
GO_BACK = "give up that checkpoint"
"""For a checkpoint that cannot be read."""
REPLACE_OUTPUT = "have that output removed or added to"
"""For a start from nothing, into a sink that holds the pipeline's earlier output."""


class TailraceError(Exception):
    """Fails the pipeline at once, and is shown without a traceback."""


class RetryableError(TailraceError):
    """A fault that may pass, so the pipeline restarts from its last checkpoint."""


class MovedError(RetryableError):
    """Another controller has taken over the pipeline, so the request should be repeated."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The pipeline {name} has moved to another controller. Try again.")


class UsageError(TailraceError):
    """A mistake in SQL, options or flags, found before anything ran."""


class CompileError(UsageError):
    """`file:line:column: message`, then the line with a caret, then what to write instead."""

    def __init__(self, report: str, line: int, column: int, include: str | None = None) -> None:
        super().__init__(report, line, column, include)
        self.include = include
        """The name of the included file that the error is in. None for the script itself."""
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return str(self.args[0])


class RowError(TailraceError):
    """An expression or a function failed on a row."""


class NotFoundError(TailraceError):
    """No such pipeline or checkpoint."""


class ConflictError(TailraceError):
    """A request that the pipeline's present state does not allow. Nothing was changed."""


class WaitTimeoutError(TailraceError):
    """A client has stopped waiting. What it asked for may still happen."""


class OptionError(UsageError):
    """A mistake in a table's WITH clause. The compiler points at `option` if it was written."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


class DamagedCheckpointError(TailraceError):
    """A checkpoint's file is missing, cut short or altered."""

    def __init__(self, url: str, problem: str) -> None:
        super().__init__(
            f"The checkpoint file {url} is damaged: {problem}. Nothing was changed. "
            f"Restore the file from a backup, or {GO_BACK}."
        )


class OutputClosedError(TailraceError):
    """Whoever read the results has stopped, as `head` does."""


def storage_error(action: str, url: str, cause: OSError) -> TailraceError:
    """Name the file in an I/O error, and decide whether a restart could help."""
    lasting = cause.errno in _LASTING_ERRNOS or isinstance(
        cause, PermissionError | FileNotFoundError
    )
    kind = TailraceError if lasting else RetryableError
    return kind(f"Cannot {action} {url}: {cause.strerror or cause}")
