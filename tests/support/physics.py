"""Makes signals whose physics is put in by construction, on a small grid of channels."""

import numpy as np

from support.inputs import FS, write_npz

CHUNK = 10_000
DZ = 0.02


class Plasma:
    """White noise on a grid, to which waves are added. Row 0 is the lowest, and up is positive."""

    def __init__(self, n_chunks, n_rows=4, n_columns=3, seed=0, noise=1.0):
        self.rng = np.random.default_rng(seed)
        self.time = np.arange(round(n_chunks * CHUNK)) / FS
        rows, columns = np.divmod(np.arange(n_rows * n_columns), n_columns)
        self.names = [f"r{row}c{column}" for row, column in zip(rows, columns, strict=True)]
        self.R, self.z = 2 + 0.015 * columns, DZ * rows
        self.signal = noise * self.rng.standard_normal((len(rows), len(self.time)))

    def wave(self, hertz, amplitude=1.0, k_z=0.0, during=(0, np.inf), to_hertz=None):
        """Add cos(2 pi f t - k_z z), with f sweeping to `to_hertz` if that is given.

        `amplitude` may have a value for each channel.
        """
        is_on = (self.time >= during[0]) & (self.time < during[1])
        frequency = np.zeros(len(self.time))
        frequency[is_on] = np.linspace(hertz, to_hertz or hertz, is_on.sum())
        phase = 2 * np.pi * np.cumsum(frequency) / FS
        waves = np.cos(phase - k_z * self.z[:, None]) * is_on
        self.signal += np.reshape(amplitude, (-1, 1)) * waves
        return self

    def turbulence(self, gain, velocity=np.inf):
        """Add shared noise that drifts up at `velocity`, with the spectral amplitude `gain(f)`."""
        frequency = np.fft.rfftfreq(len(self.time), 1 / FS)
        spectrum = np.fft.rfft(self.rng.standard_normal(len(self.time))) * gain(frequency)
        delayed = spectrum * np.exp(-2j * np.pi * np.outer(self.z / velocity, frequency))
        self.signal += np.fft.irfft(delayed, len(self.time))
        return self

    def write(self, path, *, positions=True):
        where = {"R": self.R, "z": self.z} if positions else {}
        return write_npz(path, self.signal, channel=self.names, **where)


def flat_band(low, high, gain=3.0):
    """Return a gain for `Plasma.turbulence` that is constant between two frequencies."""
    return lambda f: gain * ((f > low) & (f < high))


def hump(centre, width, gain=3.0):
    """Return a gain for `Plasma.turbulence` whose power is a Gaussian of this deviation."""
    return lambda f: gain * np.exp(-(((f - centre) / width) ** 2) / 4)
