"""What a run records of its own speed: events for the dashboard, and timings for its store."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.errors import RunStoppedError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.core.stages import STAGES, Lap
from intershot.pipelines.store.timings import TimingsWriter

TOPIC = "intershot"
SILENCE_S = 10.0
"""A run that has sent no event for this long has lost its actor."""

_MAX_BINS = 300
_TIMINGS_INTERVAL_S = 5.0


@dataclass(frozen=True)
class SpectrogramColumn:
    """One chunk's part of the live spectrogram."""

    t_start: float
    duration: float
    band: tuple[float, float]
    """The outer edges of its bins, in Hz."""
    decibels: bytes
    """The power in each bin, as the bytes of float16 values."""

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
        """Average the power over the unflagged channels. Without any, the column is NaN."""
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
    """What has happened since the last event."""

    counts: Counter[str] = field(default_factory=Counter)
    """The chunks `received`, `done` and `lost`, and the `input_bytes` and `output_bytes`."""
    stage_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    delays: list[float] = field(default_factory=list)
    """The seconds from each chunk's arrival until it was durably marked done."""
    columns: list[SpectrogramColumn] = field(default_factory=list)


@dataclass(frozen=True)
class TelemetryEvent:
    """What an ingest actor tells the Dask scheduler four times a second."""

    store: str
    n_chunks: int | None
    chunks: dict[str, int]
    """How many of the store's chunks are `received`, `waiting`, `in_flight`, `done` and `lost`."""
    has_ended: bool
    update: TelemetryUpdate

    def encode(self) -> dict[str, Any]:
        """Convert to plain values, which are all that Dask's events can carry."""
        columns = [vars(column) for column in self.update.columns]
        update = vars(self.update) | {"counts": dict(self.update.counts), "columns": columns}
        return {"telemetry": vars(self) | {"update": update}}

    @classmethod
    def decode(cls, message: dict[str, Any]) -> "TelemetryEvent":
        fields, update = message["telemetry"], message["telemetry"]["update"]
        columns = [SpectrogramColumn(**column) for column in update["columns"]]
        update = TelemetryUpdate(
            **update | {"counts": Counter(update["counts"]), "columns": columns}
        )
        return cls(**fields | {"update": update})


class Telemetry:
    """Collects the measurements of one ingest actor, from any of its threads."""

    def __init__(
        self,
        store: Path,
        staging: Path,
        address: str,
        send: Callable[[dict[str, Any]], None],
        listener: Listener,
    ) -> None:
        """`address` is that of the actor's worker, and `send` takes an event to the scheduler."""
        self._store, self._address, self._send, self._listener = store, address, send, listener
        self.timings = TimingsWriter(store, staging)
        self._next_timings = time.monotonic() + _TIMINGS_INTERVAL_S
        self._update, self._lock = TelemetryUpdate(), threading.Lock()
        self._n_lost_published = 0

    def chunk_received(self, index: int, lap: Lap, worker: str | None = None) -> None:
        """Note a raw write, which was the actor's own unless the `worker` of a task is given."""
        with self._lock:
            self._update.counts.update(received=1, input_bytes=lap.n_bytes)
            self._update.stage_seconds["receive"] += lap.seconds
        self.timings.record(index, {"receive": lap}, worker or self._address)

    def spectrum_found(self, column: SpectrogramColumn) -> None:
        with self._lock:
            self._update.columns.append(column)

    def chunk_committed(self, arrived: float, laps: dict[str, Lap]) -> None:
        with self._lock:
            update = self._update
            update.counts.update(done=1, output_bytes=laps["write"].n_bytes)
            for stage, lap in laps.items():
                update.stage_seconds[stage] += lap.seconds
            update.delays.append(time.monotonic() - arrived)

    def publish(
        self,
        progress: Progress,
        *,
        n_received: int,
        n_waiting: int,
        n_in_flight: int,
        has_ended: bool,
    ) -> None:
        """Send the scheduler the run's state, and what has happened since the last event."""
        with self._lock:
            update, self._update = self._update, TelemetryUpdate()
        update.counts.update(lost=progress.n_lost - self._n_lost_published)
        self._n_lost_published = progress.n_lost
        chunks = {
            "received": n_received,
            "waiting": n_waiting,
            "in_flight": n_in_flight,
            "done": progress.n_done,
            "lost": progress.n_lost,
        }
        event = TelemetryEvent(str(self._store), progress.n_chunks, chunks, has_ended, update)
        self._send(event.encode())

    @property
    def timings_are_due(self) -> bool:
        return time.monotonic() >= self._next_timings

    def save_timings(self, n_chunks: int) -> None:
        """Write the timings to the store. If that fails, the run goes on without them."""
        if self._next_timings == math.inf:
            return
        self._next_timings = time.monotonic() + _TIMINGS_INTERVAL_S
        try:
            self.timings.flush(n_chunks)
        except (OSError, ValueError, KeyError, RunStoppedError) as error:
            self._next_timings = math.inf
            self._listener.warn(f"This run's timings are no longer kept: {describe(error)}.")
