"""Lists that come a page at a time."""

from collections.abc import Callable, Iterable
from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

Item = TypeVar("Item")
Key = TypeVar("Key", int, str)

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT)]


class Page(BaseModel, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    next: str | None = Field(description="Give it as `after` for the next page. Null on the last.")


def page_of(
    items: Iterable[Item], key: Callable[[Item], Key], after: Key | None, limit: int
) -> Page[Item]:
    """Cut by key rather than by offset, so that a change between requests skips nothing."""
    later = sorted((item for item in items if after is None or key(item) > after), key=key)
    next_after = str(key(later[limit - 1])) if len(later) > limit else None
    return Page(items=later[:limit], next=next_after)
