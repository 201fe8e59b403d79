"""Count the chunks that wait for a worker, by which the autoscaler sizes an adaptive cluster."""

import time
from typing import Any

from distributed import SchedulerPlugin

from intershot.pipelines.engine.telemetry import SILENCE_S, TOPIC, TelemetryEvent


class BacklogCounter(SchedulerPlugin):
    """Follows the telemetry of every run on a scheduler, whether or not a dashboard does too."""

    name = "intershot-backlog"

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, int]] = {}
        """By the path of each running shot's store, when it last reported, and its backlog."""

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        event = TelemetryEvent.decode(msg)
        if event.has_ended:
            self._latest.pop(event.store, None)
        else:
            n_chunks = event.chunks["waiting"] + event.chunks["in_flight"]
            self._latest[event.store] = time.monotonic(), n_chunks

    def count(self) -> int:
        """Count the chunks that are received and not yet analysed. Any thread may call it."""
        since = time.monotonic() - SILENCE_S
        return sum(n_chunks for at, n_chunks in self._latest.copy().values() if at > since)
