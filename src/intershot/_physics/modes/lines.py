"""Finds the spectral lines that two channels or more show in one chunk."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from intershot._reader.view import View
from intershot.kernels.signal.line_background import line_background
from intershot.kernels.signal.preprocessing import MEDIAN_OF_UNIT_NOISE
from intershot.kernels.spec.arrays import Float64, Indices, batches

# Evidence is at least -log of the probability that noise stands out as far as a line does.
MIN_EVIDENCE = 3.0

# Contrast is the ratio of a bin's power to the background beside it.
_MIN_CONTRAST = 1.3
# Anything further below a channel's strongest bin is a side lobe of the window, or rounding.
_DYNAMIC_RANGE = 1e-10
_N_REFERENCES, _N_SAMPLE_CHANNELS = 3, 6
_MAX_LINES = 40


@dataclass(frozen=True, eq=False)
class Line:
    """A peak in one chunk's auto-power."""

    chunk: int
    centre: float
    """The frequency, in bins."""
    width: float
    """The width at half height, in bins."""
    core: range
    """The bins above half height."""
    evidence: float
    """A lower bound on -log of the probability that noise stands out as far."""
    variance: float
    """The largest variance in a channel that sees the line. Noise inflates it for a weak line."""
    variances: Float64
    """The variance above the background in each of the view's channels, or NaN where masked."""
    noise: Float64
    """The standard errors of `variances`."""
    references: Indices
    """The channels in which the line stands out most."""
    sample_channels: Indices
    """A few channels, spread evenly over those that see the line."""


def flank_bins(nfft: int) -> int:
    """Return how many bins on each side of a line its background is estimated from."""
    return max(8, nfft // 24)


def spread_evenly(values: Indices, most: int) -> Indices:
    """Pick at most `most` evenly spaced values, including the first and the last."""
    places: Indices = np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)
    return values[places]


def find_lines(view: View, chunks: Indices) -> Iterator[list[Line]]:
    """Yield each chunk's lines.

    Only the stored auto-power is used, since nothing else can be read fast enough for a whole shot.
    """
    shot, stored, nfft = view.shot, view.shot.stored_bins, view.segmenting.nfft
    # Detrending spoils bin 0, and the last of an even nfft has half the degrees of freedom.
    bins = range(max(1, stored.start), min(stored.stop, (nfft + 1) // 2))
    for batch in batches(len(chunks), len(view.rows) * len(stored)):
        powers = shot.auto_power(chunks[batch], view.rows)[..., bins.start - stored.start :]
        for chunk, power in zip(chunks[batch], powers[..., : len(bins)], strict=True):
            usable = np.flatnonzero(np.isfinite(power).all(axis=1) & power.any(axis=1))
            if len(usable) < 2 or len(bins) < 3:
                yield []
            else:
                yield _Spectrum(view, chunk, usable, bins, power[usable]).lines()


class _Spectrum:
    """One chunk's auto-power in the usable channels, with its background."""

    def __init__(
        self, view: View, chunk: int, usable: Indices, bins: range, power: Float64
    ) -> None:
        segmenting = view.shot.segmenting
        self._chunk, self._rows, self._first = int(chunk), view.rows[usable], bins.start
        self._usable, self._n_channels = usable, len(view.rows)
        self._bin_width, self._n_flank = view.bin_width, flank_bins(segmenting.nfft)
        self._n_averaged = n = float(segmenting.n_independent(view.shot.n_segments[chunk]))
        self._power = np.maximum(power, _DYNAMIC_RANGE * power.max(axis=1, keepdims=True))
        # Noise makes a valley this deep in one bin of a thousand.
        self._background = line_background(self._power, self._n_flank, n / gammaincinv(n, 1e-3))
        self._contrast = self._power / self._background
        # The highest contrast is left out, since what only one channel sees is pick-up.
        ranked = np.partition(self._contrast, -2, axis=0)
        self._second, self._mean = ranked[-2], ranked[:-1].mean(axis=0)

    def lines(self) -> list[Line]:
        """Return the lines that do not overlap, trying the bins with the most evidence first."""
        evidence = self._evidence(slice(None), self._n_averaged)
        is_free, found = evidence >= MIN_EVIDENCE, list[Line]()
        for at in np.argsort(-evidence)[: is_free.sum()].tolist():
            if is_free[at] and len(found) < _MAX_LINES:
                line = self._measure(at)
                core = line.core.start - self._first, line.core.stop - self._first
                is_free[max(0, core[0] - 1) : core[1] + 1] = False
                is_new = not any(set(line.core) & set(other.core) for other in found)
                if is_new and line.evidence >= MIN_EVIDENCE:
                    found.append(line)
        return found

    def _evidence(self, at: int | slice, n_averaged: float) -> Float64:
        """Return the evidence of the second-best channel or of the channels' mean, if that is more.

        Neither grows with the number of channels, since they may all share the same noise.
        """
        in_a_few = _log_likelihood_ratio(self._second[at], n_averaged, self._n_flank) - np.log(
            len(self._rows)
        )
        return np.asarray(
            np.maximum(in_a_few, _log_likelihood_ratio(self._mean[at], n_averaged, self._n_flank))
        )

    def _measure(self, at: int) -> Line:
        """Measure the line around one bin."""
        start = max(0, at - 2 * self._n_flank)
        near, contrast = slice(start, at + 2 * self._n_flank + 1), self._contrast[:, at]
        seeing = np.flatnonzero(contrast >= self._second[at] / 2)
        weights = np.minimum(contrast[seeing], self._second[at]) / self._power[seeing, at]
        profile = weights @ self._power[seeing, near]
        excess = profile - np.quantile(profile, 0.2)
        first, last = _half_height(excess, at - start)

        skirt = np.arange(max(0, first - 1), min(len(profile), last + 2))
        heights = np.maximum(excess[skirt], np.finfo(float).tiny)
        power = self._power[:, start + skirt]
        variances, noise = np.full((2, self._n_channels), np.nan)
        level = self._background[:, at]
        above = np.sum(power - level[:, None], axis=1) * self._bin_width
        # A tone beats with the noise, and neighbouring bins are far from independent.
        spread = np.maximum(2 * power / level[:, None] - 1, 1).sum(axis=1)
        variances[self._usable] = above
        noise[self._usable] = level * np.sqrt(2 * spread / self._n_averaged) * self._bin_width
        offset = self._first + start
        return Line(
            self._chunk,
            centre=offset + float(np.average(skirt, weights=heights)),
            width=last - first + 1,
            core=range(offset + first, offset + last + 1),
            evidence=float(self._evidence(at, self._effective_segments(profile))),
            variance=max(0.0, float(above[seeing].max())),
            variances=variances,
            noise=noise,
            references=self._rows[np.argsort(-contrast)[:_N_REFERENCES]],
            sample_channels=self._rows[spread_evenly(seeing, _N_SAMPLE_CHANNELS)],
        )

    def _effective_segments(self, profile: Float64) -> float:
        """Estimate from a spectrum's roughness how many segments it really averages.

        They are fewer than the chunk has if the noise comes in bursts.
        """
        if len(profile) < 8:
            return self._n_averaged
        curvature = np.diff(np.log(profile[::2]), 2)
        variance = (np.median(np.abs(curvature)) / MEDIAN_OF_UNIT_NOISE) ** 2 / 6
        if variance * self._n_averaged < 2.5:
            return self._n_averaged
        return float(min(self._n_averaged, max(0.5, 0.5 / variance)))


def _log_likelihood_ratio(contrast: ArrayLike, n_averaged: float, n_flank: int) -> Float64:
    """Test whether a bin's power is above a background that was estimated from one flank."""
    ratio, n, m = np.maximum(contrast, 1), n_averaged, n_averaged * n_flank / 4
    log_ratio = (n + m) * np.log((n * ratio + m) / (n + m)) - n * np.log(ratio)
    return np.where(ratio >= _MIN_CONTRAST, log_ratio, 0)


def _half_height(excess: Float64, peak: int) -> tuple[int, int]:
    """Return the first and the last bin of a peak at half height, climbing to its top first."""
    first = last = peak
    while True:
        half = excess[peak] / 2
        while first > 0 and excess[first - 1] > half:
            first -= 1
        while last < len(excess) - 1 and excess[last + 1] > half:
            last += 1
        highest = first + int(np.argmax(excess[first : last + 1]))
        if excess[highest] <= excess[peak]:
            return first, last
        first = last = peak = highest
