"""The kernel that takes raw samples to their STFT and its power, with a channel in each lane.

One segment of a few channels at a time is scaled, detrended, windowed, transformed and summed
while it is in the cache. No copy of the samples or of their segments is made.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import (
    Array,
    Index,
    Sum,
    Vector,
    joined,
    loop,
    transposed,
    vector_kernel,
    when,
    where,
)
from intershot.kernels.signal.lane_fft import Complex, LaneFft, plan_fft
from intershot.kernels.signal.sample_types import as_bytes, each_type
from intershot.kernels.spec.arrays import Float32, Float64, aligned_empty
from intershot.kernels.spec.pair_plan import Tiling
from intershot.kernels.spec.segmenting import Segmenting

# The STFT waits in float32 until its norm is known. Windowed samples reach 1, and this factor
# moves them near the top of float32's range, which leaves 60 decades below for weak bins.
_HEADROOM = 2.0**90
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def can_transform(nfft: int) -> bool:
    return plan_fft(nfft, np.float64) is not None


def transform_channels(
    tiling: Tiling,
    segmenting: Segmenting,
    samples: NDArray[Any],
    origins: Float64,
    gains: Float64,
    first: int,
    energy: Float64,
    normalised: Float32,
) -> None:
    """Transform (samples - origins) * gains, into the channels from `first` on of two arrays.

    `energy` and `normalised` are those of `Spectra`, but the second may have no segments, and is
    then not computed. A channel whose gain is 0 gives zeros, whatever its samples.
    """
    nfft, n_lanes = segmenting.nfft, tiling.n_lanes // 2
    plan = plan_fft(nfft, np.float64)
    assert plan is not None
    # The FFT holds the samples in its own order, and gives twice their spectrum.
    ramp = np.arange(nfft) - (nfft - 1) / 2
    shapes = np.empty((2, nfft // 2, 2))
    shapes[0, plan.places[:-1]] = (segmenting.window * (_HEADROOM / 2)).reshape(-1, 2)
    shapes[1, plan.places[:-1]] = ramp.reshape(-1, 2)
    norms = np.array([nfft, np.sum(ramp**2)])

    n_bins = energy.shape[1]
    values = aligned_empty((2 * n_bins, n_lanes), np.float64)
    values[nfft:] = 0  # the bins that only fill the last vector
    sums = aligned_empty((n_bins, n_lanes), np.float64)
    _transform_in_lanes(
        tiling,
        *as_bytes(samples),
        np.array([origins, gains]),
        segmenting.hop,
        segmenting.n_trend_terms,
        shapes.reshape(2, nfft),
        norms,
        values,
        *plan,
        sums,
        first,
        energy,
        normalised,
    )


@vector_kernel
def _transform_in_lanes(
    tiling: Tiling,
    raw: Array,
    itemsize: Index,
    scaling: Array,
    hop: Index,
    n_terms: Index,
    shapes: Array,
    norms: Array,
    values: Array,
    passes: Array,
    roots: Array,
    places: Array,
    sums: Array,
    first_out: Index,
    energy: Array,
    normalised: Array,
) -> None:
    """Transform a vector of channels at a time. Spare lanes repeat the last channel.

    `scaling` is (origin/gain, channel), and `shapes` is (window/ramp, row of `values`). `norms` has
    the sums of squares of a constant and of the ramp. `values` and `sums` are working space.
    """
    fft, n_lanes = LaneFft(values, passes, roots, places), values.n_lanes
    sums.assume_ending(n_lanes)
    normalised.assume_ending(2, tiling.n_lanes)
    n_channels, nfft, is_kept = raw.shape[0], roots.shape[0], normalised.shape[2] > 0
    n_segments = (raw.shape[1] // itemsize - nfft) // hop + 1
    for first in loop(0, n_channels, n_lanes):
        channels = [(first + lane).at_most(n_channels - 1) for lane in range(n_lanes)]
        rows = [channel + first_out for channel in channels]
        origin, gain = (joined([scaling.load(k, at, n_lanes=1) for at in channels]) for k in (0, 1))
        for at in loop(0, sums.shape[0]):
            sums.store(gain.like(0), at, 0)
        for segment in loop(0, n_segments):
            total = _read_segment(
                fft, raw, itemsize, channels, segment * hop, origin, gain, n_terms
            )
            mean = where(n_terms > 0, total / norms.spread(0), 0)
            with when(n_terms.equals(2)):
                _remove_slope(values, shapes, norms.spread(1))
            _transform_segment(fft, mean, shapes, sums, is_kept)
            with when(is_kept):
                _keep_segment(fft, rows, segment, normalised)
        _store_energy(sums, gain, rows, energy)
        for row in loop(rows[0], rows[-1] + 1):
            _normalise(energy, row, normalised)


def _read_segment(
    fft: LaneFft,
    raw: Array,
    itemsize: Index,
    channels: Sequence[Index],
    start: Index,
    origin: Vector,
    gain: Vector,
    n_terms: Index,
) -> Vector:
    """Put the channels' scaled samples in their places for the FFT, and give their sum."""
    n_lanes, nfft = len(channels), fft.roots.shape[0]
    n_whole, total = nfft // n_lanes * n_lanes, Sum(n_lanes, n_bits=64)
    for dtype in each_type(itemsize):

        def read_one(at: Index, dtype: np.dtype[Any] = dtype) -> Vector:
            return joined([raw.load_as(dtype, row, start + at, n_lanes=1) for row in channels])

        # Subtracting a sample first is exact, so a large offset costs the mean no digits.
        # The gain is a power of two, and may therefore come before that, in the same instruction.
        zero = where(n_terms > 0, read_one(Index.of(0)).to_float64(), origin) * gain

        def put(at: Index, columns: Sequence[Vector], zero: Vector = zero) -> None:
            scaled = [column.to_float64() * gain - zero for column in columns]
            for k in range(len(scaled) // 2):
                fft.store(fft.places.index(at // 2 + k), Complex(*scaled[2 * k : 2 * k + 2]))
            total.add(functools.reduce(operator.add, scaled))

        for at in loop(0, n_whole, n_lanes):
            rows = [raw.load_as(dtype, row, start + at, n_lanes=n_lanes) for row in channels]
            put(at, transposed([row.widened() for row in rows]))
        for at in loop(n_whole, nfft, 2):
            put(at, [read_one(at), read_one(at + 1)])
    return total.value


def _remove_slope(values: Array, shapes: Array, ramp_norm: Vector) -> None:
    moment = Sum(values.n_lanes, n_bits=64)
    for row in loop(0, shapes.shape[1]):
        moment.add(values.load(row, 0) * shapes.spread(1, row))
    slope = moment.value / ramp_norm
    for row in loop(0, shapes.shape[1]):
        values.store(values.load(row, 0) - slope * shapes.spread(1, row), row, 0)


def _transform_segment(
    fft: LaneFft, mean: Vector, shapes: Array, sums: Array, is_kept: Any
) -> None:
    """Add |X|^2 to `sums`.

    If X `is_kept`, it is left in float32 in each bin's real row: re's lanes, and then im's.
    """

    def windowed(place: Index) -> Complex:
        parts = enumerate(fft.load(place))
        return Complex(*((part - mean) * shapes.spread(0, place * 2 + k) for k, part in parts))

    def take(bins: Sequence[Index], spectrum: Sequence[Complex]) -> None:
        before = [sums.load(at, 0) for at in bins]  # so that the middle bin counts only once
        for at, total, (re, im) in zip(bins, before, spectrum, strict=True):
            sums.store(total + re * re + im * im, at, 0)
        with when(is_kept):
            for at, parts in zip(bins, spectrum, strict=True):
                both = joined([part.to_float32() for part in parts])
                fft.values.store(both.viewed_as(_FLOAT64), at * 2, 0)

    fft.forward(windowed, take)


def _keep_segment(fft: LaneFft, rows: Sequence[Index], segment: Index, normalised: Array) -> None:
    """Transpose X from a channel in each lane to a frequency in each lane, and store it."""
    n_bins = normalised.n_lanes
    for group in loop(0, normalised.shape[0]):
        bins = [fft.values.load((group * n_bins + k) * 2, 0) for k in range(n_bins)]
        for k, values in enumerate(transposed([lanes.viewed_as(_FLOAT32) for lanes in bins])):
            part, lane = divmod(k, len(rows))
            normalised.store(values, group, rows[lane], segment, part, 0)
            normalised.prefetch(group, rows[lane], segment + 1, part, 0)


def _store_energy(sums: Array, gain: Vector, rows: Sequence[Index], energy: Array) -> None:
    for at in loop(0, sums.shape[0], len(rows)):
        bins = [sums.load(at + k, 0) * _HEADROOM**-2 for k in range(len(rows))]
        bins = [where(abs(gain) > 0, total, 0) for total in bins]
        for row, values in zip(rows, transposed(bins), strict=True):
            energy.store(values, row, at)


def _normalise(energy: Array, row: Index, normalised: Array) -> None:
    """Divide a channel's STFT by its norm over the segments. A bin without power gets zeros."""
    n_groups, _, n_segments, _, _ = normalised.shape
    with when(n_segments > 0):
        for group in loop(0, n_groups):
            total = energy.load(row, group * normalised.n_lanes, n_lanes=normalised.n_lanes)
            gains = (total.like(1 / _HEADROOM) / total.sqrt()).to_float32()
            for segment in loop(0, n_segments):
                for part in (0, 1):
                    at = group, row, segment, part, 0
                    normalised.store(
                        where(gains < _LARGEST_FLOAT32, normalised.load(*at) * gains, 0), *at
                    )
