"""The synthetic coil array's signal: a tearing mode that locks, a second mode, ELMs and pick-up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from intershot.kernels.spec.arrays import Complex128, Float32, Float64

# The gaps are uneven, so that no other small n has the phases of the true one.
PHI_DEG = (0.0, 14.0, 43.0, 88.0, 121.0, 172.0, 205.0, 231.0, 283.0, 322.0)
CHANNELS = [f"MC{number:02}" for number in range(1, len(PHI_DEG) + 1)]
SAMPLE_RATE = 500_000.0
UNITS = "T/s"

_BLOCK_SAMPLES = 10_000
# A mode appears and disappears over this time.
_RAMP_S = 0.001
# The step of the central difference that turns B into dB/dt. It is far below any period.
_STEP_S = 1e-8


@dataclass(frozen=True)
class Truth:
    """The physics that is put into the shot, and that an analysis should find again.

    A mode's field is B cos(wt - n phi), and a coil measures its derivative in time.
    """

    t_start_s: float = -0.02
    """The time of the first sample. Until t = 0 there is only noise and pick-up."""
    tearing_n: int = 1
    tearing_frequency_hz: float = 8_000.0
    tearing_onset_s: float = 0.15
    tearing_slowing_s: float = 0.28
    """From this time on, the frequency falls along a parabola, which reaches 0 at the lock."""
    tearing_lock_s: float = 0.4
    tearing_seed_field_t: float = 1e-4
    tearing_locked_field_t: float = 1e-3
    second_n: int = 2
    second_frequency_hz: float = 19_000.0
    second_onset_s: float = 0.04
    second_end_s: float = 0.22
    second_field_t: float = 3e-5
    elm_times_s: tuple[float, ...] = (0.062, 0.089, 0.113, 0.141, 0.168, 0.197, 0.231, 0.259)
    elm_rms_t_per_s: float = 30.0
    """An ELM is broadband noise that starts with this RMS. Half of its power is shared."""
    elm_decay_s: float = 2.5e-4
    pickup_frequency_hz: float = 47_000.0
    pickup_amplitude_t_per_s: float = 0.4
    noise_rms_t_per_s: float = 0.3
    reversed_channel: str = "MC07"


TRUTH = Truth()


def samples(n_samples: int, seed: int) -> Iterator[Float32]:
    """Yield the coils' dB/dt in blocks, with axes (channel, sample).

    With the same seed, a longer shot begins with the samples of a shorter one.
    """
    rng = np.random.default_rng(seed)
    phi = np.deg2rad(PHI_DEG)
    polarity = np.where(np.array(CHANNELS) == TRUTH.reversed_channel, -1, 1)[:, None]
    for start in range(0, n_samples, _BLOCK_SAMPLES):
        time = TRUTH.t_start_s + (start + np.arange(_BLOCK_SAMPLES)) / SAMPLE_RATE
        signal = TRUTH.noise_rms_t_per_s * rng.standard_normal((len(phi), len(time)))
        for n, field in ((TRUTH.tearing_n, _tearing_field), (TRUTH.second_n, _second_field)):
            change = (field(time + _STEP_S) - field(time - _STEP_S)) / (2 * _STEP_S)
            signal += np.outer(np.exp(-1j * n * phi), change).real
        signal += _elms(time, rng)
        pickup = np.sin(2 * np.pi * TRUTH.pickup_frequency_hz * time)
        signal += TRUTH.pickup_amplitude_t_per_s * pickup
        yield (polarity * signal[:, : n_samples - start]).astype(np.float32)


def _ramp(time: Float64) -> Float64:
    """Rise smoothly from 0 to 1, starting at time 0."""
    return np.sin(np.pi / 2 * np.clip(time / _RAMP_S, 0, 1)) ** 2


def _tearing_field(time: Float64) -> Complex128:
    """Return the tearing mode's complex field at phi = 0, which stands still after the lock.

    The island's width grows at a steady rate, as in Rutherford's regime, and B goes as its square.
    """
    onset, slowing, lock = TRUTH.tearing_onset_s, TRUTH.tearing_slowing_s, TRUTH.tearing_lock_s
    widths = np.sqrt([TRUTH.tearing_seed_field_t, TRUTH.tearing_locked_field_t])
    size = np.interp(time, [onset, lock], widths) ** 2 * _ramp(time - onset)
    progress = np.clip((time - slowing) / (lock - slowing), 0, 1)
    # This is the integral of a frequency that goes as 1 - progress^2.
    turning_s = np.minimum(time, lock) - (lock - slowing) * progress**3 / 3
    return np.asarray(size * np.exp(2j * np.pi * TRUTH.tearing_frequency_hz * turning_s))


def _second_field(time: Float64) -> Complex128:
    """Return the second mode's complex field at phi = 0."""
    is_on = _ramp(time - TRUTH.second_onset_s) * _ramp(TRUTH.second_end_s - time)
    turning = np.exp(2j * np.pi * TRUTH.second_frequency_hz * time)
    return np.asarray(TRUTH.second_field_t * is_on * turning)


def _elms(time: Float64, rng: np.random.Generator) -> Float64:
    """Return the ELMs' dB/dt, with axes (channel, sample)."""
    ages = time - np.array(TRUTH.elm_times_s)[:, None]
    envelope = np.sum(np.exp(-np.abs(ages) / TRUTH.elm_decay_s), axis=0, where=ages >= 0)
    own, shared = rng.standard_normal((len(CHANNELS), len(time))), rng.standard_normal(len(time))
    return np.asarray(TRUTH.elm_rms_t_per_s * envelope * (own + shared) / np.sqrt(2))
