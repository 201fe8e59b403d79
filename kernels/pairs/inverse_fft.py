"""The inverse real FFT, with one transform in each lane of a vector.

It exists for the correlation's 18,528 transforms a chunk, where a library spends more time on
moving the values into and out of that layout than on the arithmetic.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from intershot.kernels.jit.simd import Array, Index, Vector, loop, when
from intershot.kernels.spec.arrays import Float32, Indices

_RADICES = (4, 2, 3, 5)
# Beyond this, a vector of transforms leaves the cache.
_LONGEST = 8192


@dataclass(frozen=True)
class InversePlan:
    """The tables for inverse transforms of one length."""

    passes: Indices
    """Each row holds a pass's radix, how many transforms it splits, and their parts' length."""
    roots: Float32
    """The roots of unity exp(2 pi i k / nfft), as (k, re/im)."""
    places: Indices
    """The place at which the transform leaves each sample, counted in vectors."""


def plan_inverse(nfft: int) -> InversePlan | None:
    """Plan a transform, or give None if nfft is odd, too long or has a prime factor above 5."""
    radices, rest = [], nfft // 2
    for radix in _RADICES:
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if nfft % 2 or rest > 1 or nfft > _LONGEST:
        return None
    roots = np.exp(2j * np.pi * np.arange(nfft) / nfft).astype(np.complex64)
    # Each pass splits off one digit of the sample's number, so they end up reversed.
    reversed_digits = np.arange(nfft // 2).reshape(radices).T.ravel()
    places = np.add.outer(2 * reversed_digits, [0, 1]).ravel()
    n_parts = np.cumprod([1, *radices])
    passes = np.column_stack([radices, n_parts[:-1], nfft // 2 // n_parts[1:]]).astype(np.int64)
    return InversePlan(passes, roots.view(np.float32).reshape(-1, 2), places)


class _Complex(NamedTuple):
    """A complex number in each lane."""

    re: Vector
    im: Vector

    def plus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re - other.re, self.im - other.im)

    def times(self, re: Vector | float, im: Vector | float) -> "_Complex":
        return _Complex(self.re * re - self.im * im, self.re * im + self.im * re)

    def times_i(self) -> "_Complex":
        return _Complex(-self.im, self.re)

    def conjugate(self) -> "_Complex":
        return _Complex(self.re, -self.im)


def transform_in_place(values: Array, passes: Array, roots: Array) -> None:
    """Emit the transform of one-sided spectra into samples, without the division by nfft.

    The rows of `values` are each frequency's real and imaginary part in turn, and its columns are
    the lanes. Afterwards, sample k is in the row `InversePlan.places[k]`.
    """
    half = roots.shape[0] // 2
    _fold(values, roots, half)
    # What remains is a complex transform of half the length, done by decimation in frequency.
    for stage in loop(0, passes.shape[0]):
        radix, n_parts, span = (passes.index(stage, column) for column in range(3))
        for known in _RADICES:
            with when(radix.equals(known)):
                _split(values, roots, known, n_parts, span)


def _fold(values: Array, roots: Array, half: Index) -> None:
    """Turn a real signal's spectrum into that of its even samples + i times its odd samples."""
    for low in loop(0, half // 2 + 1):
        x, y = _load(values, low), _load(values, half - low).conjugate()
        even, odd = x.plus(y), x.minus(y).times(*_root(roots, low))
        _store(values, low, even.plus(odd.times_i()))
        _store(values, half - low, even.minus(odd.times_i()).conjugate())


def _split(values: Array, roots: Array, radix: int, n_parts: Index, span: Index) -> None:
    """Split each of `n_parts` transforms into `radix` shorter ones of length `span`."""

    def butterflies(offset: Index | int, twiddles: list[tuple[Vector, Vector]]) -> None:
        for first in loop(offset, n_parts * span * radix, span * radix):
            places = [first + span * k for k in range(radix)]
            results = _dft([_load(values, place) for place in places])
            for k, (place, result) in enumerate(zip(places, results, strict=True)):
                _store(values, place, result.times(*twiddles[k - 1]) if k and twiddles else result)

    butterflies(0, [])  # whose twiddle factors are all 1
    for offset in loop(1, span):
        butterflies(offset, [_root(roots, offset * n_parts * 2 * k) for k in range(1, radix)])


def _dft(terms: Sequence[_Complex]) -> list[_Complex]:
    """Emit the inverse DFT of four terms, or of a prime number of them."""
    if len(terms) == 2:
        return [terms[0].plus(terms[1]), terms[0].minus(terms[1])]
    if len(terms) == 4:
        (a, b), (c, d) = _dft(terms[::2]), _dft(terms[1::2])
        return [a.plus(c), b.plus(d.times_i()), a.minus(c), b.minus(d.times_i())]
    results = []
    for k in range(len(terms)):
        total = terms[0]
        for n, term in enumerate(terms[1:], 1):
            root = cmath.rect(1, 2 * math.pi * k * n / len(terms))
            total = total.plus(term.times(root.real, root.imag) if k else term)
        results.append(total)
    return results


def _root(roots: Array, k: Index) -> tuple[Vector, Vector]:
    return roots.spread(k, 0), roots.spread(k, 1)


def _load(values: Array, at: Index) -> _Complex:
    return _Complex(values.load(at * 2, 0), values.load(at * 2 + 1, 0))


def _store(values: Array, at: Index, value: _Complex) -> None:
    values.store(value.re, at * 2, 0)
    values.store(value.im, at * 2 + 1, 0)
