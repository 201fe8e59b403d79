"""What a run tells the Dask scheduler of itself, a few times a second, for the dashboard."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.stages import STAGES, Lap

TOPIC = "intershot"

_MAX_BINS = 300


@dataclass(frozen=True)
class SpectrogramColumn:
    """One chunk's part of the live spectrogram."""

    t_start: float
    duration: float
    band: tuple[float, float]
    """The outer edges of its bins, in Hz."""
    decibels: bytes
    """float16."""

    @classmethod
    def of(
        cls,
        auto_power: NDArray[np.float64],
        is_flagged: NDArray[np.bool_],
        t_start: float,
        duration: float,
        first_hz: float,
        step_hz: float,
    ) -> "SpectrogramColumn":
        """The mean over the healthy channels. Before the plasma there are none, and it is NaN."""
        chosen = np.isfinite(auto_power[:, 0]) & ~is_flagged
        n_merged = -(-auto_power.shape[1] // _MAX_BINS)
        with np.errstate(all="ignore"):  # no spectrum is NaN, and no power -inf
            mean = auto_power[chosen].sum(axis=0) / chosen.sum()
            peaks = np.maximum.reduceat(mean, range(0, len(mean), n_merged))
            decibels = (10 * np.log10(peaks)).astype(np.float16)
        low = first_hz - step_hz / 2
        band = low, low + len(peaks) * n_merged * step_hz
        return cls(t_start, duration, band, decibels.tobytes())


@dataclass
class TelemetryUpdate:
    """What has happened since the last pulse."""

    counts: Counter[str] = field(default_factory=Counter)
    """Of the chunks `received`, `done` and `lost`, and of `input_bytes` and `output_bytes`."""
    stage_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    delays: list[float] = field(default_factory=list)
    """For each chunk, from its arrival until it was durably marked done."""
    columns: list[SpectrogramColumn] = field(default_factory=list)


@dataclass(frozen=True)
class TelemetryEvent:
    store: str
    n_chunks: int | None
    chunks: dict[str, int]
    """How many of the store's are `received`, `waiting`, `in_flight`, `done` and `lost`."""
    has_ended: bool
    news: TelemetryUpdate

    def encode(self) -> dict[str, Any]:
        """Dask's events take only plain values."""
        columns = [vars(column) for column in self.news.columns]
        news = vars(self.news) | {"counts": dict(self.news.counts), "columns": columns}
        return {"pulse": vars(self) | {"news": news}}

    @classmethod
    def decode(cls, message: dict[str, Any]) -> "TelemetryEvent":
        fields, news = message["pulse"], message["pulse"]["news"]
        columns = [SpectrogramColumn(**column) for column in news["columns"]]
        news = TelemetryUpdate(**news | {"counts": Counter(news["counts"]), "columns": columns})
        return cls(**fields | {"news": news})


class TelemetryCollector:
    """Collects the news from any thread. Its times are all from this process's clock."""

    def __init__(self) -> None:
        self._news, self._lock = TelemetryUpdate(), threading.Lock()

    def received(self, lap: Lap) -> None:
        with self._lock:
            self._news.counts.update(received=1, input_bytes=lap.n_bytes)
            self._news.stage_seconds["receive"] += lap.seconds

    def done(self, arrived: float, laps: dict[str, Lap], column: SpectrogramColumn) -> None:
        with self._lock:
            news = self._news
            news.counts.update(done=1, output_bytes=laps["write"].n_bytes)
            for stage, lap in laps.items():
                news.stage_seconds[stage] += lap.seconds
            news.delays.append(time.monotonic() - arrived)
            news.columns.append(column)

    def lost(self, n_chunks: int) -> None:
        with self._lock:
            self._news.counts.update(lost=n_chunks)

    def take(self) -> TelemetryUpdate:
        with self._lock:
            news, self._news = self._news, TelemetryUpdate()
        return news
