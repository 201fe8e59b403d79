"""Frames wait a moment, so that a stop which they overtook still keeps them out of the shot."""

import time
from collections import deque
from collections.abc import Iterator

from intershot.pipelines.facility.messages import Frame, SlowValue
from intershot.pipelines.facility.reader import Offsets, Record

HOLD_S = 0.25
_MOST_BYTES = 2**26
_MOST_MESSAGES = 10_000


class Holding:
    def __init__(self) -> None:
        self._held: deque[tuple[Frame | SlowValue, Record, float]] = deque()
        self._n_bytes = 0

    def add(self, message: Frame | SlowValue, record: Record) -> None:
        self._held.append((message, record, time.monotonic()))
        self._n_bytes += len(record.value)

    def due(self, now_ms: float, *, is_live: bool) -> Iterator[tuple[Frame | SlowValue, Record]]:
        """By Kafka's clock in a backlog, and by ours when nothing more is there to read."""
        while self._held:
            message, record, since = self._held[0]
            is_full = self._n_bytes > _MOST_BYTES or len(self._held) > _MOST_MESSAGES
            has_waited = is_live and time.monotonic() - since > HOLD_S
            if not (is_full or has_waited or now_ms - record.time_ms > 1000 * HOLD_S):
                return
            self._held.popleft()
            self._n_bytes -= len(record.value)
            yield message, record

    def needed_records(self) -> Offsets:
        return {record.partition: record.offset for _, record, _ in reversed(self._held)}
