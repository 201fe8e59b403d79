"""Find a shot's events: bursts such as ELMs, and sawtooth crashes.

`bins` reduces the samples to short bins. `candidates` proposes the moments at which two or more
channels stand out from the time on both sides. `bursts` then judges each rise in power from its raw
samples, and `steps` judges each jump in level.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._physics.events.bins import FASTEST_S, BinCollector
from intershot._physics.events.bursts import Read, find_bursts
from intershot._physics.events.event import Event
from intershot._physics.events.steps import find_steps
from intershot.kernels.spec.arrays import Float64

__all__ = ["Event", "EventFinder"]


class EventFinder:
    """Collects the blocks of one gapless stretch of samples, and then finds its events."""

    def __init__(self, n_channels: int, n_samples: int, sample_rate: float) -> None:
        self._collector = BinCollector(n_channels, n_samples, sample_rate)

    def add(self, start: int, samples: NDArray[Any]) -> None:
        """Take the block of finite raw samples, with axes (channel, sample), at sample `start`.

        Blocks start at multiples of 10,000 samples. They may come in any order, and from several
        threads at once.
        """
        self._collector.add(start, samples)

    def events(self, read: Read, radii: Float64 | None) -> list[Event]:
        """Return the events in time order, once every block has been added.

        `read(start, stop)` gives raw samples again. `radii` is each channel's R in m, with NaN
        where it is unknown.
        """
        bins = self._collector.finish()
        wide = bins.widened(FASTEST_S)
        if radii is None:
            radii = np.full(bins.n_channels, np.nan)
        bursts = find_bursts(bins, wide, read)
        steps = find_steps(wide, np.asarray(radii, np.float64), bursts)
        crashes = [step for step in steps if step.kind == "crash"]
        others = [step for step in steps if step.kind != "crash"]
        # A crash often has a burst with it, and a burst a step. The one that says more is kept.
        events: list[Event] = []
        spans = np.empty((0, 2))
        for event in (*crashes, *bursts, *others):
            start, end = event.start - bins.pause_s, event.start + event.duration + bins.pause_s
            same = np.flatnonzero((spans[:, 0] < end) & (spans[:, 1] > start))
            if len(same):
                kept = events[same[0]]
                channels = tuple(dict.fromkeys(kept.channels + event.channels))
                events[same[0]] = dataclasses.replace(kept, channels=channels)
            else:
                events.append(event)
                spans = np.vstack([spans, [event.start, event.start + event.duration]])
        return sorted(events, key=lambda event: event.time)
