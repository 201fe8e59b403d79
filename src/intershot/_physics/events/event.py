"""What is known about one event."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    """A burst or a crash. Its times are in s, and count from the stretch's first sample."""

    time: float
    """When a burst's power first reaches half of its peak, or the middle of a jump in level."""
    duration: float
    """How long the power is over a tenth of its peak, or how long the level takes to jump."""
    kind: Literal["burst", "crash"]
    channels: tuple[int, ...]
    """The indices of the channels that see it, with the clearest first."""
    inversion_radius: float = math.nan
    """The R in m between a crash's falling and rising channels, or NaN if it is not known."""
    start: float = math.nan
    """The time at which `duration` begins."""
