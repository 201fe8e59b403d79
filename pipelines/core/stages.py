"""The stages of a chunk's way, and a stopwatch for them."""

import time
from typing import NamedTuple

STAGES = ("receive", "wait", "read", "stft", "pairs", "write")


class Lap(NamedTuple):
    start: float
    """In seconds since 1970, which all nodes agree on."""
    seconds: float
    cpu_seconds: float = 0.0
    n_bytes: int = 0


class Stopwatch:
    """Belongs to one thread. A stage that comes round again adds to its lap."""

    def __init__(self) -> None:
        self.laps: dict[str, Lap] = {}
        self._clocks = _read_clocks()

    def lap(self, stage: str, n_bytes: int = 0) -> Lap:
        (start, then, cpu_then), self._clocks = self._clocks, _read_clocks()
        _, now, cpu_now = self._clocks
        before = self.laps.get(stage, Lap(start, 0.0))
        self.laps[stage] = Lap(
            before.start,
            before.seconds + now - then,
            before.cpu_seconds + cpu_now - cpu_then,
            before.n_bytes + n_bytes,
        )
        return self.laps[stage]


def _read_clocks() -> tuple[float, float, float]:
    return time.time(), time.monotonic(), time.thread_time()
