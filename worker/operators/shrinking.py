"""Deciding whether to make a pass over rows whose only purpose is to leave fewer of them."""

# A pass that leaves more than this share of its rows costs more than it saves.
_WORTHWHILE_SHARE = 0.6


class Shrinking:
    """Has such a pass skipped for a while each time that it does not pay."""

    def __init__(self, skip_count: int) -> None:
        self._skip_count = skip_count
        self._skips_left = 0

    def is_due(self) -> bool:
        """Whether to make the pass this time."""
        self._skips_left -= 1
        return self._skips_left < 0

    def note(self, rows_before: int, rows_after: int) -> bool:
        """Record a pass, and return whether it paid."""
        has_paid = rows_after <= _WORTHWHILE_SHARE * rows_before
        self._skips_left = 0 if has_paid else self._skip_count
        return has_paid
