"""The modes of `support.random_shots`: their truth, and how one is drawn.

Here times are in samples and frequencies in cycles a sample, until `Track.truth` converts them.
"""

from dataclasses import dataclass, replace

import numpy as np

KINDS = {
    "steady": 0.24,
    "wandering": 0.12,
    "chirping": 0.18,
    "slowing": 0.1,
    "locking": 0.12,
    "broad": 0.14,
    "axisymmetric": 0.1,
}
HIGHEST = 0.47
N_PATH_POINTS = 513

_LEAST_CYCLES = {"wandering": 100, "slowing": 300, "locking": 60}
_BEHAVIOURS = {"wandering": "steady", "axisymmetric": "steady", "close pair": "steady"}


@dataclass(frozen=True)
class TrueMode:
    """A mode that was put into a shot. Times are in s, and frequencies in Hz."""

    kind: str
    """One of `KINDS`, or "close pair" for a steady mode with another just beside it."""
    behaviour: str
    """The word that a report should have for it."""
    times: np.ndarray
    """Evenly spaced times, from the foot of its rise to the foot of its fall."""
    frequencies: np.ndarray
    """Its frequency at those times."""
    envelope: np.ndarray
    """Its amplitude at those times, as a share of the highest."""
    rms: float
    """Its RMS from start to end, in the file's units, in the channel where that is largest."""
    amplitude: float
    """Its amplitude over the white noise's deviation, as `support.random_shots` defines it."""
    n: int | None = None
    """It is cos(wt - n phi). This is None if the array has no angles."""
    aliases: tuple = ()
    """The other n that the array cannot tell from the true one."""
    width_hz: float = 0.0
    """A broad mode's full width at half power."""
    rise_s: float = 0.0
    fall_s: float = 0.0
    """The time in which it fades. For a locking mode, that is its time below 20 % at the end."""
    channels: tuple = ()
    """The channels that see at least half of its amplitude."""

    @property
    def t_start(self):
        return float(self.times[0])

    @property
    def t_end(self):
        return float(self.times[-1])

    @property
    def duration(self):
        return self.t_end - self.t_start

    @property
    def t_lock(self):
        return self.t_end if self.behaviour == "locking" else None

    @property
    def frequency_hz(self):
        """The mean frequency, weighted by power."""
        return float(np.average(self.frequencies, weights=self.envelope**2))

    @property
    def n_cycles(self):
        return float(self.frequencies.mean() * self.duration)

    def describe(self):
        path = f"{self.frequencies[0]:.5g} to {self.frequencies[-1]:.5g} Hz"
        if self.width_hz:
            path = f"{self.frequency_hz:.5g} Hz, {self.width_hz:.3g} Hz wide"
        aliases = f" (aliases {list(self.aliases)})" if self.aliases else ""
        return (
            f"{self.kind} mode, {path}, from {self.t_start:.6g} to {self.t_end:.6g} s "
            f"({self.n_cycles:.0f} cycles), n = {self.n}{aliases}, amplitude "
            f"{self.amplitude:.3g}, RMS {self.rms:.3g}, in {len(self.channels)} channels"
        )


@dataclass(frozen=True)
class Track:
    """A line's course through time and frequency, and its complex amplitude in each channel."""

    kind: str
    start: int
    stop: int
    path: np.ndarray
    envelope: np.ndarray
    pattern: np.ndarray
    n: int | None = None
    width: float = 0.0
    ramps: tuple = (0.0, 0.0)

    @property
    def length(self):
        return self.stop - self.start

    @property
    def samples(self):
        return np.linspace(self.start, self.stop, len(self.path))

    def at(self, samples):
        return np.interp(samples, self.samples, self.path)

    def wave(self, rng):
        """Give the complex wave from start to stop, whose modulus is 1 where it is highest."""
        samples = np.arange(self.start, self.stop)
        phase = 2 * np.pi * (np.cumsum(self.at(samples)) + rng.random())
        wave = np.interp(samples, self.samples, self.envelope) * np.exp(1j * phase)
        if self.width:
            detuning = np.fft.fftfreq(self.length) / self.width
            white = rng.standard_normal(2 * self.length).view(complex)
            fading = np.fft.ifft(white * 4.0 ** -(detuning**2))
            wave *= fading / np.sqrt(np.mean(abs(fading) ** 2))
        return wave

    def truth(self, sample_rate, t_start, **facts):
        seen = np.flatnonzero(abs(self.pattern) >= 0.5)
        return TrueMode(
            self.kind,
            _BEHAVIOURS.get(self.kind, self.kind),
            t_start + self.samples / sample_rate,
            self.path * sample_rate,
            self.envelope,
            n=self.n,
            width_hz=self.width * sample_rate,
            rise_s=self.ramps[0] / sample_rate,
            fall_s=self.ramps[1] / sample_rate,
            channels=tuple(seen.tolist()),
            **facts,
        )


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_track(rng, kind, first, n_samples, n, pattern):
    """Draw a mode that starts at `first` or later, or give None if it did not fit."""
    room = n_samples - first
    width_share = rng.uniform(0.08, 0.3) if kind == "broad" else 0.0
    # A broad mode must fade in and out many times, or it is a few short narrow ones.
    least = 40 / width_share if width_share else _LEAST_CYCLES.get(kind, 10)
    if least / room >= HIGHEST:
        return None
    frequency = log_uniform(rng, least / room, HIGHEST)
    if rng.random() < 0.15:
        frequency = rng.uniform(max(0.2, least / room), HIGHEST)
    is_falling_chirp = kind == "chirping" and rng.random() < 0.6
    most = min(frequency * room, 80 if is_falling_chirp else np.inf)
    # Half of the modes are of any number of cycles, and half last much of the shot.
    length = int(log_uniform(rng, least, most) / frequency)
    if not is_falling_chirp and rng.random() < 0.5:
        length = max(length, min(room, int(rng.uniform(0.15, 1.25) * room)))
    if kind == "locking":
        length = min(length, int(0.9 * room))
    start = first + int(rng.integers(room - length + 1))

    age = np.linspace(0, 1, N_PATH_POINTS)
    shape = _shape(rng, kind, age, is_falling_chirp)
    path = frequency * shape / shape.mean()
    width = width_share * frequency
    if path.max() + width > HIGHEST or path.mean() * length < least:
        return None
    rise, fall = log_uniform(rng, 0.004, 0.15, 2) * [start > 0, start + length < n_samples]
    envelope = _ramp(age, rise) * np.exp(rng.uniform(-0.7, 0.7) * age * (kind != "broad"))
    if kind == "locking":
        # A coil measures dB/dt, which fades with the rotation.
        envelope *= shape
        fall = 1 - age[envelope >= 0.2 * envelope.max()][-1]
    else:
        envelope *= _ramp(1 - age, fall)
    envelope /= envelope.max()
    ramps = (rise * length, fall * length)
    return Track(kind, start, start + length, path, envelope, pattern, n, width, ramps)


def _ramp(age, share):
    return np.sin(np.pi / 2 * np.clip(age / share, 0, 1)) ** 2 if share else np.ones_like(age)


def _shape(rng, kind, age, is_falling_chirp):
    """Give a path's frequency against the share of its life, up to a factor."""
    if kind == "wandering":
        turns, phases = rng.uniform(1.5, 6, (4, 1)), rng.random((4, 1))
        wander = np.sin(2 * np.pi * (turns * age + phases)).sum(axis=0)
        return 1 + rng.uniform(0.01, 0.04) * wander / abs(wander).max()
    if is_falling_chirp:
        return 1 + rng.uniform(0.3, 1.0) * np.exp(-rng.uniform(1.5, 4) * age)
    if kind == "chirping":
        return 1 + rng.uniform(0.25, 1.2) * age ** rng.uniform(0.8, 1.6)
    if kind not in ("slowing", "locking"):
        return np.ones_like(age)
    onset = rng.uniform(0, 0.6)
    progress = np.clip((age - onset) / (1 - onset), 0, 1)
    if kind == "slowing":
        return 1 - rng.uniform(0.25, 0.6) * progress
    return (1 - progress) ** rng.uniform(0.5, 1)


def draw_neighbour(rng, track, n, pattern):
    """Draw a mode that lives as long as a steady one, a few per cent of its frequency away."""
    frequency = track.path[0]
    gap = max(6 / track.length, log_uniform(rng, 0.02, 0.08) * frequency)
    # With one pattern, the pair would be as well described as a single mode that beats.
    if gap > 0.1 * frequency or frequency + gap > HIGHEST or likeness(pattern, track.pattern) > 0.7:
        return None
    return replace(track, kind="close pair", path=track.path + gap, n=n, pattern=pattern)


def are_confusable(one, other):
    """Tell whether two lines lie on top of each other, or one seems to continue the other.

    Lines may cross briefly, away from their ends, if their patterns differ.
    """
    short, long = sorted((one, other), key=lambda track: track.length)
    pause = 0.15 * long.length + 20 / max(one.path.mean(), other.path.mean())
    start = max(short.start - pause, long.start - pause, min(short.start, long.start))
    stop = min(short.stop + pause, long.stop + pause, max(short.stop, long.stop))
    if max(one.start, other.start) - min(one.stop, other.stop) > pause:
        return False
    samples = np.unique(np.r_[short.samples, np.linspace(start, stop, N_PATH_POINTS)])
    samples = samples[(samples >= start) & (samples <= stop)]
    sweep = max(np.ptp(track.path) / track.length for track in (one, other))
    blur = max(4 / short.length, 2 * np.sqrt(sweep)) + 1.5 * (one.width + other.width)
    distance = abs(one.at(samples) - other.at(samples))
    near = samples[distance < np.maximum(blur, 0.015 * one.at(samples))]
    if not near.size:
        return False
    is_at_an_end = any(
        near[0] < track.start + 0.15 * short.length or near[-1] > track.stop - 0.15 * short.length
        for track in (one, other)
    )
    is_brief = np.ptp(near) < 0.2 * short.length
    return is_at_an_end or not is_brief or likeness(one.pattern, other.pattern) > 0.7


def likeness(one, other):
    """Give 1 for patterns that differ only by a complex factor, and 0 for orthogonal ones."""
    return abs(np.vdot(one, other)) / (np.linalg.norm(one) * np.linalg.norm(other))
