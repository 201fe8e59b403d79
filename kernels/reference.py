"""The whole computation in plain float64 NumPy: segments, STFT, cross-spectra and statistics.

The reader uses it for whatever a store does not hold. The tests compare it with SciPy, and the
compiled kernels with it. X is the STFT of a pair's ref channel and Y that of its cmp channel, and
the cross-spectrum S is the mean of X conj(Y) over the segments.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.spec.arrays import Complex128, Float64, Indices, batches
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import Axes, Statistic

# Pairs are taken a few at a time, so that the temporaries stay in cache.
_VALUES_PER_PRODUCT = 2**17
_VALUES_PER_FORMULA = 2**16
_BUFFER_VALUES = 256

Products: TypeAlias = tuple[Complex128, Float64]
"""Some pairs' cross-spectra as (pair, bin), and their channels' powers as (channel, bin)."""


@dataclass(frozen=True)
class CrossSpectra:
    """The mean spectra of some pairs at some times, as one-sided densities.

    The spectra are (time, pair, frequency), and NaN where a pair has no segment.
    """

    cross: Complex128
    ref_power: Float64
    cmp_power: Float64
    n_segments: Float64
    """The number of segments in each mean, as (time, pair)."""
    n_independent: Float64
    """The number of independent segments that those are worth, given their overlap."""
    times: Float64
    """The start and the end of each time in s, as (time, 2)."""

    @property
    def coherence(self) -> Float64:
        """The coherence abs(S) / sqrt(Sxx Syy), which is not squared."""
        with np.errstate(invalid="ignore", divide="ignore"):  # a bin without power gives NaN
            ratio = np.abs(self.cross) / (np.sqrt(self.ref_power) * np.sqrt(self.cmp_power))
        return np.asarray(np.minimum(ratio, 1))

    @property
    def phase(self) -> Float64:
        """The angle of S, which is positive when cmp lags ref, and NaN without power."""
        has_power = (self.ref_power > 0) & (self.cmp_power > 0)
        return np.where(has_power, np.angle(self.cross), np.nan)

    def correlation(self, bins: range, nfft: int, lags: Indices) -> Float64:
        """Compute the correlation coefficient as (time, pair, lag).

        `bins` says which bins the spectra hold. All others count as zero.
        """
        two_sided = np.zeros((*self.cross.shape[:2], nfft // 2 + 1), complex)
        two_sided[..., bins.start : bins.stop] = self.cross
        two_sided[..., 1 : (nfft + 1) // 2] /= 2
        scale = np.sqrt(self.ref_power.sum(axis=-1)) * np.sqrt(self.cmp_power.sum(axis=-1))
        with np.errstate(invalid="ignore", divide="ignore"):
            values = np.fft.irfft(two_sided, nfft, norm="forward")[..., lags] / scale[..., None]
        return np.asarray(values)


def pair_statistic(
    statistic: Statistic, signal: Float64, ref: Indices, cmp: Indices, axes: Axes
) -> Float64:
    """Compute a statistic of (channel, sample) for the pairs (ref[k], cmp[k]), as (pair, ...)."""
    stft = transform(signal, axes.segmenting, axes.bins)
    if statistic.from_spectra is not None:
        spectra = cross_spectra(stft, ref, cmp, axes.segmenting)
        return np.asarray(apply_to_spectra(statistic, spectra, axes)[0])
    is_usable = np.asarray(np.isfinite(stft).all(axis=(1, 2)))
    return apply_to_segments(statistic, stft, is_usable, ref, cmp, axes)


def transform(signal: Float64, segmenting: Segmenting, bins: range) -> Complex128:
    """Compute the STFT of (channel, sample), as (channel, segment, bin).

    It is scaled so that the mean of X conj(Y) over the segments is the one-sided density.
    """
    stft = _plain_transform(signal, segmenting)
    return np.asarray(stft[..., bins.start : bins.stop] * _density_gains(segmenting)[bins])


def mean_products(signal: Float64, ref: Indices, cmp: Indices, segmenting: Segmenting) -> Products:
    """Compute the one-sided densities of (channel, sample), as means over all its segments."""
    stft = _plain_transform(signal, segmenting)
    scale = _density_gains(segmenting) ** 2 / stft.shape[1]
    parts = stft.view(float)
    squares = np.einsum("csf,csf->cf", parts, parts)
    cross = [np.vecdot(stft[y].T, stft[x].T) for x, y in zip(ref, cmp, strict=True)]
    return np.array(cross) * scale, (squares[:, ::2] + squares[:, 1::2]) * scale


def transform_bins(signal: Float64, segmenting: Segmenting, bins: Indices) -> Complex128:
    """Compute what `transform` does by a matrix product, several times faster for a few bins."""
    turns = np.outer(bins, np.arange(segmenting.nfft)) / segmenting.nfft
    waves = np.exp(-2j * np.pi * turns) * segmenting.window * _density_gains(segmenting)[bins, None]
    # Detrending is a symmetric projection, so it can be done to the waves instead of the signal.
    real, imag = (_detrended_segments(part, segmenting)[:, 0] for part in (waves.real, waves.imag))
    matrix = np.ascontiguousarray((real + 1j * imag).T).view(float)
    segments = _segments(signal, segmenting)
    return np.array([np.ascontiguousarray(row) @ matrix for row in segments]).view(complex)


def cross_spectra(
    stft: Complex128,
    ref: Indices,
    cmp: Indices,
    segmenting: Segmenting,
    times: Float64 | None = None,
) -> CrossSpectra:
    """Average each pair's products over the segments that are finite in both its channels.

    The result has one time, which `times` labels. Other segments are zeroed in `stft` itself.
    """
    is_valid = np.isfinite(stft[..., 0])
    stft[~is_valid] = 0
    power = stft.real**2 + stft.imag**2
    is_shared = (is_valid[ref] & is_valid[cmp]).astype(float)
    cross = np.empty((len(ref), stft.shape[2]), complex)
    ref_power, cmp_power = np.empty((2, *cross.shape))
    for pairs in batches(len(ref), stft[0].size, _VALUES_PER_PRODUCT):
        refs, cmps, weights = ref[pairs], cmp[pairs], is_shared[pairs, None]
        cross[pairs] = np.einsum("psf,psf->pf", stft[refs], stft[cmps].conj())
        ref_power[pairs] = (weights @ power[refs])[:, 0]
        cmp_power[pairs] = (weights @ power[cmps])[:, 0]
    counts = is_shared.sum(axis=1)
    share = 1 / np.where(counts > 0, counts, np.nan)[None, :, None]
    return CrossSpectra(
        cross=np.asarray(cross * share, complex),
        ref_power=ref_power * share,
        cmp_power=cmp_power * share,
        n_segments=counts[None],
        n_independent=segmenting.n_independent(counts)[None],
        times=np.full((1, 2), np.nan) if times is None else times,
    )


def concatenate(parts: Iterable[CrossSpectra]) -> CrossSpectra:
    """Join spectra along the time axis."""
    listed = list(parts)
    joined = {
        field.name: np.concatenate([getattr(part, field.name) for part in listed])
        for field in fields(CrossSpectra)
    }
    return CrossSpectra(**joined)


def average(parts: Iterable[CrossSpectra]) -> CrossSpectra:
    """Average all segments of all parts into one time, with only one part in memory."""
    totals: list[Complex128 | Float64 | float] = [0.0] * 5
    start, end = np.inf, -np.inf
    for part in parts:
        weights = part.n_segments[..., None]
        weighted = [
            np.where(weights > 0, spectrum * weights, 0)
            for spectrum in (part.cross, part.ref_power, part.cmp_power)
        ]
        # The variance of the part's sum over its segments, in units of one segment's variance.
        variance = part.n_segments**2 / np.maximum(part.n_independent, 1)
        totals = [
            total + term.sum(axis=0, keepdims=True)
            for total, term in zip(totals, [*weighted, part.n_segments, variance], strict=True)
        ]
        start, end = min(start, part.times[0, 0]), max(end, part.times[-1, 1])
    cross, ref_power, cmp_power, n_segments, variance = map(np.asarray, totals)
    share = 1 / np.where(n_segments > 0, n_segments, np.nan)[..., None]
    return CrossSpectra(
        cross=cross * share,
        ref_power=ref_power * share,
        cmp_power=cmp_power * share,
        n_segments=n_segments,
        n_independent=n_segments**2 / np.maximum(variance, 1),
        times=np.array([[start, end]]),
    )


def apply_to_spectra(statistic: Statistic, spectra: CrossSpectra, axes: Axes) -> Float64:
    """Evaluate a statistic's `from_spectra` as (time, pair, ...), with NaN for no segments."""
    assert statistic.from_spectra is not None
    with np.errstate(all="ignore"):  # a bin without power gives NaN
        result = statistic.from_spectra(spectra, axes)
    shape = (*spectra.n_segments.shape, *statistic.row_shape(axes))
    values = check_result(result, shape, f"spectra of shape {spectra.cross.shape}")
    if (is_empty := spectra.n_segments == 0).any():
        values = values.astype(float)
        values[is_empty] = np.nan
    return values


def apply_to_segments(
    statistic: Statistic,
    stft: Complex128,
    is_usable: NDArray[np.bool_],
    ref: Indices,
    cmp: Indices,
    axes: Axes,
) -> Float64:
    """Evaluate a statistic's `from_segments` as (pair, ...).

    A pair with a channel that is not usable gets NaN, and the formula never sees it.
    """
    assert statistic.from_segments is not None
    row_shape = statistic.row_shape(axes)
    values = np.full((len(ref), *row_shape), np.nan)
    usable = np.flatnonzero(is_usable[ref] & is_usable[cmp])
    for batch in batches(len(usable), stft[0].size, _VALUES_PER_FORMULA):
        pairs = usable[batch]
        x, y = stft[ref[pairs]], stft[cmp[pairs]]
        with np.errstate(all="ignore"):  # a bin without power gives NaN
            result = statistic.from_segments(x, y, axes)
        values[pairs] = check_result(result, (len(pairs), *row_shape), f"x of shape {x.shape}")
    return values


def check_result(
    result: ArrayLike, shape: tuple[int, ...], given: str, declared_by: str = "axis declares"
) -> NDArray[Any]:
    """Refuse a formula's result unless it is real and has this shape.

    `given` names the formula's input, and `declared_by` says where the shape comes from.
    """
    values = np.asarray(result)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"it must return real numbers, and returned {values.dtype}")
    if values.shape != shape:
        raise ValueError(
            f"for {given} it must return the shape {shape}, which its {declared_by}, "
            f"and returned {values.shape}"
        )
    return values


def _plain_transform(signal: Float64, segmenting: Segmenting) -> Complex128:
    """Compute the unscaled STFT of (channel, sample), as (channel, segment, bin)."""
    with np.errstate():  # restores the buffers' size
        # NumPy otherwise copies several segments at a time to a buffer, which doubles the time.
        np.setbufsize(_BUFFER_VALUES)
        segments = _detrended_segments(signal, segmenting)
        segments *= segmenting.window
    return np.fft.rfft(segments)


def _segments(signal: Float64, segmenting: Segmenting) -> Float64:
    return sliding_window_view(signal, segmenting.nfft, axis=-1)[:, :: segmenting.hop]


def _detrended_segments(signal: Float64, segmenting: Segmenting) -> Float64:
    """Copy (channel, sample) into (channel, segment, sample), and remove each segment's trend."""
    segments = _segments(signal, segmenting)
    if segmenting.detrend == "none":
        return segments.astype(float)
    # Subtracting a sample first is exact, so a large offset costs the mean no digits.
    segments = segments - segments[..., :1]
    segments -= np.einsum("csn->cs", segments)[..., None] / segmenting.nfft
    if segmenting.detrend == "linear":
        ramp = np.arange(segmenting.nfft) - (segmenting.nfft - 1) / 2
        segments -= (segments @ ramp / (ramp @ ramp))[..., None] * ramp
    return segments


def _density_gains(segmenting: Segmenting) -> Float64:
    """Give each bin's factor from the plain FFT to the root of a one-sided density."""
    energy = segmenting.window @ segmenting.window
    return np.asarray(np.sqrt(segmenting.n_sides / (segmenting.sample_rate * energy)))
