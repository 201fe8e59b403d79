"""The device kernels that prepare segments for the FFT, and normalise its result."""

import math
from typing import Any

from numba import cuda, float32, float64

from intershot.kernels.cuda.device import MOST_ROW_THREADS

N_LANES = 8
"""The number of adjacent frequencies in one group of `Spectra.normalised`."""

# `measure` fills a table with these rows. The first five are the fields of `Levels`.
LOWEST, HIGHEST, MEAN, DEVIATION, N_AT_EXTREME, SCALE, OFFSET, GAIN = MEASURES = range(8)


@cuda.jit
def measure(samples: Any, voltage: Any, n_used: int, table: Any) -> None:
    """Fill table[:, channel], with a block for each channel.

    The calibrated signal is dT/T if `voltage` has the two rows of a `VoltageScale`, and otherwise
    the samples. Its scale is a power of two near the spread of its first `n_used` samples, or NaN
    for a flat or non-finite channel. The signal over its scale is (samples - offset) * gain.
    """
    channel, thread, n_threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    n_samples, first = samples.shape[1], float64(samples[channel, 0])
    low, high, spread = first, first, 0.0
    for sample in range(thread, n_samples, n_threads):
        value = float64(samples[channel, sample])
        low, high = _lower(low, value), _higher(high, value)
        spread += abs(value - first) if sample < n_used else 0.0
    low, high = _over_block(_lower, low), _over_block(_higher, high)
    spread = _over_block(_sum, spread)

    # The sums start from the lowest value, to keep their digits.
    total = squares = n_lowest = n_highest = 0.0
    for sample in range(thread, n_samples, n_threads):
        value = float64(samples[channel, sample])
        total += value - low
        squares += (value - low) * (value - low)
        n_lowest += 1.0 if value == low else 0.0
        n_highest += 1.0 if value == high else 0.0
    excess, squares = _over_block(_sum, total) / n_samples, _over_block(_sum, squares)
    n_at_extreme = _higher(_over_block(_sum, n_lowest), _over_block(_sum, n_highest))
    if thread > 0:
        return

    offset, gain = 0.0, 1.0
    if voltage.shape[0] == 2:
        offset = low + excess
        volts, dark = offset * voltage[0, channel], voltage[1, channel]
        gain = voltage[0, channel] / (volts - dark) if volts != dark else math.nan
    spread, scale = spread * abs(gain), math.nan
    if spread > 0 and math.isfinite(spread + (high - low)):
        exponent = math.frexp(spread / n_used)[1]
        scale = math.ldexp(1.0, exponent if exponent > -1000 else -1000)
    table[LOWEST, channel], table[HIGHEST, channel], table[MEAN, channel] = low, high, low + excess
    table[DEVIATION, channel] = math.sqrt(abs(squares / n_samples - excess * excess))
    table[N_AT_EXTREME, channel], table[SCALE, channel] = n_at_extreme, scale
    table[OFFSET, channel], table[GAIN, channel] = offset, gain / scale


@cuda.jit
def cut_segments(samples: Any, table: Any, window: Any, hop: int, n_terms: int, out: Any) -> None:
    """Fill out[channel, segment] with the calibrated, scaled, detrended and windowed samples.

    There is a block for each segment. A channel whose scale is NaN gives zeros.
    """
    channel, segment = divmod(cuda.blockIdx.x, out.shape[1])
    thread, n_threads, nfft = cuda.threadIdx.x, cuda.blockDim.x, out.shape[2]
    start, middle, gain = segment * hop, (nfft - 1) / 2, table[GAIN, channel]
    origin, mean, slope = table[OFFSET, channel], 0.0, 0.0
    if n_terms > 0:
        # Subtracting a sample first is exact, so a large offset costs the mean no digits.
        origin, total, moment = float64(samples[channel, start]), 0.0, 0.0
        for sample in range(thread, nfft, n_threads):
            value = (float64(samples[channel, start + sample]) - origin) * gain
            total += value
            moment += value * (sample - middle)
        mean = _over_block(_sum, total) / nfft
        if n_terms == 2:
            slope = _over_block(_sum, moment) / (nfft * (float64(nfft) * nfft - 1) / 12)
    for sample in range(thread, nfft, n_threads):
        value = (float64(samples[channel, start + sample]) - origin) * gain
        value = (value - mean - slope * (sample - middle)) * window[sample]
        out[channel, segment, sample] = 0.0 if math.isnan(gain) else value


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


@cuda.jit
def keep_phases(normalised: Any, out: Any) -> None:
    """Scale every value to the length 1 / sqrt(n_segments). Zero has no phase, and stays zero."""
    _, n_channels, n_segments, _, _ = normalised.shape
    for item in range(cuda.grid(1), normalised.size // 2, cuda.gridsize(1)):
        vector, lane = divmod(item, N_LANES)
        row, segment = divmod(vector, n_segments)
        group, channel = divmod(row, n_channels)
        re = float64(normalised[group, channel, segment, 0, lane])
        im = float64(normalised[group, channel, segment, 1, lane])
        square = (re * re + im * im) * n_segments
        gain = 1 / math.sqrt(square) if square > 0 else 0.0
        out[group, channel, segment, 0, lane] = float32(re * gain)
        out[group, channel, segment, 1, lane] = float32(im * gain)


@cuda.jit(device=True)
def _over_block(combine: Any, value: float) -> float:
    """Combine the values of all threads of a block, whose size must be a power of two.

    Every thread must call this, and each gets the result.
    """
    partial = cuda.shared.array(MOST_ROW_THREADS, float64)
    thread, half = cuda.threadIdx.x, cuda.blockDim.x // 2
    partial[thread] = value
    cuda.syncthreads()
    while half > 0:
        if thread < half:
            partial[thread] = combine(partial[thread], partial[thread + half])
        cuda.syncthreads()
        half //= 2
    result: float = partial[0]
    cuda.syncthreads()  # the next call overwrites it
    return result


@cuda.jit(device=True)
def _sum(a: float, b: float) -> float:
    return a + b


@cuda.jit(device=True)
def _lower(a: float, b: float) -> float:
    """Give the lower number, or NaN if either is NaN."""
    return b if b < a or math.isnan(b) else a


@cuda.jit(device=True)
def _higher(a: float, b: float) -> float:
    return b if b > a or math.isnan(b) else a
