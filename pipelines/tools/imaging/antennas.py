"""Generate or read the antennas' positions, and turn them to the axes of `Observation`."""

import math
import re
from pathlib import Path

import numpy as np

from intershot.kernels.imaging.grid import Size
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.contents import UNITS_PER_METRE
from intershot.pipelines.readers.text.csv_table import Table, read_table

# A generated layout is this wide for each pixel of the image. At 300 MHz the field is then 4°.
_METRES_PER_PIXEL = 7.0
_EAST, _NORTH = ("east", "easting", "e", "x"), ("north", "northing", "n", "y")
_UP = ("up", "u", "height", "altitude", "elevation", "z")
_EARTH_RADII_M = (6.35e6, 6.39e6)
_WIDTHS_M = (1e-3, 1e10)


def generate_layout(n_antennas: int, size: Size, latitude: float, seed: int) -> Float64:
    """Place antennas on level ground, along three spiral arms that are densest at the centre."""
    rng, order = np.random.default_rng(seed), np.arange(n_antennas)
    radius = np.geomspace(0.02, 1, n_antennas)
    angle = 2 * np.pi * order / 3 + np.log(radius) + rng.normal(0, 0.2, n_antennas)
    ground = radius * np.exp(1j * angle) * _METRES_PER_PIXEL * size.image / math.sqrt(3)
    return _from_local(ground.real, ground.imag, np.zeros(n_antennas), latitude)


def read_layout(path: Path, latitude: float) -> Float64:
    """Read a table of east, north and up, or of geocentric x, y and z."""
    quantities = dict.fromkeys(_EAST + _NORTH + _UP, UNITS_PER_METRE | {"km": 1e-3})
    table = read_table(path, "--layout", quantities, bare=("x", "y", "z"))
    x, y, z = positions = np.array([_column(table, names) for names in (_EAST, _NORTH, _UP)])
    if not _WIDTHS_M[0] <= np.ptp(positions, axis=1).max() <= _WIDTHS_M[1]:
        raise InputError(
            f"{table.subject} needs antennas in at least two places, from {_WIDTHS_M[0]:g} to "
            f"{_WIDTHS_M[1]:g} m apart."
        )
    if not table.has_headings:
        counts_rows = len(x) > 2 and np.all(np.diff(x) == 1)
        if counts_rows or max(np.ptp(x), np.ptp(y)) < 1:
            raise InputError(
                f"{table.subject} seems to have {'row numbers' if counts_rows else 'degrees'}. "
                "Give the positions in m, below headings such as east, north and up."
            )
    radii = np.hypot(np.hypot(x, y), z)
    is_on_earth = (_EARTH_RADII_M[0] < radii) & (radii < _EARTH_RADII_M[1])
    if not ({"x", "y", "z"} <= table.columns.keys() and is_on_earth.any()):
        return _from_local(x, y, z, latitude)
    if not is_on_earth.all():
        problem = "it is not on the Earth's surface, whereas other rows are geocentric."
        raise table.error(int(is_on_earth.argmin()), problem)
    equatorial = (x + 1j * y) * np.exp(-1j * np.arctan2(y.mean(), x.mean()))
    return np.column_stack([equatorial.real, equatorial.imag, z])


def _column(table: Table, names: tuple[str, ...]) -> Float64:
    """Return the one column that has any of these headings. Without heights, the ground is flat."""
    found = [it for it in names if it in table.columns and not np.isnan(table.columns[it]).all()]
    if len(found) > 1:
        raise InputError(f"{table.subject} has both {found[0]} and {found[1]}. Keep one.")
    if found:
        if (is_missing := np.isnan(table.columns[found[0]])).any():
            raise table.error(int(is_missing.argmax()), f"its {found[0]} is missing.")
        return table.columns[found[0]]
    if unread := [it for it in table.ignored if re.match(rf"(?i)({'|'.join(names)})(\b|_)", it)]:
        raise InputError(f"{table.subject} has the column '{unread[0]}'. Give it in m or km.")
    if names != _UP:
        raise InputError(f"{table.subject} has no column {names[0]} or {names[-1]}, in m or km.")
    return np.zeros(len(table.lines))


def _from_local(east: Float64, north: Float64, up: Float64, latitude: float) -> Float64:
    sin, cos = math.sin(math.radians(latitude)), math.cos(math.radians(latitude))
    return np.column_stack([cos * up - sin * north, east, sin * up + cos * north])
