"""Judge whether a rise in power is a burst: brief, broad in frequency, and more than a spike."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from intershot._physics.events.bins import Bins
from intershot._physics.events.candidates import Candidate, surges
from intershot._physics.events.event import Event
from intershot.kernels.spec.arrays import Float32, Float64

Read: TypeAlias = Callable[[int, int], NDArray[Any]]
"""A function that gives the raw samples from `start` up to `stop`, with axes (channel, sample)."""

# A burst at least doubles the amplitude. Less is the ordinary unsteadiness of turbulence.
_LEAST_POWER_RATIO = 4.0
# A burst ends where its excess power stays below this share of the peak.
_EDGE_SHARE = 0.1
# The usual power is the median of at least this many bins on each side.
_REACH_BINS = 500
_LONGEST_S, _LONGEST_SAMPLES = 0.01, 1500
# A spike, a step or a mode's abrupt start reaches this many second differences.
_SPIKE_SAMPLES = 3
# A spike's ringing holds little of its energy, and a burst's strongest moment less than this share.
_SPIKE_SHARE = 0.8
# Among more channels than this, two may well share a fault or a chance spike.
_SMALL_ARRAY = 16
_FEWEST_SAMPLES = 16
_FLANK_SEGMENTS = 5
# A broad spectrum is raised in three quarters of a band whose ends are this factor apart.
_BAND_RATIO = 4
_FEWEST_FREQUENCIES = 6
_LEAST_RISE = 2.0
# A brief mode's sidelobes are broad too, but for ten cycles they are 30 dB below its line.
_SIDELOBE_SHARE = 0.01
# This is the bandwidth over the frequency. Anything narrower rings for several cycles.
_LEAST_WIDTH = 0.5


def find_bursts(bins: Bins, wide: Bins, read: Read) -> list[Event]:
    """Return the broadband bursts, from a stretch's finest bins and its widened ones.

    The roughness shows a burst that is weaker than the modes beneath it. The wide bins' variance
    shows one that a fast digitiser has oversampled.
    """
    bursts = _search(bins, bins.roughness, read, [])
    return bursts + _search(wide, wide.variance, read, bursts)


def _search(bins: Bins, power: Float32, read: Read, known: list[Event]) -> list[Event]:
    """Return the bursts that show in `power` and are not yet known, with the clearest first."""
    bursts = []
    is_judged = np.zeros(bins.n_bins, bool)
    for event in known:
        first = int(event.start / bins.seconds)
        is_judged[first : first + bins.count(event.duration) + 1] = True
    fewest_channels = 2 if bins.n_channels <= _SMALL_ARRAY else 3
    for candidate in surges(bins, power):
        if is_judged[candidate.centre] or len(candidate.channels) < fewest_channels:
            continue
        if (extent := _extent(bins, power, candidate)) is None:
            continue
        first, peak, stop = extent
        is_new = not is_judged[peak]
        is_judged[first:stop] = True
        if is_new and _is_burst(bins, read, candidate, first * bins.width, stop * bins.width):
            bursts.append(
                Event(
                    time=(peak + 0.5) * bins.seconds,
                    duration=(stop - first) * bins.seconds,
                    kind="burst",
                    channels=tuple(candidate.channels.tolist()),
                    start=first * bins.seconds,
                )
            )
    return bursts


def _extent(bins: Bins, powers: Float32, candidate: Candidate) -> tuple[int, int, int] | None:
    """Return a surge's first bin, its peak and the bin after it, or None if it is weak or long."""
    centre, scale = candidate.centre, candidate.scale
    longest = max(bins.count(_LONGEST_S), _LONGEST_SAMPLES // bins.width)
    reach = max(32 * scale, min(longest, _REACH_BINS))
    offset = max(centre - reach, 0)
    power = powers[candidate.leading, offset : centre + reach].astype(np.float64)
    centre -= offset
    # A second difference of a few samples is too noisy to show where a burst ends.
    smoothing = max(1, scale // 2, _SPIKE_SAMPLES // bins.width)
    power = scipy.ndimage.uniform_filter1d(power, smoothing, axis=1)
    if not 0 < centre < power.shape[1] - 1:
        return None
    usual = np.maximum(np.median(power[:, :centre], axis=1), np.median(power[:, centre:], axis=1))
    if np.count_nonzero(usual > 0) < 2:
        return None
    ratio = np.median(power[usual > 0] / usual[usual > 0, None], axis=0)
    near = max(centre - scale, 0)
    peak = near + int(np.argmax(ratio[near : centre + scale + 1]))
    excess = ratio - 1
    high = np.flatnonzero(excess >= max(_EDGE_SHARE * excess[peak], 1))
    pause = max(smoothing, bins.count(bins.pause_s))
    runs = np.split(high, np.flatnonzero(np.diff(high) > pause) + 1)
    run = next((run for run in runs if peak in run), None)
    if run is None or run[-1] - run[0] > longest:
        return None
    peak = int(run[np.argmax(excess[run])])
    return offset + int(run[0]), offset + peak, offset + int(run[-1]) + 1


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
    # Differences at longer lags see a burst that does not reach up to the Nyquist frequency.
    lag = 1
    while 4 * _SPIKE_SAMPLES * lag <= segments.shape[2]:
        bends = segments[..., 2 * lag :] - 2 * segments[..., lag:-lag] + segments[..., : -2 * lag]
        power = bends**2
        usual = _usual(power.mean(axis=2, keepdims=True), own)[:, 0]
        # A low-pass filter spreads a spike over about one period of its second difference.
        spike = max(_SPIKE_SAMPLES * lag, round(_period(bends[:, own])))
        if 2 * spike <= power.shape[2]:
            total = np.cumsum(np.pad(power[:, own], ((0, 0), (1, 0))), axis=1)
            strongest = (total[:, spike:] - total[:, :-spike]).max(axis=1)
            rest = (total[:, -1] - strongest) / (power.shape[2] - spike)
            is_high = (rest > _LEAST_RISE * usual) & (total[:, -1] > strongest / _SPIKE_SHARE)
            if np.count_nonzero(is_high) >= max(2, len(rest) // 2):
                return True
        lag *= 4
    return False


def _period(series: Float64) -> float:
    """Return the typical period of (channel, sample), in samples, from its autocorrelation."""
    power = np.maximum((series**2).sum(axis=1), np.finfo(float).tiny)
    correlation = np.median((series[:, 1:] * series[:, :-1]).sum(axis=1) / power)
    return float(2 * np.pi / np.arccos(correlation))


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
    needed = max(_LEAST_RISE, _SIDELOBE_SHARE * rise[2:].max())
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
