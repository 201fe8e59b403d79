"""Follows a ridge cycle by cycle, to find when it is on, its frequency and its amplitude."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from intershot._physics.search.ridges import Ridge
from intershot._physics.search.traces import Traces
from intershot._physics.search.waves import PAUSE_CYCLES, PAUSE_SHARE
from intershot.kernels.signal import envelopes
from intershot.kernels.spec.arrays import Complex128, Float64, median, runs_of_true

# A path is smoothed over one of these numbers of frames.
_CLOSELY, _LOOSELY = 1.5, 32.0
# A weak ridge is a line if this share of it is coherent over four windows.
_LINE_SHARE = 0.55
# The frequency of a long mode is smoothed over at least this many cycles.
_PATH_CYCLES = 10
_MAX_NODES = 2**16
# A triangle that reaches this share of a Hann window to each side lets as much noise through.
_TRIANGLE = 1 / 2.25
# The envelope is smoothed until its power is this far above its noise.
_ENVELOPE_CONTRAST = 100
# A mode is off where it is below this share of its peak, however faint the noise.
_FAINTEST = 0.02
# It is also off where it is below this share of what it reaches within one and a half windows.
_LEAKAGE = 0.12
# This is the log-likelihood that it takes to switch a mode on or off.
_SWITCH_COST = 8.0
# The log of the power of Gaussian noise changes by a median of 1.1 once it has lost its memory.
_FADING = 0.6
# The frequency of filtered noise jumps by over this many bins from one frame to the next.
_JITTER = 0.3
# A train of pulses has lines too, but between the pulses less than this share of them is there.
_PULSED = 0.35
# What lasts for less than this share of a ridge's window is not what that ridge has shown.
_SHORTEST = 1 / 16
# A hump that is wider than this share of its frequency, at half its height, is turbulence.
_BROADEST = 0.35
# One pattern holds at least this share of a broad mode's hump.
_ONE_PATTERN = 0.6


@dataclass(frozen=True)
class Appearance:
    """A stretch in which a ridge is on. The arrays have a value for each of its nodes."""

    nodes: Float64
    phases: Float64
    """The phase along which the traces were demodulated."""
    weights: Float64
    """These are 1, and less during a burst."""
    envelope: Complex128
    """The beam's complex amplitude, smoothed."""
    power: Float64
    """The beam's squared amplitude, less its noise."""
    frequencies: Float64
    window: int
    blur: float
    """The time over which the envelope is smoothed, in samples."""
    removable: Complex128
    """The envelope with no more bandwidth than the ridge has, which spares a neighbouring line."""
    bandwidth: float = 0.0
    """The width of a broad mode's spectrum at half its height, and 0 for any other."""


class Turbulence(NamedTuple):
    """A band of noise that has been taken for a ridge once, and whose peaks are no modes."""

    start: float
    end: float
    low: float
    high: float
    density: float
    """The power that a beam has in it, times the window's length."""

    def explains(self, ridge: Ridge) -> bool:
        time, frequency = sum(ridge.span) / 2, ridge.frequency
        if not (self.start < time < self.end and self.low < frequency < self.high):
            return False
        return not ridge.stands_above(self.density / ridge.window)


def follow(ridge: Ridge, traces: Traces, room: float) -> list[Appearance] | Turbulence:
    """Give the stretches in which a ridge's mode is on, or the turbulence that it is a part of.

    `room` is the distance in frequency to the next line, which must be kept out.
    """
    if ridge.is_in_wide_band(traces, ridge.times, ridge.frequencies):
        return []
    margin = 1.5 * ridge.window
    if ridge.is_weak:
        margin = max(margin, np.ptp(ridge.times) / 2)
    beam = close = _Beam(ridge, traces, _CLOSELY, margin)
    is_broad = close.fades()
    if is_broad or ridge.is_weak:
        # The jitter of the path is then noise, unless a smoother path loses the line.
        loose = _Beam(ridge, traces, _LOOSELY, margin)
        is_line = ridge.is_weak and loose.power(4) > _LINE_SHARE * close.power(1)
        beam, is_broad = loose if is_line or is_broad else close, is_broad and not is_line
    found = beam.appearances(is_broad, room)
    # A weak or a fading mode may go on for long beyond its ridge.
    while beam is not close and found and beam.is_cut_short(found):
        margin *= 4
        beam = _Beam(ridge, traces, _LOOSELY, margin)
        found = beam.appearances(is_broad, room)
    if not (is_broad and found):
        return [it for it in found if not ridge.is_in_wide_band(traces, it.nodes, it.frequencies)]

    longest = max(found, key=lambda appearance: len(appearance.nodes))
    frequency = median(longest.frequencies)
    width, is_one_pattern = beam.hump(longest)
    is_mode = is_one_pattern and width < _BROADEST * frequency
    if is_mode and not ridge.is_in_wide_band(traces, longest.nodes, longest.frequencies):
        return [replace(appearance, bandwidth=width) for appearance in found]
    density = np.mean(np.abs(longest.envelope) ** 2) * max(ridge.window / 2, 1.5 / width)
    band = frequency - width, frequency + width
    return Turbulence(found[0].nodes[0], found[-1].nodes[-1], *band, density)


class _Beam:
    """A ridge's beam, demodulated along a path that is smoothed over `n_frames`."""

    def __init__(self, ridge: Ridge, traces: Traces, n_frames: float, margin: float) -> None:
        self._ridge, self._n_samples = ridge, traces.n_samples
        self.nodes, self.phases = _lay_nodes(*_path(ridge, traces.n_samples, n_frames, margin))
        self._amplitudes = amplitudes = traces.demodulate(self.nodes, self.phases)
        self.values = amplitudes @ ridge.beam
        self.spacing = np.gradient(self.nodes)
        self.cycles = (self.phases[1] - self.phases[0]) / (2 * np.pi)
        self.widths = np.maximum(1, _TRIANGLE * ridge.window / self.spacing)
        self.is_inside = np.abs(self.nodes - ridge.times[[0, -1]].mean()) <= (
            np.ptp(ridge.times) / 2 + ridge.window / 4 + self.spacing
        )
        # A burst shows in what is not of the mode's pattern.
        rest = amplitudes - np.outer(self.values, ridge.pattern)
        rest = _smooth(np.sum(np.abs(rest) ** 2, axis=1) * self.spacing, 1, 2).real
        self.weights = 1 / np.maximum(1, rest / (4 * median(rest) + 1e-30))
        # The stretch's ends cut these triangles short, and then they let a slow signal through.
        self.weights[
            (self.nodes < self.spacing) | (self.nodes > traces.n_samples - self.spacing)
        ] /= 50
        # This is the noise's power after smoothing over `widths`.
        self.noise = median(ridge.noise)

    def fades(self) -> bool:
        """Tell whether the amplitude comes and goes at random, as that of filtered noise does."""
        ridge = self._ridge
        if np.ptp(ridge.times) < 12 * ridge.window:
            return False
        times = np.arange(ridge.times[0], ridge.times[-1], ridge.window / 2)
        power = np.abs(_smooth(self.values, self.weights, self.widths)) ** 2
        power = np.interp(times, self.nodes, power) + 3 * self.noise
        steps = np.abs(np.log(power[4:] / power[:-4]))
        # A mode that grows or decays changes as fast, but keeps its direction.
        bends = np.abs(np.log(power[4:] * power[:-4] / power[2:-2] ** 2)) * np.sqrt(2 / 3)
        weights = _smooth(power, 1, 8).real[2:-2]
        fading = min(_weighted_median(steps, weights), _weighted_median(bends, weights))
        # Noise hides the fading of a weak hump, but its frequency jumps from frame to frame too.
        jumps = np.diff(ridge.frequencies * ridge.window, 2) / np.sqrt(6)
        jitter = np.mean(np.minimum(jumps**2, 1)) - 1 / median(ridge.power / ridge.noise)
        is_jittery = jitter > _JITTER**2 and (ridge.is_weak or fading > _FADING / 2)
        # A line that is switched on and off fades too, but keeps its frequency.
        return bool(is_jittery or (fading > _FADING and median(np.abs(jumps)) > _JITTER / 4))

    def power(self, factor: float) -> float:
        """Give the mean power that is left after smoothing for this many times the window."""
        smoothed = _smooth(self.values, self.weights, factor * self.widths)[self.is_inside]
        return float(np.mean(np.abs(smoothed) ** 2) - self.noise / factor)

    def is_cut_short(self, found: list[Appearance]) -> bool:
        """Tell whether the mode is still on near an end of the path, short of the stretch's end."""
        (first, last), reach = self.nodes[[0, -1]], 4 * self.widths.max() * self.spacing.mean()
        goes_back = first > 2 * self.spacing[0] and found[0].nodes[0] < first + reach
        goes_on = (
            last < self._n_samples - 2 * self.spacing[-1] and found[-1].nodes[-1] > last - reach
        )
        return bool(goes_back or goes_on)

    def hump(self, appearance: Appearance) -> tuple[float, bool]:
        """Give the spectrum's width at half its height, and whether its top has one pattern."""
        is_on = np.isin(self.nodes, appearance.nodes)
        values = (self._amplitudes * np.sqrt(self.weights)[:, None])[is_on]
        offsets = np.fft.fftshift(np.fft.fftfreq(len(values)))
        # The nodes' triangles weaken what is far from the path.
        spectra = np.fft.fftshift(np.fft.fft(values, axis=0), 0) / np.sinc(offsets)[:, None] ** 2
        bin_width = max(2, len(values) / median(self.widths) * _TRIANGLE)
        is_near = np.abs(offsets) * len(values) <= bin_width
        own, whole = (
            _smooth(power, 1, bin_width / 2).real
            for power in (
                np.abs(spectra @ self._ridge.pattern.conj()) ** 2,
                np.sum(np.abs(spectra) ** 2, axis=1),
            )
        )
        is_near &= own >= median(own[is_near])
        beside = np.abs(np.abs(offsets) * len(values) / bin_width - 3) < 1
        floor = median(whole[beside]) if beside.any() else np.quantile(whole, 0.25)
        is_one_pattern = own[is_near].mean() > _ONE_PATTERN * (whole[is_near].mean() - floor)
        # A beam is deaf to the sides of a band whose pattern changes, but it has less noise.
        power = whole if own[is_near].mean() > whole[is_near].mean() / 2 else own
        is_above = power > (power[is_near].mean() + np.quantile(power, 0.1)) / 2
        runs = [run for run in runs_of_true(is_above).tolist() if is_near[slice(*run)].any()]
        width = (runs[-1][1] - runs[0][0]) / len(values) / median(self.spacing)
        return float(width), bool(is_one_pattern)

    def appearances(self, is_broad: bool, room: float) -> list[Appearance]:
        contrast = median(self._ridge.power / self._ridge.noise)
        if not is_broad:
            contrast *= self._widen(contrast)
        share = np.clip(_ENVELOPE_CONTRAST / contrast, 1 / 8, 1 / 2 if is_broad else 1)
        # A narrower triangle would let in the next line or, near the Nyquist frequency, the mirror
        # image of this one.
        least = 2 / np.clip(self.spacing - 2 * self.cycles, 1e-9, room * self.spacing)
        fine = np.minimum(self.widths, np.maximum(share * self.widths, np.maximum(1.5, least)))
        turn = _unit(_smooth(self.values, self.weights, fine if is_broad else self.widths))
        middle = fine if is_broad else np.sqrt(fine * self.widths)
        values = self.values / turn
        in_phase = (values / _unit(self._smooth_others(values, middle))).real
        turn *= _unit(_smooth(values, self.weights, middle))
        values = self.values / turn
        spans = self._spans(values, in_phase, fine, middle, is_broad)
        if all(self.spacing[span].sum() < _SHORTEST * self._ridge.window for span in spans):
            return []
        found = (self._measure(span, values, turn, fine, is_broad) for span in spans)
        return [appearance for appearance in found if appearance is not None]

    def _widen(self, contrast: float) -> float:
        """Smooth a weak line for longer than its window, while it stays coherent. Give the gain."""
        factor, least = 1, 0.75 * self.power(1)
        longest = self.is_inside.sum() / 16 / median(self.widths)
        while factor * contrast < _ENVELOPE_CONTRAST / 2 and factor < longest:
            if self.power(2 * factor) < least:
                break
            factor *= 2
        self.widths, self.noise = factor * self.widths, self.noise / factor
        return factor

    def _smooth_others(self, values: Complex128, widths: Float64) -> Complex128:
        """Smooth without each node's own noise, which would always seem to be in phase."""
        near = np.convolve(values * self.weights, np.ones(3))[1:-1]
        total = _smooth(values * self.weights, 1, widths) * widths
        return np.asarray(total - near * (widths > 6))

    def _spans(
        self, values: Complex128, in_phase: Float64, fine: Float64, middle: Float64, is_broad: bool
    ) -> list[slice]:
        """Find where the part that is in phase is nearer to its local level than to 0."""
        size = np.abs(_smooth(values, self.weights, fine))
        level = np.maximum(0, size - np.sqrt(self.noise * self.widths / fine))
        places = np.arange(len(level))
        for reach in (-1, -0.5, 0.5, 1):
            level = np.maximum(level, np.interp(places + reach * fine / 2, places, level))
        floor = 1.6 * np.sqrt(self.noise * self.widths / middle)
        floor = np.maximum(floor, _FAINTEST * size[self.is_inside].max())
        # What is left just beyond a sharp end is some other line, leaking in.
        nearby = scipy.ndimage.maximum_filter1d(level, round(7 * median(self.widths)))
        threshold = np.maximum(np.maximum(level / 2, _LEAKAGE * nearby), floor)
        # A single node lets in more than the noise beside the ridge, such as other modes.
        scatter = median(np.abs(values - _smooth(values, self.weights, 2 * fine)) ** 2) / np.log(2)
        variance = np.maximum(1.5 * self.noise * self.widths, scatter * (not is_broad))
        gains = 4 * self.weights * threshold * (in_phase - threshold) / variance
        # Beyond the ridge, what hides the mode does not lengthen it.
        gains -= (self.weights < 0.25) & ~self.is_inside
        is_on = envelopes.likeliest_states(gains, _SWITCH_COST / 2)

        spans: list[slice] = []
        for start, stop in runs_of_true(is_on).tolist():
            if spans:
                last = spans[-1]
                pause = np.sum(self.weights[last.stop : start])
                shorter = min(stop - start, last.stop - last.start)
                fade = 12 * self.widths[start] * is_broad
                blur = min(2 * fine[start], shorter)
                if pause < max(PAUSE_CYCLES / self.cycles, PAUSE_SHARE * shorter, fade, blur):
                    start = spans.pop().start
            spans.append(slice(start, stop))
        return [span for span in spans if span.stop - span.start > 2 and self.is_inside[span].any()]

    def _measure(
        self, span: slice, values: Complex128, turn: Complex128, fine: Float64, is_broad: bool
    ) -> Appearance | None:
        nodes, weights, widths = self.nodes[span], self.weights[span], self.widths[span]
        values, turn, fine = values[span], turn[span], fine[span]
        envelope = _smooth(values, weights, fine) * turn
        power = np.abs(envelope) ** 2 - self.noise * widths / np.minimum(fine, len(nodes) / 1.5)
        if np.sum(weights * power / (1.5 * self.noise * widths)) < 2 * _SWITCH_COST:
            return None

        steps = np.angle(envelope[1:] * envelope[:-1].conj()) + np.diff(self.phases[span])
        trust = np.abs(envelope[1:] * envelope[:-1]) * weights[1:]
        reach = 16 * widths[1:] if is_broad else np.maximum(fine[1:], widths[1:] / 2)
        reach = np.maximum(reach, min(_PATH_CYCLES / self.cycles, len(nodes) / 20))
        frequencies = _smooth_linearly(steps / np.diff(nodes), trust, reach) / (2 * np.pi)
        frequencies = np.interp(nodes, (nodes[1:] + nodes[:-1]) / 2, frequencies)

        # A train of pulses has all its amplitude in a few nodes.
        expected = median(np.interp(nodes, self._ridge.times, np.sqrt(self._ridge.power)))
        expected = max(expected, np.average(values.real, weights=weights))
        if median(values.real) < _PULSED * expected:
            return None
        return Appearance(
            nodes=nodes,
            phases=self.phases[span],
            weights=weights,
            envelope=envelope,
            power=power,
            frequencies=np.clip(frequencies, 1e-12, 0.5),
            window=self._ridge.window,
            blur=2 * median(fine * self.spacing[span]),
            removable=envelope if is_broad else _smooth(values, weights, widths) * turn,
        )


def _path(ridge: Ridge, n_samples: int, n_frames: float, margin: float) -> tuple[Float64, Float64]:
    """Give times and frequencies along a ridge, and for a margin beyond its ends."""
    weights = np.minimum(ridge.power / ridge.noise, _ENVELOPE_CONTRAST)
    times = _smooth(ridge.times, weights, n_frames).real
    frequencies = _smooth(ridge.frequencies, weights, n_frames).real
    ends = []
    for end, inward in ((0, 1), (-1, -1)):
        other, frequency = end + inward * min(2, len(times) - 1), frequencies[end]
        if ridge.is_weak:
            frequency = median(frequencies[::inward][:8])
        elif n_frames == _CLOSELY and (distance := abs(times[other] - times[end])) > 1:
            change = (frequency - frequencies[other]) * ridge.window / 2 / distance
            frequency += np.clip(change, -0.4 * frequency, 0.4 * frequency)
        edge = np.clip(ridge.times[end] - inward * margin, 0, n_samples - 1)
        ends.append((edge, min(frequency, 0.5 - 0.5 / ridge.window)))
    (start, first), (stop, last) = ends
    return np.r_[start, times, stop], np.r_[first, frequencies, last]


def _lay_nodes(times: Float64, frequencies: Float64) -> tuple[Float64, Float64]:
    """Give nodes a whole number of cycles apart along a path, and the phases at them."""
    dense = np.linspace(times[0], times[-1], 4 * len(times) + 32)
    along = np.interp(dense, np.maximum.accumulate(times), frequencies)
    cycles = np.r_[0, np.cumsum((along[1:] + along[:-1]) / 2 * np.diff(dense))]
    step = np.ceil(max(4 * along.max(), cycles[-1] / _MAX_NODES))
    wanted = np.arange(0, cycles[-1], step)
    wanted += (cycles[-1] - wanted[-1]) / 2
    return np.interp(wanted, cycles, dense), 2 * np.pi * wanted


def _smooth(
    values: Complex128 | Float64, weights: Float64 | float, widths: Float64 | float
) -> Complex128:
    ones = np.ones(len(values))
    return envelopes.smooth(np.asarray(values, complex), weights * ones, widths * ones)


def _smooth_linearly(values: Float64, weights: Float64, widths: Float64) -> Float64:
    """Smooth by local straight lines, which unlike means follow a slope to its ends."""
    places, weights = np.arange(len(values), dtype=float), weights / weights.max() + 1e-6
    mean, middle, square, product = (
        _smooth(it, weights, widths).real for it in (values, places, places**2, values * places)
    )
    slope = (product - mean * middle) / (np.abs(square - middle**2) + 0.01 * widths**2)
    return np.asarray(mean + slope * (places - middle))


def _unit(values: Complex128) -> Complex128:
    sizes = np.abs(values)
    return np.asarray(np.divide(values, sizes, out=np.ones_like(values), where=sizes > 0))


def _weighted_median(values: Float64, weights: Float64) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
