"""Sampled results of a store against direct sums in float64, with no FFT."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.kernels.spec.packing import PACKED_NAN
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.analysis.preprocessing import preprocess
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import analysis_of

LIMITS = {"cross_phase": 1e-3} | dict.fromkeys(
    ("auto_power", "cross_power", "coherence", "cross_correlation", "phase_locking"), 2e-4
)

_N_CHUNKS, _N_PAIRS, _MOST_TERMS = 3, 16, 2**21
_LEAST_COHERENCE_FOR_A_PHASE = 0.05
# A bin with less than this share of its channel's power holds only rounding.
_ROUNDING = 1e-22


def check_accuracy(path: Path) -> dict[str, dict[str, Any]]:
    """For each statistic, its errors as the docs define their limits."""
    store, rng = Store(path), np.random.default_rng(0)
    analysis, errors = analysis_of(store), defaultdict(list)
    done = np.flatnonzero(store.read("chunk_status") == ChunkStatus.DONE)
    most = max(1, _MOST_TERMS // analysis.extent.nfft)
    for chunk in _sample(rng, len(done), _N_CHUNKS):
        is_alive = np.isfinite(store.read("variance", int(done[chunk])))
        alive = np.flatnonzero(is_alive[analysis.ref] & is_alive[analysis.cmp])
        for pair in alive[_sample(rng, len(alive), _N_PAIRS)]:
            columns = [
                _sample(rng, len(axis), most)
                for axis in (analysis.extent.frequencies, analysis.extent.lags)
            ]
            for name, found in _errors(
                store, analysis, int(done[chunk]), int(pair), *columns
            ).items():
                errors[name].append(found)
    joined = {name: np.concatenate(parts) for name, parts in errors.items()}
    return {
        name: {
            "values": len(found),
            "rms_error": float(np.sqrt(np.mean(found**2))),
            "largest_error": float(found.max()),
            "limit": LIMITS[name],
        }
        for name, found in joined.items()
        if len(found)
    }


def _sample(rng: np.random.Generator, total: int, most: int) -> Indices:
    return np.sort(rng.choice(total, min(total, most), replace=False))


def _errors(
    store: Store, analysis: Analysis, chunk: int, pair: int, columns: Indices, lags: Indices
) -> dict[str, Float64]:
    rows, extent = np.array([analysis.ref[pair], analysis.cmp[pair]]), analysis.extent
    x, y = segments = _segments(store, analysis, chunk, rows)
    bins = extent.frequencies.start + columns
    spectra = _dft(segments, bins)
    cross, power = np.mean(spectra[0] * spectra[1].conj(), 0), np.mean(np.abs(spectra) ** 2, 1)
    energy = np.mean(np.sum(segments**2, axis=2), axis=1)
    is_resolved = (power > _ROUNDING * extent.nfft * energy[:, np.newaxis]).all(axis=0)
    segmenting, scale = analysis.segmenting, np.sqrt(power[0]) * np.sqrt(power[1])
    density = segmenting.n_sides[bins] / (segmenting.sample_rate * np.sum(segmenting.window**2))

    def stored(name: str, row: int = pair) -> Float64:
        """A NaN where a number is due is as wrong as can be."""
        packed = store.row_reader(name, np.array([row]))(chunk)[0]
        factor = store.description(name)["attributes"].get("scale_factor", 1.0)
        is_absent = (packed == PACKED_NAN) | np.isnan(packed)
        values = np.where(is_absent, np.finfo(np.float32).max, packed.astype(float) * factor)
        return values[lags if name == "cross_correlation" else columns]

    with np.errstate(all="ignore"):  # bins without power are left out below
        coherence = np.abs(cross) / scale
        locking = np.abs(np.mean(np.exp(1j * np.angle(spectra[0] * spectra[1].conj())), axis=0))
        formulas = {
            "auto_power": lambda: stored("auto_power", rows[0]) / (power[0] * density) - 1,
            "cross_power": lambda: stored("cross_power") / (scale * density) - coherence,
            "coherence": lambda: stored("coherence") - coherence,
            "phase_locking": lambda: stored("phase_locking") - locking,
            "cross_phase": lambda: np.angle(np.exp(1j * stored("cross_phase")) / cross),
        }
        errors = {name: np.abs(find()) for name, find in formulas.items() if name in store}
    has_phase = is_resolved & (coherence > _LEAST_COHERENCE_FOR_A_PHASE)
    errors = {it: e[has_phase if it == "cross_phase" else is_resolved] for it, e in errors.items()}
    if "cross_correlation" in store:
        sums = np.array([np.vdot(x, np.roll(y, extent.lags[lag], axis=1)) for lag in lags])
        wanted = sums / (len(x) * np.sqrt(energy[0]) * np.sqrt(energy[1]))
        errors["cross_correlation"] = np.abs(stored("cross_correlation") - wanted)
    return errors


def _segments(store: Store, analysis: Analysis, chunk: int, rows: Indices) -> Float64:
    """(channel, segment, sample): calibrated, detrended and windowed."""
    n_samples, segmenting = int(store.read("n_samples", chunk)), analysis.segmenting
    signal = store.row_reader("signal", rows)(chunk)[:, :n_samples].astype(np.float64)
    if (known := analysis.diagnostic.calibration) is not None:
        volts = signal * known.volts_per_count[rows, None] - known.dark_level[rows, None]
        signal = volts / volts.mean(axis=1, keepdims=True) - 1
    preprocess(signal, analysis.steps)
    every = np.lib.stride_tricks.sliding_window_view(signal, segmenting.nfft, axis=1)
    segments = every[:, :: segmenting.hop]
    if segmenting.detrend != "none":
        segments = segments - segments.mean(axis=2, keepdims=True)
    if segmenting.detrend == "linear":
        ramp = np.arange(segmenting.nfft) - (segmenting.nfft - 1) / 2
        segments = segments - (segments @ ramp / (ramp @ ramp))[..., np.newaxis] * ramp
    return np.asarray(segments * segmenting.window)


def _dft(segments: Float64, bins: Indices) -> Complex128:
    nfft = segments.shape[-1]
    roots = np.exp(-2j * np.pi * np.arange(nfft) / nfft)
    return np.asarray(segments @ roots[np.outer(np.arange(nfft), bins) % nfft])
