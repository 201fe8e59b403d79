"""Compiles the search's kernels, so that the first report does not wait for them."""

import numpy as np
from numpy.typing import DTypeLike

from intershot._physics.search import search
from intershot._physics.search.reduction import Signal


def search_once(dtype: DTypeLike) -> None:
    """Search a small shot of this type, with a mode that has a start to track."""
    at, noise = np.arange(20_000), np.random.default_rng(0).normal(0, 5, (2, 20_000))
    samples = (60 + 30 * np.sin(at / 5) * (at > 5000) + noise).astype(dtype)
    signal = Signal(
        len(samples),
        len(at),
        sample_rate=1e5,
        t_start=0.0,
        read=lambda start, stop: samples[:, start:stop].copy(),
        gains=lambda *_: np.ones(len(samples)),
        is_dead=lambda nodes: np.zeros((len(nodes), len(samples)), bool),
    )
    search([signal], None)
    signal.read_averaged(0, 1000, 1000)  # Only a large shot needs this.


if __name__ == "__main__":
    for dtype in (np.int16, np.float32, np.float64):
        search_once(dtype)
