"""Makes random shots whose modes, pick-up and bursts are known, to score the search for modes.

**Noise** means the standard deviation of a channel's own white noise. Red noise, noise that all
channels share and turbulence come on top of it, each with up to three times that RMS.

**Amplitude** means the A of A cos(phase), at the top of a mode's envelope, in the channel that
sees the mode best, over that channel's noise. A mode of amplitude 1 thus has at most half the
white noise's power. A broad mode's A is its RMS times the square root of 2.

These rules keep the truth beyond dispute:

- A mode is placed only where, at amplitude 1, a matched filter that knew it would see it at 8
  standard deviations against all the noises. A broad mode must at least triple the spectrum there.
- No two lines lie on top of each other, and none starts just where another has ended. Lines may
  cross briefly, or run 2 % apart, if their patterns differ.
- Pick-up is steady, in phase in all channels, and lasts the whole record. A mode whose channels
  are all in phase or antiphase lasts at most 60 % of the record.
- The upper edge of the turbulence is at least 2.5 times its lower edge. A broad mode's width is at
  most 0.3 of its frequency.
- No burst hides a mode's start, its end or much of its life.

A seed gives the same shot at any `amplitude`, apart from the size of its modes.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from support.random_modes import (
    HIGHEST,
    KINDS,
    Track,
    are_confusable,
    draw_neighbour,
    draw_track,
    likeness,
    log_uniform,
)

_MOST_VALUES = 2_000_000
_LEAST_SIGMAS = 8
# Another n up to this size is an alias, if its phases on the array are this like the true ones.
_HIGHEST_N, _ALIAS_LIKENESS = 12, 0.9
# A burst has sunk into the noise after this many of its decay times.
_BURST_DECAYS = 4


@dataclass(frozen=True)
class TruePickup:
    frequency_hz: float
    amplitude: float

    def describe(self):
        return f"pick-up at {self.frequency_hz:.6g} Hz, amplitude {self.amplitude:.3g}"


@dataclass(frozen=True)
class TrueEvent:
    """A burst of broadband noise that starts at `time`, and then decays exponentially."""

    time: float
    decay_s: float
    kind: str = "burst"

    def describe(self):
        return f"{self.kind} at {self.time:.6g} s, which decays in {self.decay_s:.3g} s"


@dataclass(frozen=True)
class RandomShot:
    """A shot's samples, with axes (channel, sample), and the truth about them."""

    signal: np.ndarray
    sample_rate: float
    t_start: float = 0.0
    phi: np.ndarray | None = None
    modes: tuple = ()
    pickup: tuple = ()
    events: tuple = ()
    reversed_channels: tuple = ()
    """The names of the coils that are wired the other way round."""
    noise: np.ndarray | None = None
    """The deviation of each channel's white noise, in the file's units."""
    backgrounds: tuple = ()
    """A phrase for each noise other than the white one."""

    @property
    def names(self):
        return [_name(channel) for channel in range(len(self.signal))]

    @property
    def duration(self):
        return self.signal.shape[1] / self.sample_rate

    def write(self, path):
        """Write an NPZ file that Intershot reads, and give its path."""
        angles = {} if self.phi is None else {"phi": self.phi}
        timing = {"sample_rate": self.sample_rate, "t_start": self.t_start}
        np.savez(path, signal=self.signal, channel=self.names, **timing, **angles)
        return path

    def describe(self):
        """Give a line for the array, and one for each true thing."""
        n_channels, n_samples = self.signal.shape
        array = "channels without angles" if self.phi is None else "coils"
        lines = [
            f"{n_channels} {array}, {n_samples} samples at {self.sample_rate:g} Hz from "
            f"{self.t_start:g} s",
            *self.backgrounds,
            *(thing.describe() for thing in (*self.modes, *self.pickup, *self.events)),
            *(f"{name} is reversed" for name in self.reversed_channels),
        ]
        return "\n".join(lines)


def _name(channel):
    return f"C{channel + 1:03}"


def random_shot(seed, amplitude=None):
    """Make a shot. Each mode has this `amplitude`, or by default one from 1 to 30."""
    rng = np.random.default_rng(seed)
    sample_rate = float(f"{log_uniform(rng, 1e4, 1e7):.2g}")
    array = _Array(rng)
    n_samples = _draw_length(rng, array.size)
    t_start = float(f"{rng.choice([0, -0.1, 3]) * n_samples / sample_rate:.2g}")
    # In half of the shots the record starts before the plasma.
    first = int(rng.uniform(0.05, 0.2) * n_samples) if rng.random() < 0.5 else 0
    if t_start < 0:  # The plasma starts at t = 0.
        t_start = -first / sample_rate

    background = _Background(rng, array, n_samples, first)
    pickup = _draw_pickup(rng, array, n_samples, background)
    tracks = _draw_modes(rng, array, first, n_samples, background, [line for line, _ in pickup])
    bursts, decay = _draw_bursts(rng, first, n_samples, tracks)
    gains = log_uniform(rng, 1e-6, 1e3) * log_uniform(rng, 0.5, 2, array.size)

    signal = background.samples(rng)
    for line, size in pickup:
        _add(signal, line, size * line.wave(rng))
    _add_bursts(rng, signal, bursts, decay, background.rms)
    modes = []
    for track in tracks:
        drawn = float(log_uniform(rng, 1, 30))
        size = drawn if amplitude is None else amplitude
        wave = size * track.wave(rng)
        _add(signal, track, wave)
        rms = float(np.sqrt(np.mean(abs(wave) ** 2) / 2) * np.max(gains * abs(track.pattern)))
        aliases = array.aliases(track.n)
        modes.append(track.truth(sample_rate, t_start, rms=rms, amplitude=size, aliases=aliases))
    signal += rng.choice([0, 3, 100]) * rng.standard_normal((array.size, 1), np.float32)
    signal *= (gains * array.polarity).astype(np.float32)[:, None]

    return RandomShot(
        signal,
        sample_rate,
        t_start,
        array.phi,
        tuple(modes),
        tuple(TruePickup(float(line.path[0] * sample_rate), size) for line, size in pickup),
        tuple(TrueEvent(t_start + start / sample_rate, decay / sample_rate) for start in bursts),
        tuple(_name(channel) for channel in np.flatnonzero(array.polarity < 0)),
        gains,
        background.describe(sample_rate),
    )


def _draw_length(rng, n_channels):
    if rng.random() < 0.1:
        return int(log_uniform(rng, 2_500, 10_000))
    n_values = np.exp(rng.triangular(np.log(1e5), np.log(6e5), np.log(_MOST_VALUES)))
    return max(2_500, int(n_values / n_channels))


def _add(signal, track, wave):
    pattern = np.stack([track.pattern.real, -track.pattern.imag], axis=1).astype(np.float32)
    signal[:, track.start : track.stop] += pattern @ np.array([wave.real, wave.imag], np.float32)


class _Array:
    """The channels: coils around the torus, or a row of channels that have no angles."""

    def __init__(self, rng):
        layout = rng.choice(["uneven", "even", "few", "large"], p=[0.68, 0.06, 0.08, 0.18])
        self.size = int(rng.integers(2, 4) if layout == "few" else rng.integers(4, 17))
        self.phi = None
        if layout == "large":
            self.size = round(log_uniform(rng, 20, 200))
        elif layout == "even":
            self.phi = 2 * np.pi * np.arange(self.size) / self.size
        elif layout == "uneven" or rng.random() < 0.5:
            gaps = 0.15 + rng.exponential(size=self.size)
            self.phi = 2 * np.pi * (np.cumsum(gaps) - gaps[0]) / gaps.sum()
        # No real coil is just where its drawing says, or has just the phase of the others.
        self._phase_errors = rng.normal(0, 0.04, self.size)
        self.polarity = np.ones(self.size)
        if self.phi is not None and self.size >= 6 and rng.random() < 0.2:
            self.polarity[rng.integers(self.size)] = -1

    def draw_wave(self, rng, is_axisymmetric=False):
        """Draw a mode's n, and its complex amplitude in each channel, of which the largest is 1."""
        sign = 0 if is_axisymmetric else int(rng.choice([-1, 1]))
        if self.phi is not None:
            n = sign * int(rng.choice([1, 1, 1, 2, 2, 3, 3, 4, 5, 6]))
            sizes, phases = rng.uniform(0.6, 1, self.size), n * self.phi
        else:
            n, channels = None, np.arange(self.size)
            reach = log_uniform(rng, 2, max(3, self.size / 2))
            sizes = np.exp(-(((channels - rng.uniform(0, self.size - 1)) / reach) ** 2) / 2)
            phases = sign * rng.uniform(0.3, 1.2) * channels
        return n, sizes / sizes.max() * np.exp(-1j * (phases + self._phase_errors))

    def aliases(self, n):
        """List the other n that fit. Where a coil is reversed, they may blame any coil or none."""
        if n is None:
            return ()
        seen = self.polarity * np.exp(-1j * n * self.phi)
        wirings = [np.ones(self.size)]
        if (self.polarity < 0).any():
            wirings += list(1 - 2 * np.eye(self.size))
        return tuple(
            other
            for other in range(-_HIGHEST_N, _HIGHEST_N + 1)
            if other != n
            and max(likeness(seen, wiring * np.exp(-1j * other * self.phi)) for wiring in wirings)
            >= _ALIAS_LIKENESS
        )


class _Background:
    """The noises. Each spectrum is a power density, over that of the white noise."""

    def __init__(self, rng, array, n_samples, first):
        self._shape, self._first = (array.size, n_samples), first
        self._n_fft = scipy.fft.next_fast_len(n_samples, real=True)
        self._frequencies = f = np.fft.rfftfreq(self._n_fft)
        self._sizes = log_uniform(rng, 0.4, 3, 3) * (rng.random(3) < [0.6, 0.4, 0.5])
        self.rms = np.sqrt(1 + np.sum(self._sizes**2))

        self._knees = log_uniform(rng, [1e-3, 1e-2], [5e-2, 2])
        red = (1 + (f / self._knees[0]) ** 2) ** -rng.uniform(0.5, 1)
        shared = 1 / (1 + (f / self._knees[1]) ** 2)
        high = log_uniform(rng, 0.02, 0.4)
        self._band = low, high = high / rng.uniform(2.5, 6), high
        eddies = (f * (high - low)) ** 4 / ((f * (high - low)) ** 4 + (f**2 - low * high) ** 4)
        self._red, self._shared, self._eddies = (
            size**2 * shape / shape.mean()
            for size, shape in zip(self._sizes, (red, shared, eddies), strict=True)
        )
        self._coupling = rng.uniform(0.5, 1, array.size)
        self._coherent_share = rng.uniform(0, 0.8)
        # The coherent part of the turbulence travels, so it has a phase from channel to channel.
        places = np.arange(array.size) / 4 if array.phi is None else array.phi
        self._delays = rng.uniform(-0.5, 0.5) / high * places

    def density(self, frequencies, pattern):
        """Give the density of the noise in the sum of the channels that matches `pattern`."""
        red, shared, eddies = (
            np.interp(frequencies, self._frequencies, spectrum)
            for spectrum in (self._red, self._shared, self._eddies)
        )
        unit = pattern.conj() / np.linalg.norm(pattern)
        travelling = np.exp(-2j * np.pi * np.outer(frequencies, self._delays))
        eddies *= 1 + self._coherent_share * (abs(travelling @ unit) ** 2 - 1)
        return 1 + red + eddies + shared * abs(self._coupling @ unit) ** 2

    def sigmas(self, track):
        """Give the significance of a line of amplitude 1 in its matched filter."""
        power = track.envelope**2 / 2 / self.density(track.path, track.pattern)
        return np.linalg.norm(track.pattern) * np.sqrt(track.length * power.mean())

    def hides(self, track):
        if track.width:
            own = np.zeros(self._shape[0])
            own[np.argmax(abs(track.pattern))] = 1
            # Half of the amplitude squared lies within the width, of a band that is 0.5 wide.
            if 0.25 / track.width < 2 * self.density(track.path[:1], own)[0]:
                return True
        return self.sigmas(track) < _LEAST_SIGMAS

    def samples(self, rng):
        n_channels, n_samples = self._shape

        def spectra(density, n_rows):
            white = rng.standard_normal((n_rows, 2 * len(density)), np.float32).view(np.complex64)
            return white * np.sqrt(density / 2).astype(np.float32)

        def series(spectra):
            return scipy.fft.irfft(spectra, self._n_fft, norm="ortho")[:, :n_samples]

        signal = series(spectra(1 + self._red, n_channels))
        signal += self._coupling[:, None] * series(spectra(self._shared, 1))
        if self._sizes[2]:
            delays = np.exp(-2j * np.pi * np.outer(self._delays, self._frequencies))
            eddies = spectra((1 - self._coherent_share) * self._eddies, n_channels)
            eddies += spectra(self._coherent_share * self._eddies, 1) * delays
            # It grows slowly with the plasma, so that its start is no burst.
            growth = (np.arange(n_samples) - self._first) / (0.05 * n_samples)
            signal += series(eddies) * (np.clip(growth, 0, 1) if self._first else 1)
        return np.ascontiguousarray(signal)

    def describe(self, sample_rate):
        red, shared, low, high = np.r_[self._knees, self._band] * sample_rate
        phrases = (
            f"red noise below {red:.3g} Hz",
            f"shared noise below {min(shared, sample_rate / 2):.3g} Hz",
            f"turbulence from {low:.3g} to {high:.3g} Hz, {self._coherent_share:.0%} coherent",
        )
        return tuple(
            f"{phrase}, RMS {size:.2g}"
            for phrase, size in zip(phrases, self._sizes, strict=True)
            if size
        )


def _draw_pickup(rng, array, n_samples, background):
    """Draw a line and perhaps its harmonics, each as a track with its amplitude."""
    if rng.random() < 0.55:
        return []
    fundamental = log_uniform(rng, 100 / n_samples, 0.4)
    coupling, size = rng.uniform(0.5, 1, array.size), log_uniform(rng, 0.3, 10)
    pattern, lines = coupling / coupling.max() + 0j, []
    for harmonic in range(1, rng.integers(2, 5)):
        path = np.full(2, harmonic * fundamental)
        line = Track("pick-up", 0, n_samples, path, np.ones(2), pattern)
        if path[0] < HIGHEST and size / harmonic * background.sigmas(line) > 2 * _LEAST_SIGMAS:
            lines.append((line, float(size / harmonic)))
    return lines


def _draw_modes(rng, array, first, n_samples, background, pickup):
    tracks = []

    def is_fair(track):
        if track is None or background.hides(track):
            return False
        is_standing = likeness(track.pattern, track.pattern.conj()) > 0.9
        if is_standing and track.length > 0.6 * n_samples:
            return False
        return not any(are_confusable(track, other) for other in tracks + pickup)

    n_modes = rng.choice(5, p=[0.1, 0.25, 0.3, 0.2, 0.15])
    while (n_left := n_modes - len(tracks)) > 0:
        kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
        for _ in range(30):
            wave = array.draw_wave(rng, kind == "axisymmetric")
            if is_fair(track := draw_track(rng, kind, first, n_samples, *wave)):
                tracks.append(track)
                break
        else:
            n_modes -= 1
            continue
        if kind == "steady" and n_left > 1 and rng.random() < 0.7:
            neighbour = draw_neighbour(rng, track, *array.draw_wave(rng))
            if is_fair(neighbour):
                tracks[-1:] = [replace(track, kind=neighbour.kind), neighbour]
    return tracks


def _draw_bursts(rng, first, n_samples, tracks):
    """Draw the samples at which the bursts start, and their decay time in samples."""
    decay = log_uniform(rng, 15, max(16, min(500, n_samples / 300)))
    if rng.random() < 0.6:
        return [], decay
    period = max(30 * decay, n_samples / log_uniform(rng, 3, 30))
    starts = first + period * np.cumsum(rng.uniform(0.6, 1.4, 40))
    span = _BURST_DECAYS * decay

    def hides(start, track):
        ends = (track.start, track.stop)
        is_inside = track.start < start < track.stop
        return any(start - decay < end < start + span for end in ends) or (
            is_inside and span > 0.2 * track.length
        )

    starts = starts[starts < n_samples - 2 * span].astype(int).tolist()
    return [start for start in starts if not any(hides(start, each) for each in tracks)], decay


def _add_bursts(rng, signal, starts, decay, background_rms):
    """Add bursts that start at about 7 to 30 times the RMS of all the noises, partly shared."""
    envelope = np.exp(-np.arange(int(2 * _BURST_DECAYS * decay)) / decay)
    sizes = background_rms * log_uniform(rng, 7, 30) * rng.uniform(0.5, 1, (len(signal), 1))
    shared = rng.uniform(0.1, 0.9)
    for start in starts:
        white = rng.standard_normal((len(signal) + 1, len(envelope)))
        burst = np.sqrt(1 - shared) * white[1:] + np.sqrt(shared) * white[0]
        signal[:, start : start + len(envelope)] += rng.uniform(0.7, 1.3) * sizes * envelope * burst
