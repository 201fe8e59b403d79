"""Measure on each worker its stages' times, its traffic with other workers and its memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil
from distributed import Worker

from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.system.dask_internals import TransferLog
from intershot.pipelines.system.worker import ComputeLock

COMPUTING = ("facets", "columns", "contributions", "degrid", "check")
STAGES = (*COMPUTING, "write")
"""The stages of a worker's threads. Its event loop has two more, `send` and `receive`."""


@dataclass
class Reading:
    """What one worker has measured since its last reading."""

    worker: str
    laps: list[tuple[str, Lap]] = field(default_factory=list)
    peak_bytes: int = 0
    """The most resident memory that its process had."""


class Meter:
    """Collects one worker's measurements from all its threads."""

    def __init__(self, worker: Worker) -> None:
        self._transfers, self._process = TransferLog(worker), psutil.Process()
        self._lock = threading.Lock()
        self._reading = Reading(worker.address)

    @contextmanager
    def computing(self, stage: str) -> Iterator[None]:
        """Wait for the worker's core, and time the block from then on."""
        with ComputeLock() as core:
            core.acquire()
            watch = Stopwatch()
            yield
            self.note(stage, watch.lap(stage))

    def note(self, stage: str, lap: Lap) -> None:
        with self._lock:
            self._reading.laps.append((stage, lap))

    def sample(self) -> None:
        """Look at the memory, and copy the transfers from Dask's log before it forgets them."""
        with self._lock:
            reading = self._reading
            reading.peak_bytes = max(reading.peak_bytes, self._process.memory_info().rss)
            for direction, start, seconds, n_bytes in self._transfers.read_new():
                reading.laps.append((direction, Lap(start, seconds, n_bytes=n_bytes)))

    def read(self) -> Reading:
        self.sample()
        with self._lock:
            reading, self._reading = self._reading, Reading(self._reading.worker)
        return reading
