"""The sizes that shape state. None of them changes an answer or the stored format."""

from dataclasses import dataclass, field

from tailrace.worker.state.budget import Budget


@dataclass(frozen=True)
class Limits:
    """The sizes at which state tables buffer, merge and upload."""

    buffer_rows: int = 16_384
    """Inserts wait until there are this many rows, or until the table is read or frozen."""
    fanout: int = 4
    """This many layers of a similar size are merged."""
    smallest_tier_rows: int = 256
    """All layers below this size count as similar."""
    merge_step_bytes: int = 8 << 20
    """A larger merge is made in steps of this size, between inserts."""
    bucket_rows: int = 65_536
    """A time bucket is split when it holds twice this."""
    pack_bytes: int = 32 << 20
    """Runs share a checkpoint file up to this size."""
    held_bytes: int = 32 << 20
    """An operator gathers up to this much input before it turns to its tables."""
    budget: Budget = field(default_factory=Budget)


DEFAULT_LIMITS = Limits()
