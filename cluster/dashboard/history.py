"""The scheduler's memory of the runs' pulses. All of it is bounded."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from distributed import Scheduler, SchedulerPlugin

from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.engine.telemetry import TOPIC, SpectrogramColumn, TelemetryEvent

DELAY_BOUNDS_S = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, float("inf"))

_MAX_ENDED_SHOTS = 12
_MAX_COLUMNS = 2000
_MAX_SAMPLES = 2400
# A run that has been silent for this long has lost its actor.
_SILENCE_S = 10.0


@dataclass(frozen=True)
class Sample:
    """A shot's totals at one pulse."""

    elapsed: float
    input_bytes: int
    output_bytes: int
    delay: float
    """The longest since the last pulse, or NaN."""


@dataclass
class Totals:
    counts: Counter[str] = field(default_factory=Counter)
    stage_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    delay_seconds: float = 0.0

    def add(self, pulse: TelemetryEvent) -> None:
        self.counts.update(pulse.news.counts)
        self.delay_seconds += sum(pulse.news.delays)
        for stage, seconds in pulse.news.stage_seconds.items():
            self.stage_seconds[stage] += seconds


class ShotHistory:
    def __init__(self, pulse: TelemetryEvent) -> None:
        self.pulse, self.totals = pulse, Totals()
        self.began = self.heard = time.monotonic()
        self.samples: deque[Sample] = deque(maxlen=_MAX_SAMPLES)
        self.columns: deque[SpectrogramColumn] = deque(maxlen=_MAX_COLUMNS)

    @property
    def is_running(self) -> bool:
        return not self.pulse.has_ended and time.monotonic() - self.heard < _SILENCE_S

    def hear(self, pulse: TelemetryEvent) -> None:
        self.pulse, self.heard = pulse, time.monotonic()
        self.totals.add(pulse)
        self.columns.extend(pulse.news.columns)
        n_in, n_out = (self.totals.counts[f"{way}_bytes"] for way in ("input", "output"))
        delay = max(pulse.news.delays, default=np.nan)
        self.samples.append(Sample(self.heard - self.began, n_in, n_out, delay))


class RunHistory(SchedulerPlugin):
    name = TOPIC

    def __init__(self) -> None:
        self.shots: dict[str, ShotHistory] = {}
        """By store, oldest first."""
        self.totals = Totals()
        self.delay_counts = [0] * len(DELAY_BOUNDS_S)
        """How many delays were at most each bound."""

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        pulse = TelemetryEvent.decode(msg)
        if pulse.store not in self.shots or self.shots[pulse.store].pulse.has_ended:
            self.shots.pop(pulse.store, None)
            ended = [store for store, shot in self.shots.items() if not shot.is_running]
            for store in ended[:-_MAX_ENDED_SHOTS]:
                del self.shots[store]
            self.shots[pulse.store] = ShotHistory(pulse)
        self.shots[pulse.store].hear(pulse)
        self.totals.add(pulse)
        for place, bound in enumerate(DELAY_BOUNDS_S):
            self.delay_counts[place] += sum(delay <= bound for delay in pulse.news.delays)

    def n_now(self, state: str) -> int:
        """The chunks that are `waiting` or `in_flight`. Any thread may ask."""
        return sum(
            shot.pulse.chunks[state] for shot in self.shots.copy().values() if shot.is_running
        )


def history_of(scheduler: Scheduler) -> RunHistory | None:
    board = scheduler.plugins.get(RunHistory.name)
    return board if isinstance(board, RunHistory) else None


def backlog_of(scheduler: Scheduler) -> int:
    board = history_of(scheduler)
    return board.n_now("waiting") + board.n_now("in_flight") if board else 0
