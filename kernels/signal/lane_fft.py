"""The real FFT and its inverse, with one transform in each lane of a vector.

A chunk needs thousands of short transforms, for which a library spends more time on moving the
values into and out of that layout than on the arithmetic. Here a kernel emits the transform in the
middle of its own work, in float32 or float64, while the values are in the cache.

Both directions do a complex transform of half the length, whose points are the even samples + i
times the odd samples. It works in place, by decimation in time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import Array, Index, Vector, loop, when
from intershot.kernels.spec.arrays import Indices

# The first pass has no twiddle factors. Larger radices ran no faster, and took longer to compile.
_FIRST_RADICES = (4, 2, 1)
_LATER_RADICES = (4, 3, 5)
# Beyond this, a vector of transforms leaves the cache.
_LONGEST = 32_768


class FftPlan(NamedTuple):
    """The tables for transforms of one length."""

    passes: Indices
    """Each row holds a pass's radix, and the number and the length of the transforms it makes."""
    roots: NDArray[Any]
    """The roots of unity exp(2 pi i k / nfft), as (k, re/im)."""
    places: Indices
    """The place of each point of the input. The point nfft / 2 has the place after all others."""


@functools.lru_cache(maxsize=16)
def plan_fft(nfft: int, dtype: type) -> FftPlan | None:
    """Plan a transform, or give None if nfft is odd, too long or has a prime factor above 5."""
    if nfft % 2 or nfft > _LONGEST or (radices := _radices(half := nfft // 2)) is None:
        return None
    lengths = np.cumprod(radices)
    passes = np.column_stack([radices, half // lengths, lengths]).astype(np.int64)
    # Rounding the angles to float64 would cost the roots their last digit.
    angles = 8 * np.arctan(np.longdouble(1)) * np.arange(nfft) / nfft
    roots = np.column_stack([np.cos(angles), np.sin(angles)])
    roots[np.abs(roots) < 1e-15] = 0
    # Each pass puts one digit of a point's number in order, so they start reversed.
    places = np.arange(half).reshape(radices[::-1]).T.ravel()
    return FftPlan(passes, roots.astype(dtype), np.append(places, half))


def _radices(length: int) -> list[int] | None:
    """Factorise a length into the radices of its passes, if there are such."""
    for first in (radix for radix in _FIRST_RADICES if length % radix == 0):
        radices, rest = [first], length // first
        for radix in _LATER_RADICES:
            while rest % radix == 0:
                radices.append(radix)
                rest //= radix
        if rest == 1:
            return radices
    return None


class Complex(NamedTuple):
    """A complex number in each lane."""

    re: Vector
    im: Vector

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def times(self, re: Vector, im: Vector) -> "Complex":
        return Complex(self.re * re - self.im * im, self.re * im + self.im * re)

    def scaled(self, factor: float) -> "Complex":
        return Complex(self.re * factor, self.im * factor)

    def times_i(self) -> "Complex":
        return Complex(-self.im, self.re)

    def conjugate(self) -> "Complex":
        return Complex(self.re, -self.im)


@dataclass(frozen=True)
class LaneFft:
    """Emits transforms of `values`, with the tables of an `FftPlan`.

    The rows of `values` are the real and the imaginary part of each place in turn, for at least
    nfft / 2 + 1 places. Its columns are the lanes.
    """

    values: Array
    passes: Array
    roots: Array
    places: Array

    def __post_init__(self) -> None:
        self.values.assume_ending(self.values.n_lanes)
        self.roots.assume_ending(2)

    @property
    def half(self) -> Index:
        return self.roots.shape[0] // 2

    def load(self, place: Index) -> Complex:
        return Complex(self.values.load(place * 2, 0), self.values.load(place * 2 + 1, 0))

    def store(self, place: Index, value: Complex) -> None:
        self.values.store(value.re, place * 2, 0)
        self.values.store(value.im, place * 2 + 1, 0)

    def forward(
        self,
        prepare: Callable[[Index], Complex],
        take: Callable[[Sequence[Index], Sequence[Complex]], None],
    ) -> None:
        """Emit twice the one-sided spectrum of the points that `prepare(place)` gives.

        `take(bins, spectrum)` gets two bins at a time, which in the middle may be the same one.
        It may overwrite the places with those numbers.
        """
        self._transform(prepare)
        self.store(self.half, self.load(Index.of(0)))
        for low in loop(0, self.half // 2 + 1):
            high = self.half - low
            x, y = self.load(low), self.load(high).conjugate()
            even, odd = x.plus(y), x.minus(y).times(*self._root(low)).times_i()
            # The passes turn the inverse's way, which for a real signal gives the conjugate.
            take([low, high], [even.minus(odd).conjugate(), even.plus(odd)])

    def inverse(self) -> None:
        """Emit nfft times the samples of a one-sided spectrum, whose bin k is at `places[k]`.

        Afterwards, sample k is in the row k.
        """
        for low in loop(0, self.half // 2 + 1):
            first, second = self.places.index(low), self.places.index(self.half - low)
            x, y = self.load(first), self.load(second).conjugate()
            even, odd = x.plus(y), x.minus(y).times(*self._root(low)).times_i()
            self.store(first, even.plus(odd))
            self.store(second, even.minus(odd).conjugate())
        self._transform(self.load)

    def _transform(self, prepare: Callable[[Index], Complex]) -> None:
        """Emit the complex inverse transform, which leaves the point k at the place k."""
        for radix in _FIRST_RADICES:
            with when(self.passes.index(0, 0).equals(radix)):
                for first in loop(0, self.half, radix):
                    results = _dft([prepare(first + k) for k in range(radix)])
                    for k, result in enumerate(results):
                        self.store(first + k, result)
        for stage in loop(1, self.passes.shape[0]):
            chosen, n_transforms, length = (self.passes.index(stage, k) for k in range(3))
            for radix in _LATER_RADICES:
                with when(chosen.equals(radix)):
                    self._join(radix, n_transforms, length)

    def _join(self, radix: int, n_transforms: Index, length: Index) -> None:
        """Make `n_transforms` transforms of that length, each from `radix` shorter ones."""
        span = length // radix
        for start in loop(0, self.half, length):
            for offset in loop(0, span):
                twiddles = [self._root(offset * n_transforms * (2 * k)) for k in range(1, radix)]
                places = [start + offset + span * k for k in range(radix)]
                head, *rest = map(self.load, places)
                turned = [term.times(*root) for term, root in zip(rest, twiddles, strict=True)]
                for place, result in zip(places, _dft([head, *turned]), strict=True):
                    self.store(place, result)

    def _root(self, k: Index) -> tuple[Vector, Vector]:
        return self.roots.spread(k, 0), self.roots.spread(k, 1)


def _dft(terms: Sequence[Complex]) -> list[Complex]:
    """Emit the inverse DFT of two or four terms, or of an odd number of them."""
    n = len(terms)
    if n == 2:
        return [terms[0].plus(terms[1]), terms[0].minus(terms[1])]
    if n == 4:
        (a, b), (c, d) = _dft(terms[::2]), _dft(terms[1::2])
        return [a.plus(c), b.plus(d.times_i()), a.minus(c), b.minus(d.times_i())]
    # The terms j and n - j meet conjugate roots, and so do the results k and n - k.
    steps = range(1, n // 2 + 1)
    sums = [terms[j].plus(terms[n - j]) for j in steps]
    differences = [terms[j].minus(terms[n - j]).times_i() for j in steps]
    results = [_total(terms[0], *sums)] * n
    for k in steps:
        angles = [2 * math.pi * j * k / n for j in steps]
        shared = _total(terms[0], *map(Complex.scaled, sums, map(math.cos, angles)))
        opposed = _total(*map(Complex.scaled, differences, map(math.sin, angles)))
        results[k], results[n - k] = shared.plus(opposed), shared.minus(opposed)
    return results


def _total(*terms: Complex) -> Complex:
    return functools.reduce(Complex.plus, terms)
