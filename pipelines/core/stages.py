"""The stages of a chunk's way, and a stopwatch for them."""

import time
from typing import NamedTuple

STAGES = ("receive", "wait", "read", "stft", "pairs", "write")


class Lap(NamedTuple):
    """The time that one chunk spent in one stage."""

    start: float
    """When the stage began, in seconds since 1970, on which all nodes agree."""
    seconds: float
    cpu_seconds: float = 0.0
    n_bytes: int = 0

    def plus(self, other: "Lap") -> "Lap":
        """Add the times and the bytes of another turn in the same stage."""
        seconds, cpu_seconds = self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds
        return Lap(self.start, seconds, cpu_seconds, self.n_bytes + other.n_bytes)


class Stopwatch:
    """Times the stages on one thread. A stage that occurs again adds to its lap."""

    def __init__(self) -> None:
        self.laps: dict[str, Lap] = {}
        self._clocks = _read_clocks()

    def lap(self, stage: str, n_bytes: int = 0) -> Lap:
        """Count the time since the last call towards this stage."""
        (start, then, cpu_then), self._clocks = self._clocks, _read_clocks()
        _, now, cpu_now = self._clocks
        lap = Lap(start, now - then, cpu_now - cpu_then, n_bytes)
        self.laps[stage] = self.laps[stage].plus(lap) if stage in self.laps else lap
        return self.laps[stage]


def _read_clocks() -> tuple[float, float, float]:
    return time.time(), time.monotonic(), time.thread_time()
