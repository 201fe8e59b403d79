"""The kernels' work in NumPy and BLAS, as their baseline.

It has the same precision as they do: float64 through the FFT, and then float32.
"""

import numpy as np
import scipy.fft


def pack(fraction):
    """Pack values from -1 to 1 as int16, with -32768 for NaN. This overwrites `fraction`."""
    fraction *= np.float32(32767)
    np.rint(fraction, out=fraction)
    np.clip(fraction, -32767, 32767, out=fraction)
    np.fmax(fraction, np.float32(-32768), out=fraction)
    return fraction.astype(np.int16)


def four_statistics(counts, dark_counts, window, hop, sample_rate, ref, cmp, block=256):
    """Take ECEI counts to packed statistics, with axes (pair, frequency) or (pair, lag).

    Unlike the kernels, this sets no channel flags.
    """
    nfft = len(window)
    volts = counts - dark_counts[:, None]
    signal = volts / volts.mean(axis=1, keepdims=True) - 1
    segments = np.lib.stride_tricks.sliding_window_view(signal, nfft, axis=1)[:, ::hop]
    n_channels, n_segments = segments.shape[:2]
    n_frequencies = nfft // 2 + 1

    spectra = np.empty((n_frequencies, n_channels, n_segments), np.complex64)
    for start in range(0, n_channels, 4):  # A few channels at a time stay in the cache.
        part = segments[start : start + 4]
        part = (part - part.mean(axis=2, keepdims=True)) * window
        spectra[:, start : start + 4] = scipy.fft.rfft(part).transpose(2, 0, 1)

    cross = np.empty((n_frequencies, len(ref)), np.complex64)
    power = np.empty((n_frequencies, n_channels), np.float32)
    flat_pairs = ref * n_channels + cmp
    for frequency, x in enumerate(spectra):  # Each product is gathered while in the cache.
        product = x @ x.conj().T
        np.take(product, flat_pairs, out=cross[frequency], mode="clip")
        power[frequency] = product.diagonal().real

    sides = np.full(n_frequencies, 2, np.float32)
    sides[0], sides[-1] = 1, 1 + nfft % 2
    density = sides / np.float32(sample_rate * n_segments * np.sum(window**2))
    inverse_amplitude = np.ascontiguousarray(1 / np.sqrt(power.T))
    inverse_deviation = 1 / np.sqrt(sides @ power)

    results = {
        "auto_power": (power.T * density).astype(np.float64),
        "cross_power": np.empty((len(ref), n_frequencies), np.float32),
        "coherence": np.empty((len(ref), n_frequencies), np.int16),
        "cross_phase": np.empty((len(ref), n_frequencies), np.int16),
        "cross_correlation": np.empty((len(ref), nfft), np.int16),
    }
    for start in range(0, len(ref), block):
        rows = slice(start, start + block)
        x, y, pairs = ref[rows], cmp[rows], np.ascontiguousarray(cross[:, rows].T)
        magnitude = np.abs(pairs)
        np.multiply(magnitude, density, out=results["cross_power"][rows])
        results["coherence"][rows] = pack(magnitude * inverse_amplitude[x] * inverse_amplitude[y])
        results["cross_phase"][rows] = pack(np.angle(pairs) / np.float32(np.pi))
        correlation = scipy.fft.irfft(pairs, nfft, norm="forward")
        correlation *= (inverse_deviation[x] * inverse_deviation[y])[:, None]
        results["cross_correlation"][rows] = np.fft.fftshift(pack(correlation), axes=1)
    return results
