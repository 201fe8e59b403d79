"""The synthetic shot's signal: a dark interval, an island, turbulence and faulty channels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.fft

from intershot.kernels.spec.arrays import Float32, Float64, Int16
from intershot.pipelines.core.channels import N_COLUMNS, N_ROWS, channel_name
from intershot.pipelines.ecei.optics import Tuning, channel_positions

DEVICE = "GT"
CELLS = [(row, column) for row in range(1, N_ROWS + 1) for column in range(1, N_COLUMNS + 1)]
CHANNELS = [channel_name(DEVICE, cell) for cell in CELLS]
TUNING = Tuning(
    18_000.0, harmonic=2, lo_frequency_ghz=79.5, lens_focus_mm=503.0, lens_zoom_mm=200.0
)
SAMPLE_RATE = 500_000.0
VOLTS_PER_COUNT = 1e-4
BLOCK_SAMPLES = 10_000

# The emission and the mode rise and fall over this time.
_RAMP_S = 0.005
_DARK_NOISE_VOLTS = 0.003
# The radiometer's noise is this share of the emission.
_THERMAL_NOISE = 0.01
_WEAK_CHANNEL_VOLTS = 0.005
_NOISY_CHANNEL_NOISE_VOLTS = 0.45


@dataclass(frozen=True)
class Truth:
    """The physics that is put into the shot, and that an analysis should find again.

    Amplitudes are in dT/T. Wavenumbers and velocities are positive upward.
    """

    t_start_s: float = -0.02
    """The time of the first sample. The shot is dark from then until t = 0."""
    mode_frequency_hz: float = 12_000.0
    mode_k_z_rad_per_m: float = 15.0
    mode_amplitude: float = 0.04
    mode_radius_m: float = 2.118
    mode_half_width_m: float = 0.03
    mode_first_onset_s: float = 0.04
    mode_duration_s: float = 0.12
    mode_period_s: float = 0.2
    """The time from one onset of the mode to the next."""
    turbulence_velocity_m_per_s: float = -6_000.0
    turbulence_rms: float = 0.015
    turbulence_centre_hz: float = 70_000.0
    turbulence_width_hz: float = 20_000.0
    turbulence_neighbour_coherence: float = 0.9
    dead_channel: str = "GT0503"
    weak_channel: str = "GT1107"
    clipped_channel: str = "GT1802"
    noisy_channel: str = "GT2206"


TRUTH = Truth()


def counts(n_samples: int, seed: int) -> Iterator[Int16]:
    """Yield the digitiser's counts in blocks, with axes (channel, sample).

    With the same seed, a longer shot begins with the samples of a shorter one.
    """
    rng = np.random.default_rng(seed)
    positions = channel_positions(DEVICE, None, CELLS, TUNING)
    assert positions is not None
    radius, height = positions
    levels = rng.uniform(0.6, 1.2, (len(CELLS), 1)).astype(np.float32)
    offsets = rng.uniform(-0.1, 0.1, (len(CELLS), 1)).astype(np.float32)
    dark_noise = np.full_like(levels, _DARK_NOISE_VOLTS)
    dead, weak, clipped, noisy = map(
        CHANNELS.index,
        (TRUTH.dead_channel, TRUTH.weak_channel, TRUTH.clipped_channel, TRUTH.noisy_channel),
    )
    levels[weak] = _WEAK_CHANNEL_VOLTS
    dark_noise[noisy] = _NOISY_CHANNEL_NOISE_VOLTS

    turbulence = _turbulence(height, rng)
    for start in range(0, n_samples, BLOCK_SAMPLES):
        time = TRUTH.t_start_s + (start + np.arange(BLOCK_SAMPLES)) / SAMPLE_RATE
        emission = levels * _ramp(time).astype(np.float32)
        volts = emission * (1 + _island(radius, height, time) + next(turbulence)) + offsets
        noise = np.sqrt(dark_noise**2 + (np.float32(_THERMAL_NOISE) * emission) ** 2)
        volts += noise * rng.standard_normal(volts.shape, np.float32)
        volts[dead] = offsets[dead]
        volts[clipped] = np.minimum(volts[clipped], levels[clipped] + offsets[clipped])
        block = np.clip(np.rint(volts / VOLTS_PER_COUNT), -32768, 32767).astype(np.int16)
        yield block[:, : n_samples - start]


def _ramp(time: Float64) -> Float64:
    """Rise smoothly from 0 to 1, starting at time 0."""
    return np.sin(np.pi / 2 * np.clip(time / _RAMP_S, 0, 1)) ** 2


def _island(radius: Float64, height: Float64, time: Float64) -> Float32:
    """Return the dT/T of a rotating magnetic island, with axes (channel, sample).

    An island flattens the temperature profile, so its signal changes sign across its centre.
    At the centre itself, only the second harmonic remains.
    """
    since_onset = (time - TRUTH.mode_first_onset_s) % TRUTH.mode_period_s
    strength = _ramp(since_onset) * _ramp(TRUTH.mode_duration_s - since_onset)
    strength *= np.where(time >= TRUTH.mode_first_onset_s, TRUTH.mode_amplitude, 0.0)
    x = (radius - TRUTH.mode_radius_m) / TRUTH.mode_half_width_m
    profiles = np.stack([x * np.exp((1 - x**2) / 2), 0.25 * np.exp(-(x**2))], axis=1)
    harmonics = np.array([1, 2])
    in_space = profiles * np.exp(-1j * TRUTH.mode_k_z_rad_per_m * np.outer(height, harmonics))
    in_time = strength * np.exp(2j * np.pi * TRUTH.mode_frequency_hz * np.outer(harmonics, time))
    return (in_space.astype(np.complex64) @ in_time.astype(np.complex64)).real


def _turbulence(height: Float64, rng: np.random.Generator) -> Iterator[Float32]:
    """Yield blocks of the turbulence's dT/T without end, with axes (channel, sample).

    It is band-limited noise that flows along each column of channels, and decorrelates on its way.
    """
    n_frame = 2 * BLOCK_SAMPLES
    frequency = np.fft.rfftfreq(n_frame, 1 / SAMPLE_RATE)
    frequency = frequency[frequency < TRUTH.turbulence_centre_hz + 4 * TRUTH.turbulence_width_hz]
    detuning = (frequency - TRUTH.turbulence_centre_hz) / TRUTH.turbulence_width_hz
    power = np.exp(-(detuning**2) / 2)
    amplitude = TRUTH.turbulence_rms * np.sqrt(power / (4 * power.sum()))
    delay = height / TRUTH.turbulence_velocity_m_per_s
    transfer = (amplitude * np.exp(-2j * np.pi * np.outer(delay, frequency))).astype(np.complex64)
    coherence = np.float32(TRUTH.turbulence_neighbour_coherence)
    # Overlapping frames under a sine window join with no seam and at constant power.
    taper = np.sin(np.pi * (np.arange(n_frame) + 0.5) / n_frame).astype(np.float32)

    def frame() -> Float32:
        shape = (N_ROWS, N_COLUMNS, 2 * len(frequency))
        eddies = rng.standard_normal(shape, np.float32).view(np.complex64)
        for row in range(1, N_ROWS):
            eddies[row] = coherence * eddies[row - 1] + np.sqrt(1 - coherence**2) * eddies[row]
        spectrum = eddies.reshape(transfer.shape) * transfer
        return np.asarray(scipy.fft.irfft(spectrum, n_frame, norm="forward") * taper)

    earlier = frame()
    while True:
        later = frame()
        yield earlier[:, BLOCK_SAMPLES:] + later[:, :BLOCK_SAMPLES]
        earlier = later
