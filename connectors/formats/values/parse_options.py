"""The settings by which text is parsed as numbers and times."""

from dataclasses import dataclass

MICROSECONDS_PER_UNIT = {"unix_seconds": 1_000_000, "unix_millis": 1_000, "unix_micros": 1}


@dataclass(frozen=True)
class ParseOptions:
    """How one input writes its numbers and times.

    Where a field is None, a value that could be read in two ways is refused.
    """

    timestamp_format: str | None = None
    date_format: str | None = None
    day_first: bool | None = None
    decimal_separator: str | None = None
    local_numbers: bool = False
    """Whether numbers may have decimal commas and thousands separators, as in a spreadsheet."""
    counted_times: bool = False
    """Whether a whole number is days since 1970 as a DATE, and since midnight as a TIME."""
    omits_members: bool = False
    """Whether a typed struct may lack members of its column's, which are then NULL."""
