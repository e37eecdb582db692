"""The names of part files, which hold a sink's rows or a pipeline's rejects.

A name says who wrote the file, and is part of the stored format.
"""

import re

from tailrace.connectors import Scope

_SCOPE = r"part-(?P<owner>[0-9a-f]+)-(?P<attempt>\d+)-\d+-(?P<writer>\d+)-(?P<lineage>[0-9a-f]+)"
PUBLISHED = re.compile(rf"{_SCOPE}(?:-\d+)?\.(?:json|csv|parquet|txt|avro)(?:\.gz|\.zst)?")
STAGED = re.compile(rf"\.{_SCOPE}(?:\.\w+)?\.staged")


def published_name(
    scope: Scope, checkpoint: int, writer: int, extension: str, file_number: int | None = None
) -> str:
    """The name of a committed part file. One owner's names sort in the order of their commits.

    `file_number` is for a writer that may have several files in one checkpoint.
    """
    number = "" if file_number is None else f"-{file_number:010}"
    return f"{_stem(scope, checkpoint, writer)}{number}.{extension}"


def staged_name(scope: Scope, file_number: int, writer: int) -> str:
    """The hidden name of a staged file. It has no format extension, and no checkpoint yet."""
    return f".{_stem(scope, file_number, writer)}.staged"


def piece_name(staged: str, label: int | str) -> str:
    """The name of a further piece of a staged file. The file itself is piece 0."""
    return f"{staged.removesuffix('.staged')}.{label}.staged" if label else staged


def author(kind: re.Pattern[str], path: str) -> Scope | None:
    """The scope that wrote this file, if it is a PUBLISHED or a STAGED one."""
    match = kind.fullmatch(path.rpartition("/")[2])
    return Scope(match["owner"], match["lineage"], int(match["attempt"])) if match else None


def are_independent(one: str, other: str) -> bool:
    """Whether these are part files that are committed, and may be replayed, in either order.

    Within an attempt, all the changes to a row pass through one writer. They all go to one
    partition, unless the table's partitions were changed.
    """
    (our_folder, _, ours), (their_folder, _, theirs) = one.rpartition("/"), other.rpartition("/")
    first, second = PUBLISHED.fullmatch(ours), PUBLISHED.fullmatch(theirs)
    if not (first and second):
        return False
    return (
        first["owner"] != second["owner"]
        or (first["attempt"] == second["attempt"] and first["writer"] != second["writer"])
        or (our_folder != their_folder and _fields(our_folder) == _fields(their_folder))
    )


def _fields(folder: str) -> str:
    return re.sub("=[^/]*", "", folder)


def _stem(scope: Scope, number: int, writer: int) -> str:
    return f"part-{scope.owner}-{scope.attempt:08}-{number:010}-{writer:04}-{scope.lineage}"
