"""Complex cross-spectra with their weights, and the statistics that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from intershot.kernels.spec.arrays import Complex128, Float64, Indices


@dataclass(frozen=True)
class CrossSpectra:
    """The spectra are (time, pair, frequency), and NaN where a pair has no segment."""

    cross: Complex128
    ref_power: Float64
    cmp_power: Float64
    n_segments: Float64
    """(time, pair)."""
    n_independent: Float64
    """(time, pair): what those are worth, given their overlap."""
    times: Float64
    """(time, 2): start and end."""

    @property
    def coherence(self) -> Float64:
        with np.errstate(invalid="ignore", divide="ignore"):  # no power, no coherence
            ratio = np.abs(self.cross) / (np.sqrt(self.ref_power) * np.sqrt(self.cmp_power))
        return np.asarray(np.minimum(ratio, 1))

    @property
    def phase(self) -> Float64:
        has_power = (self.ref_power > 0) & (self.cmp_power > 0)
        return np.where(has_power, np.angle(self.cross), np.nan)

    def correlation(self, bins: range, nfft: int, lags: Indices) -> Float64:
        """(time, pair, lag) of the signals' parts in these bins, which are the spectra's."""
        two_sided = np.zeros((*self.cross.shape[:2], nfft // 2 + 1), complex)
        two_sided[..., bins.start : bins.stop] = self.cross
        two_sided[..., 1 : (nfft + 1) // 2] /= 2
        scale = np.sqrt(self.ref_power.sum(axis=-1)) * np.sqrt(self.cmp_power.sum(axis=-1))
        with np.errstate(invalid="ignore", divide="ignore"):
            values = np.fft.irfft(two_sided, nfft, norm="forward")[..., lags] / scale[..., None]
        return np.asarray(values)


def concatenate(parts: Iterable[CrossSpectra]) -> CrossSpectra:
    listed = list(parts)
    names = [field.name for field in fields(CrossSpectra)]
    return CrossSpectra(*(np.concatenate([getattr(it, name) for it in listed]) for name in names))


def average(parts: Iterable[CrossSpectra]) -> CrossSpectra:
    """The mean over all segments, as one time. Only one part is in memory."""
    totals: list[Complex128 | Float64 | float] = [0.0] * 5
    start, end = np.inf, -np.inf
    for part in parts:
        weights = part.n_segments[..., None]
        spectra = (part.cross, part.ref_power, part.cmp_power)
        # The variance of a weighted mean, in units of one segment's.
        spread = part.n_segments**2 / np.maximum(part.n_independent, 1)
        terms = [
            *(np.where(weights > 0, it * weights, 0) for it in spectra),
            part.n_segments,
            spread,
        ]
        totals = [
            total + term.sum(axis=0, keepdims=True)
            for total, term in zip(totals, terms, strict=True)
        ]
        start, end = min(start, part.times[0, 0]), max(end, part.times[-1, 1])
    cross, ref_power, cmp_power, n_segments, spread = map(np.asarray, totals)
    share = 1 / np.where(n_segments > 0, n_segments, np.nan)[..., None]
    n_independent = n_segments**2 / np.maximum(spread, 1)
    means = cross * share, ref_power * share, cmp_power * share
    return CrossSpectra(*means, n_segments, n_independent, np.array([[start, end]]))
