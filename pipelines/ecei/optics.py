"""Where each channel looks: R from the cold resonance, z from a ray traced through the lenses.

The constants and lens prescriptions are those of fluctana (Minjun J. Choi, MIT licence).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.channels import N_ROWS, Cell

# These are rounded as in fluctana, so that the positions agree.
_ELECTRON_CHARGE, _ELECTRON_MASS, _MU0 = 1.602e-19, 9.109e-31, 4e-7 * math.pi
# The turns of all of KSTAR's toroidal field coils together.
_TOROIDAL_FIELD_TURNS = 896
# Each column listens at its own intermediate frequency above the local oscillator's.
_FIRST_IF_GHZ, _IF_STEP_GHZ = 2.6, 0.9
# The vertical distance between the rows' antennas.
_ANTENNA_PITCH_MM = 14
# The radius of curvature of a flat surface.
_FLAT = math.inf


@dataclass(frozen=True)
class Tuning:
    """The camera's settings for one shot."""

    tf_current_a: float
    """The current in the toroidal field coils."""
    harmonic: int
    """The harmonic of the cyclotron frequency that is received."""
    lo_frequency_ghz: float
    """The frequency of the local oscillator."""
    lens_focus_mm: float
    lens_zoom_mm: float


class _Lens(NamedTuple):
    """A thick lens, as a ray meets it on its way from the antennas to the plasma, in mm."""

    gap_before: float
    entry_radius: float
    thickness: float
    exit_radius: float
    index_at_entry: float = 1.52
    index_at_exit: float = 1.52


def channel_positions(
    device: str, shot: int | None, cells: Sequence[Cell], tuning: Tuning
) -> Float64 | None:
    """Compute R and z in metres, as (2, channel). Return None for a device of unknown optics."""
    optics = _prescription(device, shot, tuning.lens_focus_mm, tuning.lens_zoom_mm)
    if optics is None:
        return None
    lenses, last_lens_to_axis = optics
    row, column = np.array(cells).T

    # R is where the channel's frequency is a harmonic of the cyclotron frequency, which is ~ 1/R.
    frequency = 1e9 * (tuning.lo_frequency_ghz + _FIRST_IF_GHZ + _IF_STEP_GHZ * (column - 1))
    field_times_radius = _MU0 * _TOROIDAL_FIELD_TURNS * abs(tuning.tf_current_a) / (2 * math.pi)
    cyclotron = _ELECTRON_CHARGE * field_times_radius / (2 * math.pi * _ELECTRON_MASS)
    radius = tuning.harmonic * cyclotron / frequency

    # z is where a paraxial ray, which leaves the antenna horizontally, reaches that R.
    height = ((N_ROWS + 1) / 2 - row) * _ANTENNA_PITCH_MM
    angle = np.zeros(len(cells))
    for lens in lenses:
        height = height + lens.gap_before * angle
        angle = _refract(height, angle, lens.entry_radius, 1, lens.index_at_entry)
        height = height + lens.thickness * angle
        angle = _refract(height, angle, lens.exit_radius, lens.index_at_exit, 1)
    height = height + (last_lens_to_axis - 1000 * radius) * angle
    return np.stack([radius, height / 1000])


def _refract(
    height: Float64, angle: Float64, radius: float, before: float, after: float
) -> Float64:
    """Return a ray's angle behind a spherical surface between two refractive indices."""
    return (angle * before + height * (before - after) / radius) / after


def _prescription(
    device: str, shot: int | None, focus: float, zoom: float
) -> tuple[list[_Lens], float] | None:
    """Return a device's lenses in that shot, and the mm from the last one to the torus's axis."""
    rebuilt_2024 = shot is not None and shot >= 35000
    if device in ("L", "H"):
        if device == "L":
            first, gap = _Lens(574 + focus, 1270, 90, -1270), 850.0
        elif shot is not None and shot <= 12297:
            first, gap = _Lens(481 + focus, 1400, 70, -1400), 1110.0
        else:
            first, gap = _Lens(471.8 + focus, 1100, 88.4, -1100), 1100.8
        return [
            first,
            _Lens(gap - focus, 800, 65, _FLAT),
            _Lens(zoom, -1100, 40, 1100),
            _Lens(1265 - zoom, 2700, 135, -730),
        ], 3600
    if device == "G":
        return [
            _Lens(390, 800, 80, _FLAT, 1.545, 1.545),
            _Lens(focus - 470, 800, 70, _FLAT, 1.545, 1.545),
            _Lens(2560 - focus + zoom, 900, 100, _FLAT, 1.545, 1.545),
        ], 4500 - zoom
    if device in ("GT", "GR"):
        gaps = (37, 2043, 95, 4325) if rebuilt_2024 else (92, 1988, 166, 4254)
        return [
            _Lens(390, _FLAT, 30, _FLAT),
            _Lens(gaps[0] + focus, 1200, 140, -1200),
            _Lens(gaps[1] - focus, _FLAT, 20, 1000),
            _Lens(gaps[2] + zoom, 1000, 160, -1000),
        ], gaps[3] - zoom
    if device == "HT" and rebuilt_2024:
        return [
            _Lens(642.6, _FLAT, 40, _FLAT, 1.526, 1.526),
            # The exit index is probably a slip in fluctana; it is kept so that positions agree.
            _Lens(206 + focus, 630, 150, _FLAT, 1.526, 1.52),
            _Lens(1582 - focus + zoom, -515, 40, _FLAT, 1.526, 1.526),
            _Lens(1797.4 - zoom, _FLAT, 150, -695, 1.526, 1.526),
        ], 4853.01
    if device == "HT":
        return [
            _Lens(580, _FLAT, 25.62, _FLAT),
            _Lens(440 + focus, 1300, 130, -1300),
            _Lens(970 - focus + zoom, -1200, 20, 1200),
            _Lens(2203 - zoom, 770, 140, _FLAT),
        ], 4886
    return None
