"""A chunk's coherent activity, for a small part of the cost of all pairs."""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.arrays import Float32, Indices
from intershot.kernels.jit import kernel
from intershot.kernels.spectra import Spectra

N_REFERENCES = 3


def coherent_activity(spectra: Spectra, is_usable: NDArray[np.bool_], bins: range) -> float:
    """The highest coherence, in `bins`, between a reference and any other usable channel.

    A bin's references are the channels in which it stands out most. That needs no geometry, and
    finds what only two channels see.
    """
    rows = np.flatnonzero(is_usable & np.isfinite(spectra.variance))
    if len(rows) < 2 or not bins:
        return 0.0
    share = spectra.variance_share[rows]
    usual = np.median(share[:, bins.start : bins.stop], axis=1, keepdims=True)
    ranks = np.argsort(-share / np.maximum(usual, 1e-200), axis=0)
    references = np.ascontiguousarray(rows[ranks[:N_REFERENCES]])
    highest = _highest_square(spectra.normalised, rows, references, bins.start, bins.stop)
    return min(1.0, float(np.sqrt(highest)))


@kernel
def _highest_square(
    spectra: Float32, rows: Indices, references: Indices, first: int, stop: int
) -> float:
    _, _, n_segments, _, n_lanes = spectra.shape
    # Every lane has its own reference, so those are gathered to keep the inner loop contiguous.
    x = np.zeros((n_segments, 2, n_lanes), np.float32)
    sums = np.empty((2, n_lanes), np.float32)
    highest = 0.0
    for group in range(first // n_lanes, (stop - 1) // n_lanes + 1):
        lanes = range(max(0, first - group * n_lanes), min(n_lanes, stop - group * n_lanes))
        for reference in references[:, group * n_lanes :]:
            for lane in lanes:
                for segment in range(n_segments):
                    for part in range(2):
                        x[segment, part, lane] = spectra[
                            group, reference[lane], segment, part, lane
                        ]
            for channel in rows:
                y = spectra[group, channel]
                sums[:] = 0
                for segment in range(n_segments):
                    for lane in range(n_lanes):
                        a, b = x[segment, 0, lane], x[segment, 1, lane]
                        c, d = y[segment, 0, lane], y[segment, 1, lane]
                        sums[0, lane] += a * c + b * d
                        sums[1, lane] += b * c - a * d
                for lane in lanes:
                    if reference[lane] != channel:
                        highest = max(highest, sums[0, lane] ** 2 + sums[1, lane] ** 2)
    return highest
