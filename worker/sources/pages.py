"""The finished and dormant splits of one subtask, in pages that seldom change.

The controller stores a page once, and later checkpoints refer to it while it stays the same.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState

PAGE_SPLITS = 2048


@dataclass(eq=False)
class _Page:
    splits: dict[str, SplitState] = field(default_factory=dict)
    snapshot: SourceSnapshot | None = None


class SplitPages:
    """Splits join the last page, and a page goes once it is empty."""

    def __init__(self) -> None:
        self._pages: list[_Page] = []
        self._page_of: dict[str, _Page] = {}

    def add(self, split: SplitState) -> None:
        if not self._pages or len(self._pages[-1].splits) >= PAGE_SPLITS:
            self._pages.append(_Page())
        page = self._page_of[split.id] = self._pages[-1]
        page.splits[split.id], page.snapshot = split, None

    def remove(self, ids: Iterable[str]) -> None:
        for name in ids:
            if page := self._page_of.pop(name, None):
                del page.splits[name]
                page.snapshot = None
        self._pages = [page for page in self._pages if page.splits]

    def snapshots(self, state_name: str) -> list[SourceSnapshot]:
        """The caller must not change them."""
        for page in self._pages:
            if page.snapshot is None:
                page.snapshot = SourceSnapshot(state_name=state_name, splits=page.splits.values())
        return [page.snapshot for page in self._pages if page.snapshot]
