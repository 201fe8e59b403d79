"""The statistics in float64 from SciPy, one pair at a time, and the accuracy that is promised."""

import math

import numpy as np
import scipy.signal

TOLERANCE = 2e-4
PHASE_TOLERANCE = 1e-3
# A bin with less than this share of the channel's power holds only float64 rounding.
ROUNDING = 1e-22


def pair_statistics(x, y, fs, nfft=512, overlap=0.5, window="hann", detrend="constant"):
    """Compute every statistic of two rows of samples, and what `assert_accurate` needs besides."""
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    options = {
        "fs": fs,
        "window": window,
        "nperseg": nfft,
        "noverlap": math.floor(overlap * nfft),
        "detrend": False if detrend == "none" else detrend,
    }
    cross = np.conj(scipy.signal.csd(x, y, **options)[1])
    powers = [scipy.signal.welch(v, **options)[1] for v in (x, y)]
    two_sided = np.conj(scipy.signal.csd(x, y, return_onesided=False, **options)[1])
    variances = [power.sum() * fs / nfft for power in powers]
    sx, sy = (scipy.signal.spectrogram(v, mode="complex", **options)[2] for v in (x, y))
    scale = np.sqrt(powers[0]) * np.sqrt(powers[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "cross_power": np.abs(cross),
            "coherence": np.abs(cross) / scale,
            "cross_phase": np.angle(cross),
            "cross_correlation": np.fft.fftshift(np.fft.ifft(two_sided).real)
            * fs
            / (np.sqrt(variances[0]) * np.sqrt(variances[1])),
            "phase_locking": np.abs(np.mean(np.exp(1j * (np.angle(sx) - np.angle(sy))), axis=1)),
            "auto_power": powers[0],
            "variance": variances[0],
            "scale": scale,
            "resolved": np.all([power > ROUNDING * power.sum() for power in powers], axis=0),
        }


def assert_accurate(actual, expected, bins=slice(None), lags=slice(None)):
    """Compare one pair's unpacked statistics, by name, with the result of `pair_statistics`."""
    resolved = expected["resolved"][bins]
    assert resolved.any()
    for name, values in actual.items():
        wanted = expected[name][lags if name == "cross_correlation" else bins]
        assert values.shape == wanted.shape, name
        error, limit = np.abs(values - wanted), TOLERANCE
        if name == "cross_phase":
            error, limit = np.abs(np.angle(np.exp(1j * (values - wanted)))), PHASE_TOLERANCE
            error = error[resolved & (expected["coherence"][bins] > 0.05)]
        elif name == "cross_power":
            error = error[resolved] / expected["scale"][bins][resolved]
        elif name != "cross_correlation":
            error = error[resolved]
        assert np.all(error <= limit), f"{name} is off by {error.max()}"


def assert_store_accurate(store, chunk, signal, fs, pairs=None, **stft):
    """Compare one chunk of an opened store with SciPy on `signal`, which is (channel, sample)."""
    rows = {name: row for row, name in enumerate(store.channel.values)}
    result = store.isel(time=chunk).load()
    names = [name for name in result.data_vars if "pair" in result[name].dims]
    assert names
    for pair in range(store.sizes["pair"]) if pairs is None else pairs:
        ref, cmp = rows[result.ref.values[pair]], rows[result.cmp.values[pair]]
        expected = pair_statistics(signal[ref], signal[cmp], fs, **stft)
        assert_accurate({name: result[name].values[pair] for name in names}, expected)
        resolved = expected["resolved"]
        np.testing.assert_allclose(
            result.auto_power.values[ref][resolved], expected["auto_power"][resolved], TOLERANCE
        )
        np.testing.assert_allclose(result.variance.values[ref], expected["variance"], TOLERANCE)
