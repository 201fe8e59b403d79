"""The codes of the store's `chunk_status` and `channel_flags`. They never change meaning."""

import enum

import numpy as np
from numpy.typing import NDArray

# With this share of the channels low there is no plasma, which says nothing of their health.
_DARK_SHARE = 0.9


class ChunkStatus(enum.IntEnum):
    PENDING = 0
    DONE = 1
    MISSING = 2
    FAILED = 3
    SKIPPED = 4
    RECEIVED = 5
    TOO_SHORT = 6

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to do for such a chunk."""
        return self in (ChunkStatus.DONE, ChunkStatus.SKIPPED, ChunkStatus.TOO_SHORT)

    @property
    def has_signal(self) -> bool:
        """Whether its raw samples are durable and trusted. A failed chunk's may be at fault."""
        return self.is_settled or self is ChunkStatus.RECEIVED


class ChannelFlag(enum.IntEnum):
    FLAT = 1
    NON_FINITE = 2
    LOW_SIGNAL = 4
    SATURATED = 8
    CLIPPED = 16
    MARKED_BAD = 32
    POWER_OUT_OF_RANGE = 64
    NOT_EVALUATED = 2**15


def is_dark(flags: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """Tell from (chunk, channel) flags which chunks were taken without plasma."""
    return np.asarray(np.mean(flags & ChannelFlag.LOW_SIGNAL.value != 0, axis=1) >= _DARK_SHARE)
