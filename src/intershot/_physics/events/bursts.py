"""Judge whether a rise in power is a burst: brief, broad in frequency, and more than a spike."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from intershot._physics.events.bins import Bins
from intershot._physics.events.candidates import (
    DEVIATION_OVER_MAD,
    N_LEADING,
    SIGNIFICANT,
    Candidate,
    surges,
)
from intershot._physics.events.event import Event
from intershot.kernels.spec.arrays import Float32, Float64, Indices

Read: TypeAlias = Callable[[int, int], NDArray[Any]]
"""A function that gives the raw samples from `start` up to `stop`, with axes (channel, sample)."""

# A burst at least doubles the amplitude. Less is the ordinary unsteadiness of turbulence.
_LEAST_POWER_RATIO = 4.0
# Where that is diluted, as in a burst's tail or its weakest frequencies, the power still doubles.
_LEAST_RISE = 2.0
# Among more channels than this, two may well share a fault or a chance spike.
_SMALL_ARRAY = 16

# A burst is judged where its power is above the first share of its peak. Its low frequencies are
# then followed down to the second.
_EDGE_SHARE, _SLOW_EDGE_SHARE = 0.1, 0.02
# An ELM takes up to about this long. Its high frequencies may be over in a tenth of its time.
_ELM_S, _SLOW_PART_RATIO = 2e-3, 10
# A surge that is longer than both of these is a state of the plasma.
_LONGEST_S, _LONGEST_SAMPLES = 0.01, 1500
# The usual power is the median of up to this many bins on each side, or more for a long surge.
_REACH_BINS = 500
# A surge within one that was turned down is judged only if it is this many times shorter.
_FAR_SHORTER = 8

# A spike, a step or a mode's abrupt start reaches this many second differences.
_SPIKE_SAMPLES = 3
# A spike's ringing holds little of its energy, and a burst's strongest moment less than this share.
_SPIKE_SHARE = 0.8

_FEWEST_SAMPLES = 16
_FLANK_SEGMENTS = 5
# A broad spectrum is raised in three quarters of a band whose ends are this factor apart.
_BAND_RATIO = 4
_FEWEST_FREQUENCIES = 6
# A brief mode's sidelobes are broad too, but even for five cycles they are 15 dB below its line.
_SIDELOBE_SHARE = 0.03
# This is the bandwidth over the frequency. Anything narrower rings for several cycles.
_LEAST_WIDTH = 0.7


class _Extent(NamedTuple):
    """A surge lasts from bin `first` up to `stop`, and reaches half of its peak in bin `rise`."""

    first: int
    rise: int
    stop: int


def find_bursts(bins: Bins, wide: Bins, read: Read) -> list[Event]:
    """Return the broadband bursts, from a stretch's finest bins and its widened ones.

    The roughness shows a burst that is weaker than the modes beneath it. The wide bins' variance
    shows one that a fast digitiser has oversampled.
    """
    rough = _search(bins, bins.roughness, read, [])
    bursts = [_with_slow_part(burst, wide) for burst in rough]
    return bursts + _search(wide, wide.variance, read, bursts)


def _search(bins: Bins, power: Float32, read: Read, known: list[Event]) -> list[Event]:
    """Return the bursts that show in `power` and are not yet known, with the clearest first."""
    bursts = []
    is_taken = np.zeros(bins.n_bins, bool)
    for event in known:
        first = int(event.start / bins.seconds)
        is_taken[first : first + bins.count(event.duration) + 1] = True
    # Each bin has the length of a surge that was turned down there, which may hold a shorter one.
    refused = np.full(bins.n_bins, np.inf)
    fewest_channels = 2 if bins.n_channels <= _SMALL_ARRAY else 3
    for candidate in surges(bins, power):
        centre, scale = candidate.centre, candidate.scale
        if is_taken[centre] or refused[centre] <= _FAR_SHORTER * scale:
            continue
        if len(candidate.channels) < fewest_channels:
            continue
        if (extent := _extent(bins, power, candidate.leading, centre, scale, _EDGE_SHARE)) is None:
            continue
        first, rise, stop = extent
        if is_taken[rise] or refused[rise] <= _FAR_SHORTER * (stop - first):
            continue
        if not _is_burst(bins, read, candidate, first * bins.width, stop * bins.width):
            refused[first:stop] = stop - first
        else:
            # Its tail is no burst of its own.
            is_taken[first : 2 * stop - first] = True
            bursts.append(
                Event(
                    time=(rise + 0.5) * bins.seconds,
                    duration=(stop - first) * bins.seconds,
                    kind="burst",
                    channels=tuple(candidate.channels.tolist()),
                    start=first * bins.seconds,
                )
            )
    return bursts


def _with_slow_part(burst: Event, wide: Bins) -> Event:
    """Lengthen a burst to take in its low frequencies, which last longer than its high ones."""
    if burst.duration < wide.seconds:
        return burst
    leading, centre = np.array(burst.channels[:N_LEADING]), int(burst.time / wide.seconds)
    extent = _extent(wide, wide.variance, leading, centre, scale=1, edge=_SLOW_EDGE_SHARE)
    if extent is None:
        return burst
    start = min(burst.start, (extent.first + 0.5) * wide.seconds)
    end = max(burst.start + burst.duration, (extent.stop - 0.5) * wide.seconds)
    # Anything far longer is a mode or a ramp on which the burst happens to lie.
    if end - start > min(max(_ELM_S, _SLOW_PART_RATIO * burst.duration), _LONGEST_S):
        return burst
    return dataclasses.replace(burst, start=start, duration=end - start)


def _extent(
    bins: Bins, powers: Float32, channels: Indices, centre: int, scale: int, edge: float
) -> _Extent | None:
    """Measure the surge within `scale` bins of `centre`. Return None if it is weak or long."""
    longest = max(bins.count(_LONGEST_S), _LONGEST_SAMPLES // bins.width)
    reach = max(32 * scale, min(longest, _REACH_BINS))
    offset = max(centre - reach, 0)
    unsmoothed = powers[channels, offset : centre + reach].astype(np.float64)
    centre -= offset
    if not 0 < centre < unsmoothed.shape[1] - 1:
        return None
    near = max(centre - scale, 0)
    # Smoothing blurs the ends, so it goes only as far as the peak needs to stand clear of noise.
    smoothing = math.ceil(_SPIKE_SAMPLES / bins.width)
    while True:
        power = scipy.ndimage.uniform_filter1d(unsmoothed, smoothing, axis=1)
        usual = np.maximum(*(np.median(side, axis=1) for side in np.hsplit(power, [centre])))
        if np.count_nonzero(usual > 0) < 2:
            return None
        ratio = np.median(power[usual > 0] / usual[usual > 0, None], axis=0)
        peak = near + int(np.argmax(ratio[near : centre + scale + 1]))
        # Neighbouring samples are not independent, which doubles the variance of their power.
        noise = 2 / math.sqrt(smoothing * bins.width)
        if ratio[peak] >= 1 + 2 * SIGNIFICANT * noise or 2 * smoothing > scale // 2:
            break
        smoothing *= 2
    excess = ratio - 1
    # Beneath a strong and steady mode, a burst adds little power, and yet stands out.
    least = min(_LEAST_RISE - 1, SIGNIFICANT * DEVIATION_OVER_MAD * np.median(abs(excess)))
    if excess[peak] <= least:
        return None
    first, stop = _span_above(excess, peak, max(edge * excess[peak], least))
    # The candidate may have been in the tail of a higher peak.
    peak = first + int(np.argmax(excess[first:stop]))
    first, stop = _span_above(excess, peak, max(edge * excess[peak], least))
    if stop - first > longest:
        return None
    inside = scipy.ndimage.uniform_filter1d(excess, 1 + (stop - first) // 8)[first:stop]
    rise = first + int(np.argmax(inside >= inside.max() / 2))
    return _Extent(offset + first, offset + rise, offset + stop)


def _span_above(values: Float64, peak: int, limit: float) -> tuple[int, int]:
    """Return the span around `peak` that is mostly above `limit`, which bridges short lulls."""
    gain = np.minimum(values - limit, limit)
    first = peak - int(np.argmax(np.cumsum(gain[peak::-1])))
    return first, peak + 1 + int(np.argmax(np.cumsum(gain[peak:])))


def _is_burst(bins: Bins, read: Read, candidate: Candidate, start: int, stop: int) -> bool:
    """Compare the raw samples from `start` to `stop` with segments of that length on each side."""
    length = max(stop - start, _FEWEST_SAMPLES)
    # A burst is strongest at its start, which the taper must not hide.
    length += length // 2
    start = (start + stop - length) // 2 - length // 8
    n_before = min(_FLANK_SEGMENTS, start // length)
    n_after = min(_FLANK_SEGMENTS, (bins.n_bins * bins.width - start) // length - 1)
    if min(n_before, n_after) < 1:
        return False
    raw = read(start - n_before * length, start + (1 + n_after) * length)[candidate.leading]
    segments = raw.astype(np.float64).reshape(len(raw), -1, length)
    segments -= segments.mean(axis=2, keepdims=True)
    return _outlasts_a_spike(segments, n_before) and _is_broad(segments, n_before)


def _usual(values: Float64, own: int) -> Float64:
    """Return the median before segment `own` or the one after it, whichever is higher."""
    before, after = values[..., :own, :], values[..., own + 1 :, :]
    return np.maximum(np.median(before, axis=-2), np.median(after, axis=-2))


def _outlasts_a_spike(segments: Float64, own: int) -> bool:
    """Tell whether the power of segment `own` is still high without its strongest moment."""
    for residual, taps in _residuals(segments):
        power = residual**2
        # A low-pass filter spreads a spike over about one period of what it lets through.
        spike = max(taps, round(_period(residual[:, own])))
        if 2 * spike > power.shape[2]:
            continue
        usual = _usual(power.mean(axis=2, keepdims=True), own)[:, 0]
        total = np.cumsum(np.pad(power[:, own], ((0, 0), (1, 0))), axis=1)
        strongest = (total[:, spike:] - total[:, :-spike]).max(axis=1)
        rest = (total[:, -1] - strongest) / (power.shape[2] - spike)
        is_high = (rest > _LEAST_RISE * usual) & (strongest < _SPIKE_SHARE * total[:, -1])
        # Several spikes raise the mean, but not the upper quartile.
        quartiles = np.quantile(power, 0.75, axis=2, keepdims=True)
        typical = _usual(quartiles, own)[:, 0]
        is_high &= (quartiles[:, own, 0] > _LEAST_RISE * typical) & (typical > 0)
        if np.count_nonzero(is_high) >= max(2, len(rest) // 2):
            return True
    return False


def _residuals(segments: Float64) -> Iterator[tuple[Float64, int]]:
    """Yield the segments through short filters that take out modes, each with its length."""
    # Differences at longer lags see a burst that does not reach up to the Nyquist frequency.
    lag = 1
    while 4 * _SPIKE_SAMPLES * lag <= segments.shape[2]:
        bends = segments[..., 2 * lag :] - 2 * segments[..., lag:-lag] + segments[..., : -2 * lag]
        yield bends, _SPIKE_SAMPLES * lag
        lag *= 4
    # A fast mode gets through those, so it is fitted: a sine's neighbours add up to its multiple.
    slopes = np.diff(segments)
    middle, around = slopes[..., 1:-1], slopes[..., 2:] + slopes[..., :-2]
    power = np.maximum((middle**2).sum(axis=2), np.finfo(float).tiny)
    multiple = np.median((middle * around).sum(axis=2) / power, axis=1)
    yield around - multiple[:, None, None] * middle, _SPIKE_SAMPLES + 1


def _period(series: Float64) -> float:
    """Return the typical period of (channel, sample), in samples, from its autocorrelation."""
    power = np.maximum((series**2).sum(axis=1), np.finfo(float).tiny)
    correlation = np.median((series[:, 1:] * series[:, :-1]).sum(axis=1) / power)
    return float(2 * np.pi / np.arccos(min(correlation, 0.999)))


def _relative_width(spectrum: Float64, first: int) -> float:
    """Return the effective width over the mean frequency, of a spectrum from bin `first` on."""
    centre = np.average(np.arange(first, first + len(spectrum)), weights=spectrum)
    # The scatter from bin to bin would make a wide spectrum seem half as wide.
    shares = scipy.ndimage.uniform_filter1d(spectrum / spectrum.sum(), 1 + int(centre / 8))
    return float(1 / (shares @ shares) / centre)


def _is_broad(segments: Float64, own: int) -> bool:
    """Tell whether the spectrum of segment `own` is raised over a wide band, and not in lines."""
    taper = np.hanning(segments.shape[2] + 2)[1:-1]
    spectra = abs(np.fft.rfft(segments * taper)) ** 2
    floors = np.median(spectra[:, own], axis=1)
    spectra = (spectra[floors > 0] / floors[floors > 0, None, None]).sum(axis=0)
    power, usual = spectra[own], _usual(spectra, own)
    if not usual.any():
        return False
    rise = power / np.maximum(usual, 1e-12 * usual.max())
    # The lowest two frequencies hold what leaks from the level.
    excess = np.where(rise >= _LEAST_POWER_RATIO, power - usual, 0)[2:]
    if not excess.any() or _relative_width(excess, first=2) < _LEAST_WIDTH:
        return False
    needed = max(_LEAST_RISE, _SIDELOBE_SHARE * scipy.ndimage.uniform_filter1d(rise[2:], 3).max())
    top = len(rise)
    while top - (bottom := max(top // _BAND_RATIO, 2)) >= _FEWEST_FREQUENCIES:
        band = slice(bottom, top)
        # Where a lasting mode is stronger than the burst, the burst cannot show.
        is_clear = usual[band] <= np.median(power[band])
        if is_clear.mean() >= 0.5:
            quartile, median = np.quantile(rise[band][is_clear], [0.25, 0.5])
            if quartile >= needed and median >= _LEAST_POWER_RATIO:
                return True
        top = top * 2 // 3
    return False
