"""The names of a sink's files. They say whose each file is, and are part of the stored format."""

import re
from collections.abc import Iterable

from tailrace.connectors import Scope

_SCOPE = r"part-(?P<owner>[0-9a-f]+)-(?P<attempt>\d+)-\d+-(?P<writer>\d+)-(?P<lineage>[0-9a-f]+)"
PUBLISHED = re.compile(rf"{_SCOPE}\.(?:json|csv|parquet)")
STAGED = re.compile(rf"\.{_SCOPE}\.staged")


def published_name(scope: Scope, checkpoint: int, writer: int, extension: str) -> str:
    """One owner's names sort in the order of their commits."""
    return f"{_stem(scope, checkpoint, writer)}.{extension}"


def staged_name(scope: Scope, file_number: int, writer: int) -> str:
    """Hidden, and without the format's extension. Its checkpoint is not known yet."""
    return f".{_stem(scope, file_number, writer)}.staged"


def owned_by(owner: str, kind: re.Pattern[str], names: Iterable[str]) -> dict[str, Scope]:
    """The owner's PUBLISHED or STAGED files among `names`, each with the scope that wrote it."""
    return {
        name: Scope(owner, match["lineage"], int(match["attempt"]))
        for name in names
        if (match := kind.fullmatch(name)) and match["owner"] == owner
    }


def are_independent(one: str, other: str) -> bool:
    """Whether these are part files that are committed, and may be replayed, in either order.

    Within an attempt, all the changes to a row pass through one writer.
    """
    first, second = (PUBLISHED.fullmatch(path.rpartition("/")[2]) for path in (one, other))
    if not (first and second):
        return False
    return first["owner"] != second["owner"] or (
        first["attempt"] == second["attempt"] and first["writer"] != second["writer"]
    )


def _stem(scope: Scope, number: int, writer: int) -> str:
    return f"part-{scope.owner}-{scope.attempt:08}-{number:010}-{writer:04}-{scope.lineage}"
