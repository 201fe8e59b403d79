"""The device kernels that prepare segments for the FFT, and normalise its result."""

import math
from typing import Any

from numba import cuda, float32, float64

ROW_THREADS = 64
"""The number of threads in a block that works through one channel."""
N_LANES = 8
"""The number of adjacent frequencies in one group of `Spectra.normalised`."""


@cuda.jit
def measure(samples: Any, levels: Any) -> None:
    """Fill levels[:, channel] with the five fields of `Levels`, with a block for each channel."""
    channel, thread, n_samples = cuda.blockIdx.x, cuda.threadIdx.x, samples.shape[1]
    ends = cuda.shared.array((2, ROW_THREADS), float64)
    sums = cuda.shared.array((4, ROW_THREADS), float64)
    low, high = math.inf, -math.inf
    for sample in range(thread, n_samples, ROW_THREADS):
        value = float64(samples[channel, sample])
        low, high = _lower(low, value), _higher(high, value)
    ends[0, thread], ends[1, thread] = low, high
    cuda.syncthreads()
    for other in range(ROW_THREADS):
        low, high = _lower(low, ends[0, other]), _higher(high, ends[1, other])

    total = squares = n_lowest = n_highest = 0.0
    for sample in range(thread, n_samples, ROW_THREADS):
        value = float64(samples[channel, sample])
        total += value - low
        squares += (value - low) * (value - low)
        n_lowest += 1.0 if value == low else 0.0
        n_highest += 1.0 if value == high else 0.0
    sums[0, thread], sums[1, thread] = total, squares
    sums[2, thread], sums[3, thread] = n_lowest, n_highest
    cuda.syncthreads()
    if thread == 0:
        mean = _total(sums, 0) / n_samples
        levels[0, channel], levels[1, channel], levels[2, channel] = low, high, low + mean
        levels[3, channel] = math.sqrt(abs(_total(sums, 1) / n_samples - mean * mean))
        levels[4, channel] = _higher(_total(sums, 2), _total(sums, 3))


@cuda.jit
def calibrate(
    samples: Any, levels: Any, voltage: Any, n_used: int, signal: Any, scales: Any
) -> None:
    """Fill `signal` with the samples in float64, and `scales` with each channel's scale.

    If `voltage` has the two rows of a `VoltageScale`, the signal is dT/T. A scale is a power of two
    near the spread of the first `n_used` samples, or NaN for a flat or non-finite channel.
    """
    channel, thread = cuda.blockIdx.x, cuda.threadIdx.x
    spreads = cuda.shared.array((2, ROW_THREADS), float64)
    offset, gain = 0.0, 1.0
    if voltage.shape[0] == 2:
        offset = levels[2, channel]
        volts, dark = offset * voltage[0, channel], voltage[1, channel]
        gain = voltage[0, channel] / (volts - dark) if volts != dark else math.nan
    first, used, whole = (float64(samples[channel, 0]) - offset) * gain, 0.0, 0.0
    for sample in range(thread, samples.shape[1], ROW_THREADS):
        value = (float64(samples[channel, sample]) - offset) * gain
        signal[channel, sample] = value
        # A plain `value - first` could fuse with the product, and give a flat channel noise.
        distance = 0.0 if value == first else abs(value - first)
        used += distance if sample < n_used else 0.0
        whole += abs(value) * 0.0 + distance  # the product is NaN for an infinite value
    spreads[0, thread], spreads[1, thread] = used, whole
    cuda.syncthreads()
    if thread == 0:
        used = _total(spreads, 0)
        scales[channel] = math.nan
        if used > 0 and math.isfinite(_total(spreads, 1)):
            exponent = math.frexp(used / n_used)[1]
            scales[channel] = math.ldexp(1.0, exponent if exponent > -1000 else -1000)


@cuda.jit
def fit_trends(signal: Any, scales: Any, hop: int, nfft: int, n_terms: int, trends: Any) -> None:
    """Fill trends[channel, segment] with the first sample, and the mean and slope of the rest."""
    n_segments, middle = trends.shape[1], (nfft - 1) / 2
    for item in range(cuda.grid(1), trends.shape[0] * n_segments, cuda.gridsize(1)):
        channel, segment = divmod(item, n_segments)
        origin = total = moment = 0.0
        if n_terms > 0:
            # Subtracting a sample first is exact, so a large offset costs the mean no digits.
            origin, gain = signal[channel, segment * hop], 1 / scales[channel]
            for sample in range(nfft):
                value = (signal[channel, segment * hop + sample] - origin) * gain
                total += value
                moment += value * (sample - middle)
        slope = moment / (nfft * (float64(nfft) * nfft - 1) / 12) if n_terms == 2 else 0.0
        trends[channel, segment, 0], trends[channel, segment, 1] = origin, total / nfft
        trends[channel, segment, 2] = slope


@cuda.jit
def cut_segments(signal: Any, scales: Any, trends: Any, window: Any, hop: int, out: Any) -> None:
    """Fill `out` with the scaled, detrended and windowed segments, or zeros for a NaN scale."""
    _, n_segments, nfft = out.shape
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        row, sample = divmod(item, nfft)
        channel, segment = divmod(row, n_segments)
        scale, origin = scales[channel], trends[channel, segment, 0]
        mean, slope = trends[channel, segment, 1], trends[channel, segment, 2]
        trend = mean + slope * (sample - (nfft - 1) / 2)
        value = (signal[channel, segment * hop + sample] - origin) / scale - trend
        out[channel, segment, sample] = 0.0 if math.isnan(scale) else value * window[sample]


@cuda.jit
def normalise(transforms: Any, normalised: Any, energy: Any) -> None:
    """Fill `energy`, and `normalised` in the layout of `Spectra`, with zeros as padding."""
    n_channels, n_segments, n_frequencies = transforms.shape
    width = normalised.shape[0] * N_LANES
    for item in range(cuda.grid(1), normalised.shape[1] * width, cuda.gridsize(1)):
        channel, frequency = divmod(item, width)
        group, lane = divmod(frequency, N_LANES)
        total = 0.0
        if channel < n_channels and frequency < n_frequencies:
            for segment in range(n_segments):
                value = transforms[channel, segment, frequency]
                total += value.real * value.real + value.imag * value.imag
            energy[channel, frequency] = total
        gain = 1 / math.sqrt(total) if total > 0 else 0.0
        for segment in range(n_segments):
            value = transforms[channel, segment, frequency] if total > 0 else 0j
            normalised[group, channel, segment, 0, lane] = float32(value.real * gain)
            normalised[group, channel, segment, 1, lane] = float32(value.imag * gain)


@cuda.jit(device=True)
def _lower(a: float, b: float) -> float:
    """Give the lower number, or NaN if either is NaN."""
    return b if b < a or math.isnan(b) else a


@cuda.jit(device=True)
def _higher(a: float, b: float) -> float:
    return b if b > a or math.isnan(b) else a


@cuda.jit(device=True)
def _total(table: Any, row: int) -> float:
    total = 0.0
    for thread in range(ROW_THREADS):
        total += table[row, thread]
    return total
