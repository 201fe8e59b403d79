"""A chunk's coherent activity, which the adaptive analysis finds without computing all pairs."""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import Array, Sum, loop, vector_kernel
from intershot.kernels.spec.pair_plan import Tiling
from intershot.kernels.spec.spectra import Spectra

N_REFERENCES = 3
"""The number of channels with which all others are compared, at each frequency."""


def coherent_activity(spectra: Spectra, is_usable: NDArray[np.bool_], bins: range) -> float:
    """Find the highest coherence, in `bins`, between a reference and any other usable channel.

    A bin's references are the channels in which it stands out most. That needs no geometry, and
    finds what only two channels see.
    """
    rows = np.flatnonzero(is_usable & spectra.has_spectrum)
    if len(rows) < 2 or not bins:
        return 0.0
    share = spectra.variance_share[rows]
    usual = np.median(share[:, bins.start : bins.stop], axis=1, keepdims=True)
    ranks = np.argsort(-share / np.maximum(usual, 1e-200), axis=0)
    references = rows[ranks[:N_REFERENCES]]  # (reference, frequency)

    n_groups, n_channels, *_, n_lanes = spectra.normalised.shape
    padded = np.pad(references, [(0, 0), (0, n_groups * n_lanes - share.shape[1])])
    # Every lane has its own reference, so those are gathered first.
    chosen = padded.reshape(-1, n_groups, 1, 1, n_lanes).swapaxes(0, 1)
    gathered = np.ascontiguousarray(np.take_along_axis(spectra.normalised, chosen, axis=1))

    squares = np.empty((len(references), n_channels, padded.shape[1]), np.float32)
    _squared_coherence(Tiling(n_lanes, 1, 1), gathered, spectra.normalised, squares)
    # A reference's coherence with itself is 1, and does not count.
    np.put_along_axis(squares, padded[:, np.newaxis], 0, axis=1)
    return min(1.0, float(np.sqrt(squares[:, rows, bins.start : bins.stop].max())))


@vector_kernel
def _squared_coherence(tiling: Tiling, references: Array, spectra: Array, out: Array) -> None:
    """Fill out[reference, channel, frequency] with the squared sum of (a + ib) conj(c + id)."""
    n_groups, n_channels, n_segments, _, _ = spectra.shape
    for group in loop(0, n_groups):
        for channel in loop(0, n_channels):
            for reference in loop(0, references.shape[1]):
                ac, bd, bc, ad = (Sum(tiling.n_lanes) for _ in range(4))
                for segment in loop(0, n_segments):
                    a, b = (references.load(group, reference, segment, part, 0) for part in (0, 1))
                    c, d = (spectra.load(group, channel, segment, part, 0) for part in (0, 1))
                    for total, product in ((ac, a * c), (bd, b * d), (bc, b * c), (ad, a * d)):
                        total.add(product)
                re, im = ac.value + bd.value, bc.value - ad.value
                out.store(re * re + im * im, reference, channel, group * tiling.n_lanes)
