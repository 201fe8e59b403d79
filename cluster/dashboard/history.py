"""Keep a bounded history of the runs' telemetry on the scheduler.

The dashboard's page and the Prometheus metrics read it.
"""

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from distributed import Scheduler, SchedulerPlugin

from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.engine.telemetry import SILENCE_S, TOPIC, SpectrogramColumn, TelemetryEvent

DELAY_BOUNDS_S = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, float("inf"))
"""The upper bounds of the buckets in the histogram of delays."""

_MAX_ENDED_SHOTS = 12
_MAX_COLUMNS = 2000
_MAX_SAMPLES = 2400


@dataclass(frozen=True)
class Sample:
    """A shot's totals at the time of one telemetry event."""

    elapsed: float
    """Seconds since the shot's first event."""
    input_bytes: int
    output_bytes: int
    delay: float
    """The longest delay, in s, of the chunks done since the previous event, or NaN if none was."""


@dataclass
class Totals:
    """The sums of the counts and times in a series of telemetry events."""

    counts: Counter[str] = field(default_factory=Counter)
    stage_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    delay_seconds: float = 0.0

    def add(self, event: TelemetryEvent) -> None:
        update = event.update
        self.counts.update(update.counts)
        self.delay_seconds += sum(update.delays)
        for stage, seconds in update.stage_seconds.items():
            self.stage_seconds[stage] += seconds


class ShotHistory:
    """One shot's latest event and totals, and the recent values that the page plots."""

    def __init__(self, event: TelemetryEvent) -> None:
        self.latest = event
        self.totals = Totals()
        self.began_at = self.updated_at = time.monotonic()
        self.samples: deque[Sample] = deque(maxlen=_MAX_SAMPLES)
        self.columns: deque[SpectrogramColumn] = deque(maxlen=_MAX_COLUMNS)

    @property
    def is_running(self) -> bool:
        return not self.latest.has_ended and time.monotonic() - self.updated_at < SILENCE_S

    def add(self, event: TelemetryEvent) -> None:
        self.latest, self.updated_at = event, time.monotonic()
        self.totals.add(event)
        self.columns.extend(event.update.columns)
        elapsed, counts = self.updated_at - self.began_at, self.totals.counts
        delay = max(event.update.delays, default=np.nan)
        self.samples.append(Sample(elapsed, counts["input_bytes"], counts["output_bytes"], delay))


class RunHistory(SchedulerPlugin):
    """Collects the telemetry events of every run on this scheduler."""

    name = TOPIC

    def __init__(self) -> None:
        self.shots: dict[str, ShotHistory] = {}
        """The shots by the path of their store, oldest first."""
        self.totals = Totals()
        self.delay_counts = [0] * len(DELAY_BOUNDS_S)
        """How many delays were at most each bound."""

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        event = TelemetryEvent.decode(msg)
        if event.store not in self.shots or self.shots[event.store].latest.has_ended:
            self.shots.pop(event.store, None)
            ended = [store for store, shot in self.shots.items() if not shot.is_running]
            for store in ended[:-_MAX_ENDED_SHOTS]:
                del self.shots[store]
            self.shots[event.store] = ShotHistory(event)
        self.shots[event.store].add(event)
        self.totals.add(event)
        for bucket, bound in enumerate(DELAY_BOUNDS_S):
            self.delay_counts[bucket] += sum(delay <= bound for delay in event.update.delays)

    def count_chunks(self, state: str) -> int:
        """Count the running shots' chunks in a state, such as `waiting`. Any thread may call it."""
        return sum(
            shot.latest.chunks[state] for shot in self.shots.copy().values() if shot.is_running
        )


def history_of(scheduler: Scheduler) -> RunHistory | None:
    history = scheduler.plugins.get(RunHistory.name)
    return history if isinstance(history, RunHistory) else None
