"""Compiles the search's kernels, so that the first report does not wait for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._physics.search import search
from intershot._physics.search.reduction import Signal


def search_once(samples: NDArray[Any]) -> None:
    n_channels, n_samples = samples.shape
    signal = Signal(
        n_channels,
        n_samples,
        sample_rate=1e5,
        t_start=0.0,
        read=lambda start, stop: samples[:, start:stop].copy(),
        gains=lambda *_: np.ones(n_channels),
        is_dead=lambda nodes: np.zeros((len(nodes), n_channels), bool),
    )
    search([signal], None)


if __name__ == "__main__":
    wave = 100 * np.sin(np.arange(20_000) / 5) + np.random.default_rng(0).normal(0, 10, (2, 20_000))
    for dtype in (np.int16, np.float32, np.float64):
        search_once(wave.astype(dtype))
