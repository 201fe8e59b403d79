"""A camera and a coil that see a magnetic island, with turbulence that peaks at its X point."""

import numpy as np
import xarray as xr

RATE, COIL_RATE, RADIUS = 500e3, 1e6, 2.1
BAND, TURBULENCE_BAND = (1e3, 3e3), (40e3, 80e3)
NOISE = 0.01


def turning(time):
    """Return the island's phase at z = 0, where the O point passes at 0 and the X point at pi."""
    return 2 * np.pi * 2000 * time + 3 * np.sin(2 * np.pi * 17 * time)


def temperature(radius, angle):
    """Return the profile that an island of 6 cm flattens."""
    distance = radius - RADIUS
    flux = np.sqrt(np.clip(distance**2 - 0.03**2 * (1 + np.cos(angle)) / 2, 0, None))
    return 1 - 3 * np.sign(distance) * flux


def eddy_size(radius, angle):
    return 0.01 * (1 - 0.8 * np.cos(angle) * np.exp(-(((radius - RADIUS) / 0.05) ** 2)))


def camera(duration=0.12, n_rows=4):
    """Return eight columns, whose eddies fill 20 to 100 kHz evenly and rise at 4 km/s."""
    rng, time = np.random.default_rng(0), np.arange(round(duration * RATE)) / RATE
    radii = np.tile(np.linspace(2.17, 2.03, 8), n_rows)[:, None]
    heights = np.repeat(0.016 * (np.arange(n_rows) - (n_rows - 1) / 2), 8)[:, None]
    frequencies = np.fft.rfftfreq(len(time), 1 / RATE)
    spectra = np.fft.rfft(rng.standard_normal((8, len(time)))) * (abs(frequencies - 60e3) < 40e3)
    delays = np.exp(-2j * np.pi * frequencies * heights / 4e3)
    eddies = np.fft.irfft(np.tile(spectra, (n_rows, 1)) * delays, len(time))
    angle = turning(time) - 5 * heights
    signal = temperature(radii, angle) + eddy_size(radii, angle) * eddies / eddies.std()
    signal += NOISE * rng.standard_normal(signal.shape)
    names = [f"GT{row + 1:02}{column + 1:02}" for row in range(n_rows) for column in range(8)]
    places = {"channel": names, "R": ("channel", radii[:, 0]), "z": ("channel", heights[:, 0])}
    return xr.DataArray(
        signal, places | {"time": time}, ("channel", "time"), attrs={"units": "keV"}
    )


def coil(duration=0.12):
    time = np.arange(round(duration * COIL_RATE)) / COIL_RATE
    signal = 40 * (
        np.cos(turning(time)) + 0.1 * np.random.default_rng(1).standard_normal(len(time))
    )
    labels = {"channel": ["coil"], "time": time}
    return xr.DataArray([signal], labels, ("channel", "time"), attrs={"units": "T/s"})
