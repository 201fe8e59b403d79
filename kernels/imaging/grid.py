"""How an image is divided into facets, and its Fourier space into cells.

The image is padded by half, and its transform is the grid, which nobody ever computes. A cell is
a box in (w, u, v), and all its visibilities come from one subgrid. The w term takes two steps:

- Cells of the same w form a stack. The facets are made again for each stack, with the exact phase
  of its central w in every pixel.
- Within a cell, a tower of planes is derived from the subgrid, and visibilities are interpolated
  between them. Each plane's phase spreads the grid's points further, so a subgrid has a margin.

The image is real, so V(-u, -v, -w) is the conjugate of V(u, v, w), and only u >= 0 has cells.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from intershot.kernels.spec.arrays import Float64

PADDING = 1.5
"""The factor by which both the image and each facet are padded."""
MAX_FIELD = 0.4
"""The greatest width of an image, in direction cosines."""

# The facets' window is a box, smoothed by a Kaiser window that has this beta and this share of the
# width. A plain Kaiser window needs two thirds of the margin. But it falls to 1/270 at a facet's
# edge, and dividing by that magnifies rounding errors too much for float32.
_WINDOW_BETA, _SMOOTHED_SHARE = 15.0, 0.5
# The w term may take this share of a subgrid's width on each side, and at least so many points.
_W_MARGIN_SHARE, _MIN_W_MARGIN = 1 / 12, 10
# This bounds the memory of a tower.
_MAX_STACK_PLANES = 64


class Interpolation(NamedTuple):
    """A Kaiser-Bessel kernel for interpolating between the points of an oversampled transform."""

    support: int
    oversampling: float

    @property
    def band(self) -> float:
        """The highest frequency that it has to pass, in cycles for each point."""
        return 0.5 / self.oversampling

    def weight(self, distance: Float64) -> Float64:
        root = np.sqrt(np.maximum(0, 1 - (2 * distance / self.support) ** 2))
        return np.asarray(scipy.special.i0(self._beta * root) / scipy.special.i0(self._beta))

    def correction(self, frequency: Float64) -> Float64:
        """Return the reciprocal of its transform, with which the image is multiplied beforehand."""
        root = np.sqrt(self._beta**2 - (np.pi * self.support * frequency) ** 2)
        return np.asarray(scipy.special.i0(self._beta) * root / (self.support * np.sinh(root)))

    @property
    def _beta(self) -> float:
        return math.pi * math.sqrt((self.support * (1 - self.band)) ** 2 - 0.8)


# Each has an error of about 1e-6. Eight points fill a vector, and planes cost most to read.
ALONG_UV, ALONG_W = Interpolation(8, PADDING), Interpolation(6, 3)


class Size(NamedTuple):
    """The widths of the image and of a facet in pixels, and of a subgrid with its margins."""

    image: int
    facet: int
    subgrid: int

    @property
    def facets_across(self) -> int:
        """The number of facets along one axis, which is also the spacing of a facet's transform."""
        return self.image // self.facet

    @property
    def n_facets(self) -> int:
        return self.facets_across**2

    @property
    def padded_facet(self) -> int:
        return round(PADDING * self.facet)

    @property
    def contribution(self) -> int:
        """The width of one facet's contribution to one subgrid."""
        return self.subgrid // self.facets_across

    @property
    def w_margin(self) -> float:
        return max(_MIN_W_MARGIN, _W_MARGIN_SHARE * self.subgrid)

    @property
    def cell(self) -> int:
        """The usable width of a subgrid. Its centre must be a point of the facets' transforms."""
        spacing = self.facets_across
        window_margin = spacing * _WINDOW_BETA / (math.pi * _SMOOTHED_SHARE)
        margin = window_margin + self.w_margin + ALONG_UV.support / 2
        return int(self.subgrid - 2 * margin) // spacing * spacing

    @property
    def plane(self) -> int:
        """The width of a tower's planes: a cell, and the points that its edges need."""
        return 2 * (self.cell // 2 + 1) + ALONG_UV.support

    @property
    def max_planes(self) -> int:
        """The most planes in a tower, for any field of view."""
        return min(_MAX_STACK_PLANES, int(2 * self.w_margin)) + ALONG_W.support + 1

    def fault(self) -> str | None:
        """Say why the three widths do not fit together, or return None if they do."""
        if self.image % self.facet or self.facets_across < 2:
            return "the image must be two or more whole facets wide"
        if self.facet % 2:
            return "a facet's width must be even"
        if self.subgrid % self.facets_across:
            return f"the subgrid must be a multiple of the {self.facets_across} facets across"
        if self.subgrid > self.image:
            return "the subgrid must not be wider than the image"
        if 4 * self.cell < self.subgrid:
            return "the margins would take over three quarters of the subgrid's width"
        return None


@dataclass(frozen=True)
class Grid:
    """An image's size together with its scale on the sky."""

    size: Size
    pixel: float
    """The step in l and m. Pixel x lies at l = x pixel, from x = -image / 2 on."""

    @cached_property
    def w_step(self) -> float:
        """The distance between two planes, in wavelengths."""
        corner = self.pixel * self.size.image / 2
        return -1 / (ALONG_W.oversampling * float(_n_minus_one(2 * corner**2)))

    @cached_property
    def stack_planes(self) -> int:
        """The height of a cell in planes, which is as much as the subgrids' margin allows."""
        size = self.size
        edge = self.pixel * (size.image + size.padded_facet - size.facet) / 2
        slope = edge / math.sqrt(1 - 2 * edge**2)  # of n against l, where it is steepest
        points_per_plane = self.w_step * slope * self._points_per_wavelength
        height = int(2 * size.w_margin / points_per_plane) - ALONG_W.support
        return min(_MAX_STACK_PLANES, height)

    @property
    def cell_shape(self) -> Float64:
        """A cell's size along (w, u, v), in planes and in points of the grid."""
        return np.array([self.stack_planes, self.size.cell, self.size.cell], float)

    def in_cells(self, uvw: Float64) -> Float64:
        """Convert (u, v, w) in wavelengths, on the last axis, to (w, u, v) in cells."""
        steps = np.array([1 / self.w_step, *2 * [self._points_per_wavelength]])
        return np.ascontiguousarray(uvw[..., [2, 0, 1]] * (steps / self.cell_shape))

    def cycles_per_plane(self, x: Float64, y: Float64) -> Float64:
        """Return w_step (n - 1) at these pixels. Within the image it is -2 ALONG_W.band to 0."""
        return np.asarray(self.w_step * _n_minus_one(self.pixel**2 * (x**2 + y**2)))

    @property
    def _points_per_wavelength(self) -> float:
        return PADDING * self.size.image * self.pixel


def facet_window(x: Float64) -> Float64:
    """Return the window at x, which runs from -1 to 1 across a padded facet."""
    kaiser = np.polynomial.Chebyshev.interpolate(
        lambda t: scipy.special.i0(_WINDOW_BETA * np.sqrt(1 - t**2)), 40
    )
    step, box = kaiser.integ(lbnd=-1), 1 - _SMOOTHED_SHARE
    rise, fall = (step(np.clip((x + edge) / _SMOOTHED_SHARE, -1, 1)) for edge in (box, -box))
    return np.asarray((rise - fall) / step(1))


def _n_minus_one(radius_squared: Any) -> Any:
    """Return sqrt(1 - r²) - 1, in a form that keeps its digits for a small r."""
    return -radius_squared / (1 + (1 - radius_squared) ** 0.5)
