"""A shot's `f144` values, on their way into the store."""

import numpy as np

from intershot.pipelines.facility.messages import SlowValue
from intershot.pipelines.facility.shot_marks import ShotMarks
from intershot.pipelines.live.feed import KeepsSlowValues, Sink
from intershot.pipelines.observer import Listener
from intershot.pipelines.store.slow_values import MAX_READINGS, Reading

_MOST_WAITING = 50_000


class SlowBuffer:
    def __init__(self, sink: Sink, marks: ShotMarks, listener: Listener) -> None:
        self._zero_ns, self._listener = marks.zero_ns, listener
        self._writer = None
        if isinstance(sink, KeepsSlowValues):
            self._writer = sink.slow_values(marks.time_zero)
        self._waiting: list[Reading] = []
        self._has_warned = False

    def add(self, message: SlowValue) -> None:
        time = (message.time_ns - self._zero_ns) / 1e9
        for place, value in np.ndenumerate(message.values):
            name = message.source + "".join(f"[{it}]" for it in place)
            self._waiting.append(Reading(name, time, float(value)))
        if len(self._waiting) >= _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        readings, self._waiting = self._waiting, []
        n_refused = self._writer.add(readings) if self._writer else len(readings)
        if n_refused and not self._has_warned:
            self._has_warned = True
            reason = f"a store keeps {MAX_READINGS:,}" if self._writer else "a relay carries none"
            self._listener.warn(f"Slow values are left out from here on, since {reason}.")
