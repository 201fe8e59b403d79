"""From a facet to its contributions, and from all contributions to a subgrid's coarse image.

Along one axis: divide the facet by a window, pad it and transform it. Take the few points round a
subgrid's centre, transform them back, and multiply by the window. That is the facet's part of a
coarse image, whose transform is the subgrid. The axis l (or u) goes first, and its result serves
a whole column of subgrids.

Dividing by the window magnifies rounding errors. So the facet's worker computes in float64 and
multiplies by the window itself, and only the contribution that it sends is rounded to float32.
Every axis is kept in the FFT's order, with position x at the index x modulo its length.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.fft

from intershot.kernels.imaging.grid import ALONG_UV, ALONG_W, PADDING, Grid, Size, facet_window
from intershot.kernels.imaging.phasors import phasor
from intershot.kernels.jit import kernel
from intershot.kernels.spec.arrays import Complex64, Complex128, Float32, Float64, Indices, batches

# A facet is transformed in strips of about this many pixels, which stay in the cache.
_STRIP_PIXELS = 2**16
_W_BAND = ALONG_W.band
# This polynomial in the square of the frequency is the correction along w, to 1e-9.
_W_CORRECTION = tuple(
    np.polynomial.Chebyshev.interpolate(
        lambda square: ALONG_W.correction(np.sqrt(square)), 6, (0, _W_BAND**2)
    )
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)


class Facet(NamedTuple):
    """A facet at the w of one stack, transformed along l."""

    number: int
    first_u: int
    values: Complex128
    """Its axes are m, and the points of the transform from `first_u` on."""


class Column(NamedTuple):
    """What a facet gives to one column of subgrids, transformed along m."""

    facet: int
    values: Complex128
    """Its axes are the coarse l, and v."""


class _Axis(NamedTuple):
    """What depends on a facet's place along one axis."""

    pixels: Indices
    correction: Float64
    """For each pixel, the reciprocal of the window and of the degridding kernel's transform."""
    coarse_pixels: Indices
    """Where each point of a contribution lies in the subgrid's coarse image."""
    window: Complex128
    """The window at those points, with the phase that puts the planes' first point at index 0."""


def facet_corner(size: Size, facet: int) -> tuple[int, int]:
    """Return the position of a facet's first pixel along l and along m."""
    along_l, along_m = _axes(size, facet)
    return int(along_l.pixels[0]), int(along_m.pixels[0])


def transform_facet(grid: Grid, number: int, pixels: Float32, stack: int, columns: range) -> Facet:
    """Prepare a dense facet, whose axes are (m, l), for these columns of one stack."""
    size = grid.size
    along_l, along_m = _axes(size, number)
    first_u = int(_points_round(size, columns[0]).min())
    kept = np.arange(first_u, _points_round(size, columns[-1]).max() + 1) % size.padded_facet
    values = np.empty((size.facet, len(kept)), np.complex128)
    l_squared, m_squared = ((grid.pixel * axis.pixels) ** 2 for axis in (along_l, along_m))
    for rows in batches(size.facet, size.facet, _STRIP_PIXELS):
        strip = np.empty(pixels[rows].shape, np.complex128)
        _correct(
            pixels[rows], l_squared, m_squared[rows], along_l.correction, along_m.correction[rows],
            grid.w_step, stack * grid.stack_planes, strip,
        )  # fmt: skip
        _padded_transform(size, strip, along_l).take(kept, axis=1, out=values[rows], mode="clip")
    return Facet(number, first_u, values)


def cut_column(size: Size, facet: Facet, column: int) -> Column:
    """Finish the axis l for one column of subgrids, and transform along m."""
    along_l, along_m = _axes(size, facet.number)
    coarse = _coarse(facet.values, _points_round(size, column) - facet.first_u, along_l)
    return Column(facet.number, _padded_transform(size, coarse.T, along_m))


def contribution(size: Size, column: Column, row: int) -> Complex128:
    """Return a facet's contribution to the subgrid in this row of the column, as (l, m)."""
    _, along_m = _axes(size, column.facet)
    return _coarse(column.values, _points_round(size, row) % size.padded_facet, along_m)


def sum_contributions(size: Size, contributions: list[Complex64]) -> Complex64:
    """Add up one contribution of each facet, in their order, to a subgrid's coarse image."""
    image = np.zeros((size.subgrid, size.subgrid), np.complex64)
    for facet, values in enumerate(contributions):
        along_l, along_m = _axes(size, facet)
        _add(values, along_l.coarse_pixels, along_m.coarse_pixels, image)
    return image


def _axes(size: Size, facet: int) -> tuple[_Axis, _Axis]:
    along_l, along_m = divmod(facet, size.facets_across)
    return _axis(size, along_l), _axis(size, along_m)


@functools.lru_cache(maxsize=256)
def _axis(size: Size, place: int) -> _Axis:
    pixels = np.arange(size.facet) + place * size.facet - size.image // 2
    centre, radius = float(pixels.mean()), size.padded_facet / 2
    correction = ALONG_UV.correction(pixels / (PADDING * size.image))
    correction /= facet_window((pixels - centre) / radius)
    # The window is evaluated where the coarse pixels lie, so no offset has to be a whole number.
    step = size.padded_facet / size.contribution
    first = int(np.ceil((centre - radius) / step))
    coarse = np.roll(np.arange(first, first + size.contribution), first)
    shift = np.exp(2j * np.pi * (size.plane // 2) * coarse / size.subgrid)
    window = np.asarray(shift * facet_window((coarse * step - centre) / radius), np.complex128)
    return _Axis(pixels, correction, coarse % size.subgrid, window)


def _points_round(size: Size, cell: int) -> Indices:
    """List the points of a facet's transform that the subgrid of this column or row needs."""
    offsets = np.fft.ifftshift(np.arange(size.contribution) - size.contribution // 2)
    return np.asarray(cell * size.cell // size.facets_across + offsets)


def _padded_transform(size: Size, values: Complex128, axis: _Axis) -> Complex128:
    padded = np.zeros((len(values), size.padded_facet), np.complex128)
    start = axis.pixels[0] % size.padded_facet
    n_before_wrap = min(size.facet, size.padded_facet - start)
    padded[:, start : start + n_before_wrap] = values[:, :n_before_wrap]
    padded[:, : size.facet - n_before_wrap] = values[:, n_before_wrap:]
    return np.asarray(scipy.fft.fft(padded, overwrite_x=True))


def _coarse(transform: Complex128, points: Indices, axis: _Axis) -> Complex128:
    coarse: Complex128 = scipy.fft.ifft(transform.take(points, axis=1), overwrite_x=True)
    coarse *= axis.window
    return coarse


@kernel
def _correct(
    pixels: Float32,
    l_squared: Float64,
    m_squared: Float64,
    l_correction: Float64,
    m_correction: Float64,
    w_step: float,
    plane: int,
    out: Complex128,
) -> None:
    """Multiply every pixel by the corrections along u, v and w, and by the phase of a plane."""
    for y in range(len(m_squared)):
        for x in range(len(l_squared)):
            radius_squared = l_squared[x] + m_squared[y]
            cycles = -w_step * radius_squared / (1 + np.sqrt(1 - radius_squared))
            square, factor = (cycles + _W_BAND) ** 2, 0.0
            for coefficient in _W_CORRECTION:
                factor = factor * square + coefficient
            factor *= pixels[y, x] * l_correction[x] * m_correction[y]
            turn = phasor(-plane * cycles)
            out[y, x] = complex(factor * turn.real, factor * turn.imag)


@kernel
def _add(values: Complex64, rows: Indices, columns: Indices, image: Complex64) -> None:
    for row in range(len(rows)):
        for column in range(len(columns)):
            image[rows[row], columns[column]] += values[row, column]
