"""Check a sample of a store's results against direct sums in float64, which use no FFT."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.kernels.spec.statistic import PACKED_NAN
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.analysis.preprocessing import preprocess
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import analysis_of

# The largest errors allowed, as docs/conventions.md defines them. The powers' are relative, and
# the phase's is in rad.
LIMITS = {
    "auto_power": 2e-4,
    "cross_power": 2e-4,
    "coherence": 2e-4,
    "cross_phase": 1e-3,
    "cross_correlation": 2e-4,
    "phase_locking": 2e-4,
}

_SAMPLED_CHUNKS = 3
_SAMPLED_PAIRS = 16
# A direct sum has nfft terms for each frequency or lag, so with a large nfft fewer are sampled.
_MAX_TERMS = 2**21
_MIN_COHERENCE_FOR_PHASE = 0.05
# A bin with less than this share of its channel's power holds only rounding errors.
_ROUNDING_FLOOR = 1e-22


def check_accuracy(path: Path) -> dict[str, dict[str, Any]]:
    """Return the RMS error, the largest error and the limit of each statistic that has results."""
    store = Store(path)
    analysis = analysis_of(store)
    rng = np.random.default_rng(0)
    done = np.flatnonzero(store.read("chunk_status") == ChunkStatus.DONE)
    max_columns = max(1, _MAX_TERMS // analysis.extent.nfft)
    parts = defaultdict(list)
    for chunk in done[_sample(rng, len(done), _SAMPLED_CHUNKS)].tolist():
        is_alive = np.isfinite(store.read("variance", chunk))
        live_pairs = np.flatnonzero(is_alive[analysis.ref] & is_alive[analysis.cmp])
        for pair in live_pairs[_sample(rng, len(live_pairs), _SAMPLED_PAIRS)].tolist():
            frequencies = _sample(rng, len(analysis.extent.frequencies), max_columns)
            lags = _sample(rng, len(analysis.extent.lags), max_columns)
            check = _PairCheck(store, analysis, chunk, pair)
            for name, errors in check.spectral_errors(frequencies).items():
                parts[name].append(errors)
            if "cross_correlation" in store:
                parts["cross_correlation"].append(check.correlation_errors(lags))
    all_errors = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    return {
        name: {
            "values": len(errors),
            "rms_error": float(np.sqrt(np.mean(errors**2))),
            "largest_error": float(errors.max()),
            "limit": LIMITS[name],
        }
        for name, errors in all_errors.items()
        if len(errors)
    }


def _sample(rng: np.random.Generator, total: int, most: int) -> Indices:
    """Draw at most `most` different indices below `total`, in ascending order."""
    return np.sort(rng.choice(total, min(total, most), replace=False))


class _PairCheck:
    """Compares what a store holds for one pair in one chunk with what its raw samples give."""

    def __init__(self, store: Store, analysis: Analysis, chunk: int, pair: int) -> None:
        self._store, self._analysis, self._chunk, self._pair = store, analysis, chunk, pair
        self._channels = np.array([analysis.ref[pair], analysis.cmp[pair]])
        self._segments = _windowed_segments(store, analysis, chunk, self._channels)
        self._energy = np.mean(np.sum(self._segments**2, axis=2), axis=1)

    def spectral_errors(self, columns: Indices) -> dict[str, Float64]:
        """Return each spectral statistic's errors at these positions along the frequency axis."""
        extent, segmenting = self._analysis.extent, self._analysis.segmenting
        bins = extent.frequencies.start + columns
        spectra = _dft(self._segments, bins)
        products = spectra[0] * spectra[1].conj()
        cross = np.mean(products, axis=0)
        power = np.mean(np.abs(spectra) ** 2, axis=1)
        scale = np.sqrt(power[0]) * np.sqrt(power[1])
        window_energy = np.sum(segmenting.window**2)
        density = segmenting.n_sides[bins] / (segmenting.sample_rate * window_energy)

        def stored(name: str, row: int = self._pair) -> Float64:
            return self._read(name, row)[columns]

        with np.errstate(all="ignore"):  # Bins without power are left out below.
            coherence = np.abs(cross) / scale
            locking = np.abs(np.mean(np.exp(1j * np.angle(products)), axis=0))
            ref, ref_power = self._channels[0], power[0] * density
            formulas = {
                "auto_power": lambda: stored("auto_power", ref) / ref_power - 1,
                "cross_power": lambda: stored("cross_power") / (scale * density) - coherence,
                "coherence": lambda: stored("coherence") - coherence,
                "phase_locking": lambda: stored("phase_locking") - locking,
                "cross_phase": lambda: np.angle(np.exp(1j * stored("cross_phase")) / cross),
            }
            errors = {
                name: np.abs(formula()) for name, formula in formulas.items() if name in self._store
            }
        floor = _ROUNDING_FLOOR * extent.nfft * self._energy[:, np.newaxis]
        has_power = (power > floor).all(axis=0)
        has_phase = has_power & (coherence > _MIN_COHERENCE_FOR_PHASE)
        return {
            name: values[has_phase if name == "cross_phase" else has_power]
            for name, values in errors.items()
        }

    def correlation_errors(self, columns: Indices) -> Float64:
        """Return the cross-correlation's errors at these positions along the lag axis."""
        x, y = self._segments
        lags = [self._analysis.extent.lags[column] for column in columns]
        sums = np.array([np.vdot(x, np.roll(y, lag, axis=1)) for lag in lags])
        expected = sums / (len(x) * np.sqrt(self._energy[0]) * np.sqrt(self._energy[1]))
        return np.asarray(np.abs(self._read("cross_correlation", self._pair)[columns] - expected))

    def _read(self, name: str, row: int) -> Float64:
        """Read and unpack one row. A NaN becomes a huge number, so that it counts as an error."""
        packed = self._store.row_reader(name, np.array([row]))(self._chunk)[0]
        factor = self._store.description(name)["attributes"].get("scale_factor", 1.0)
        is_nan = (packed == PACKED_NAN) | np.isnan(packed)
        return np.where(is_nan, np.finfo(np.float32).max, packed.astype(float) * factor)


def _windowed_segments(store: Store, analysis: Analysis, chunk: int, rows: Indices) -> Float64:
    """Return calibrated, detrended and windowed segments, with axes (channel, segment, sample)."""
    n_samples, segmenting = int(store.read("n_samples", chunk)), analysis.segmenting
    signal = store.row_reader("signal", rows)(chunk)[:, :n_samples].astype(np.float64)
    calibration = analysis.diagnostic.calibration
    if calibration is not None:
        gain, dark_level = calibration.volts_per_count[rows], calibration.dark_level[rows]
        volts = signal * gain[:, np.newaxis] - dark_level[:, np.newaxis]
        signal = volts / volts.mean(axis=1, keepdims=True) - 1
    preprocess(signal, analysis.steps)
    windows = np.lib.stride_tricks.sliding_window_view(signal, segmenting.nfft, axis=1)
    segments = windows[:, :: segmenting.hop]
    if segmenting.detrend != "none":
        segments = segments - segments.mean(axis=2, keepdims=True)
    if segmenting.detrend == "linear":
        ramp = np.arange(segmenting.nfft) - (segmenting.nfft - 1) / 2
        slopes = segments @ ramp / (ramp @ ramp)
        segments = segments - slopes[..., np.newaxis] * ramp
    return np.asarray(segments * segmenting.window)


def _dft(segments: Float64, bins: Indices) -> Complex128:
    """Return the discrete Fourier transform at these bins, as a plain matrix product."""
    nfft = segments.shape[-1]
    roots = np.exp(-2j * np.pi * np.arange(nfft) / nfft)
    return np.asarray(segments @ roots[np.outer(np.arange(nfft), bins) % nfft])
