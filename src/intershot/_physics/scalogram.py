"""Computes a channel's Morlet wavelet transform, which resolves transients better than an STFT.

The wavelet of the frequency f is a wave under a Gaussian whose deviation is n_cycles / (2 pi f).
"""

import math
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from intershot._physics import labels
from intershot._physics.envelope import as_recorded
from intershot._physics.labels import about
from intershot._reader.samples import gapless_spans, read_signal, selected_spans, span_times
from intershot._reader.view import View, is_number
from intershot.kernels.spec.arrays import Float64, batches
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

_MAX_VALUES = 5 * 10**7
_BATCH_VALUES = 2**21
# With fewer cycles, a wavelet also responds to the signal's slow trend.
_FEWEST_CYCLES, _MOST_CYCLES = 4, 100
_USUAL_OCTAVES, _FEWEST_FREQUENCIES = 8, 32
# A wavelet ends this many deviations from its centre.
_REACH = 5
# PyWavelets picks a wavelet's values from a table, which has this many entries for each of them.
_OVERSAMPLING = 256
_PRECISIONS = (14, 20)


def scalogram(view: View, row: int, n_cycles: float) -> xr.DataArray:
    """Return the amplitude as (time, frequency). A steady wave of the amplitude A gives A."""
    if not (is_number(n_cycles) and _FEWEST_CYCLES <= n_cycles <= _MOST_CYCLES):
        raise InputError(
            f"n_cycles must be from {_FEWEST_CYCLES} to {_MOST_CYCLES}, not {n_cycles!r}."
        )
    view = replace(view, rows=np.array([row]))
    shot, spans, rate = view.shot, selected_spans(view), view.shot.sample_rate
    deviation = float(n_cycles) / (2 * np.pi)  # in periods
    frequencies = _frequencies(view, spans, float(n_cycles))
    margin = math.ceil(_REACH * deviation * rate / frequencies[0])
    n_samples = sum(span.n_samples + 2 * margin for span in spans)
    if n_samples * len(frequencies) > _MAX_VALUES:
        raise InputError(
            f"That scalogram would take {n_samples:,} samples at {len(frequencies)} frequencies, "
            f"and the limit is {_MAX_VALUES:,} values. Give a time shorter than "
            f"{_MAX_VALUES / len(frequencies) / rate:.2g} s, or a band with a higher lower end. "
            "For a long time, use spectrogram."
        )

    recorded = as_recorded(view)
    amplitude = np.empty((len(frequencies), sum(span.n_samples for span in spans)), np.float32)
    cones, times, done = [], [], 0
    for span in spans:
        signal, target = _read(recorded, span, margin), amplitude[:, done : done + span.n_samples]
        _transform(signal, rate / frequencies, deviation, margin, target)
        # The cone of influence is where an edge's power has not yet fallen by e² (Torrence and
        # Compo 1998), which takes the square root of two deviations.
        distance = _distance_to_missing(signal)[margin:-margin]
        cones.append(math.sqrt(2) * deviation * rate / np.maximum(distance, 1))
        times.append(span.t_start + np.arange(span.n_samples) / rate)
        done += span.n_samples

    cone = about("frequency below which an edge of the data matters", "Hz")
    coordinates = {
        "time": ("time", np.concatenate(times), about("time", "s")),
        "frequency": ("frequency", frequencies, about("frequency", "Hz")),
        "cone_of_influence": ("time", np.concatenate(cones), cone),
        "ref": shot.channels[row],
    }
    attributes = labels.about_signal(shot, view.rows, "amplitude") | {
        "wavelet": "Morlet",
        "n_cycles": float(n_cycles),
        "normalisation": "A cos(2 pi f t) has the amplitude A at the frequency f.",
        "sample_rate": rate,
    }
    attributes |= labels.provenance(view, span_times(spans, rate))
    attributes["band"] = [float(frequencies[0]), float(frequencies[-1])]
    return xr.DataArray(amplitude.T, coordinates, ("time", "frequency"), "amplitude", attributes)


def _frequencies(view: View, spans: list[Span], n_cycles: float) -> Float64:
    """Return frequencies in even ratios, so close that a wave between two loses under 2 %."""
    rate, (start, end) = view.shot.sample_rate, view.shot.extent
    # Above this, the wavelet would respond to a wave's alias with over 1 % of its amplitude.
    highest, lowest = rate / (2 + 3 / n_cycles), 1 / (end - start)
    low, high = view.band or (0, math.inf)
    if low > highest or high < lowest or highest < lowest:
        raise InputError(
            f"With n_cycles = {n_cycles:g}, this shot's scalogram reaches from {lowest:.3g} to "
            f"{highest:g} Hz, and the band {low:g} to {high:g} Hz is outside that."
        )
    high = min(high, highest)
    if low <= 0:
        fitting = n_cycles * rate / max(span.n_samples for span in spans)
        low = min(max(high / 2**_USUAL_OCTAVES, fitting), high / 2)
    low = max(low, lowest)
    count = max(_FEWEST_FREQUENCIES, math.ceil(2 * n_cycles * math.log2(high / low)) + 1)
    return np.geomspace(low, high, count if low < high else 1)


def _read(view: View, span: Span, margin: int) -> Float64:
    """Read a span with a margin on either side, which is NaN where the shot has no samples."""
    shot = view.shot
    whole = next(it for it in gapless_spans(shot, shot.finished) if it.stop > span.start)
    before, after = min(margin, span.start - whole.start), min(margin, whole.stop - span.stop)
    longer = span.part(-before, span.n_samples + after, shot.sample_rate)
    (signal,) = read_signal(shot, view.rows, longer, raw=True)
    return np.pad(signal, (margin - before, margin - after), constant_values=np.nan)


def _transform(
    signal: Float64, periods: Float64, deviation: float, margin: int, out: NDArray[np.float32]
) -> None:
    """Write the amplitudes of a signal between its margins. `periods` are in samples."""
    import pywt

    is_known = np.isfinite(signal)
    if not is_known.any():
        out[:] = np.nan
        return
    # Straight lines bridge what is missing, since a step would show at every frequency.
    known = np.flatnonzero(is_known)
    filled = np.interp(np.arange(len(signal)), known, signal[known] - signal[known].mean())
    wavelet = pywt.ContinuousWavelet(f"cmor{2 * deviation**2:f}-1.0")
    wavelet.lower_bound, wavelet.upper_bound = -_REACH * deviation, _REACH * deviation
    for batch in batches(len(periods), len(signal), _BATCH_VALUES):
        scales = periods[batch]
        length = 2 * _REACH * deviation * scales.max()
        precision = int(np.clip(math.ceil(math.log2(_OVERSAMPLING * length)), *_PRECISIONS))
        values, _ = pywt.cwt(filled, scales, wavelet, method="fft", precision=precision)
        # PyWavelets keeps a wavelet's energy constant, and averages it over each sample.
        gain = np.sqrt(scales) * np.sinc(1 / scales) / 2
        out[batch] = np.abs(values[:, margin:-margin]) / gain[:, np.newaxis]
    out[:, ~is_known[margin:-margin]] = np.nan


def _distance_to_missing(signal: Float64) -> Float64:
    """Return each sample's distance in samples to the nearest that is missing, or infinity."""
    samples = np.arange(len(signal))
    missing = np.concatenate([[-np.inf], np.flatnonzero(~np.isfinite(signal)), [np.inf]])
    after = np.searchsorted(missing, samples)
    return np.asarray(np.minimum(missing[after] - samples, samples - missing[after - 1]))
