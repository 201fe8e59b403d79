"""Fits the fields of a toroidal ring of coils, at each moment, as a sum of low toroidal numbers.

The field is offset + A cos(phase - n phi) + the same for other n. Its "phasor" is A exp(i phase).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Complex128, Float64

# An array cannot tell n if errors grow this much more than with as many evenly spaced coils.
_MAX_ERROR_GROWTH = 10.0
# Higher numbers, up to this one, are fitted too, if they do not double the error, and if they
# leave this many degrees of freedom from which to tell it.
_HIGHEST_OTHER, _MIN_FREEDOM = 4, 2
# Each reversed coil must cut the residual power by this factor, down to this share of the field's.
_REVERSAL_GAIN, _MAX_RESIDUAL_SHARE = 10.0, 0.05
_MAX_POLARITY_SAMPLES = 20_000


class Fitted(NamedTuple):
    """The fit at each moment. Everything is NaN where the remaining coils cannot tell n."""

    phasor: Complex128
    offset: Float64
    residual: Float64
    """The RMS error of one coil, from their scatter about the fit. It needs a spare coil."""
    covariance: Float64
    """That of the phasor's real and imaginary part for a residual of 1, as (moment, 2, 2)."""


@dataclass(frozen=True)
class Design:
    """The least-squares problem for n on coils at certain angles."""

    numbers: tuple[int, ...]
    """The numbers that are fitted beside the offset. The wanted one is first."""
    matrix: Float64

    @classmethod
    def of(cls, phi: Float64, n: int) -> "Design | None":
        """Choose what to fit, or return None if the coils cannot tell n from all lower numbers."""
        design = cls._with(phi, (n, *range(1, abs(n))))
        if (growth := design.error_growth) > _MAX_ERROR_GROWTH:
            return None
        for other in range(abs(n) + 1, _HIGHEST_OTHER + 1):
            fuller = cls._with(phi, (*design.numbers, other))
            if fuller.freedom < _MIN_FREEDOM or fuller.error_growth > 2 * growth:
                break
            design = fuller
        return design

    @classmethod
    def _with(cls, phi: Float64, numbers: tuple[int, ...]) -> "Design":
        waves = [wave(number * phi) for number in numbers for wave in (np.cos, np.sin)]
        return cls(numbers, np.column_stack([*waves, np.ones(len(phi))]))

    @property
    def freedom(self) -> int:
        return len(self.matrix) - 2 * len(self.numbers) - 1

    @property
    def covariance(self) -> Float64:
        return np.asarray(np.linalg.inv(self.matrix.T @ self.matrix)[:2, :2], float)

    @property
    def error_growth(self) -> float:
        """The phasor's largest error, over that of as many evenly spaced coils."""
        if self.freedom < 0 or np.linalg.matrix_rank(self.matrix, 1e-4) < self.matrix.shape[1]:
            return np.inf
        return float(np.sqrt(np.linalg.eigvalsh(self.covariance)[-1] * len(self.matrix) / 2))

    @property
    def to_residuals(self) -> Float64:
        """The matrix that leaves what the fit does not explain."""
        return np.asarray(np.eye(len(self.matrix)) - self.matrix @ np.linalg.pinv(self.matrix))


def fit_ring(fields: Float64, phi: Float64, n: int) -> Fitted:
    """Fit fields, as (coil, moment), with the coils that are finite at each moment."""
    count = fields.shape[1]
    fitted = Fitted(
        np.full(count, complex(np.nan, np.nan)),
        np.full(count, np.nan),
        np.full(count, np.nan),
        np.full((count, 2, 2), np.nan),
    )
    is_finite = np.isfinite(fields)
    changes = np.flatnonzero((is_finite[:, 1:] != is_finite[:, :-1]).any(axis=0)) + 1
    for start, stop in zip([0, *changes], [*changes, count], strict=True):
        coils, moments = is_finite[:, start], slice(start, stop)
        if (design := Design.of(phi[coils], n)) is None:
            continue
        values = fields[coils, moments]
        solution = np.linalg.pinv(design.matrix) @ values
        fitted.phasor[moments] = solution[0] + 1j * solution[1]
        fitted.offset[moments] = solution[-1]
        fitted.covariance[moments] = design.covariance
        if design.freedom:
            squares = np.sum((values - design.matrix @ solution) ** 2, axis=0)
            fitted.residual[moments] = np.sqrt(squares / design.freedom)
    return fitted


def reversed_coils(fields: Float64, phi: Float64, n: int) -> NDArray[np.bool_]:
    """Find one or two coils whose reversal, and no other's, lets the fit explain the fields.

    The fields' changes are used, over short and long times, since they need no baseline and
    since an integrator's random walk would hide the mode in the fields themselves.
    """
    is_reversed = np.zeros(len(phi), bool)
    if (design := Design.of(phi, n)) is None or design.freedom < _MIN_FREEDOM:
        return is_reversed
    # The wirings are the present one, and then each pair of coils or a coil with itself.
    one, other = np.triu_indices(len(phi))
    price = np.append(1, _REVERSAL_GAIN ** np.where(one == other, 1, 2))
    to_residuals, shares = design.to_residuals, []
    stride = 1 + fields.shape[1] // _MAX_POLARITY_SAMPLES
    for lag in 4 ** np.arange(int(np.log(max(fields.shape[1], 2) / 2) / np.log(4)) + 1):
        changes = fields[:, lag::stride] - fields[:, :-lag:stride]
        changes = changes[:, np.isfinite(changes).all(axis=0)]
        if total := np.sum(changes**2):
            # The residual power is this matrix's sum. A reversal negates a row and a column.
            terms = to_residuals * (changes @ changes.T) / total
            alone = 4 * (np.diag(terms) - terms.sum(axis=1))
            added = alone[one] + (one != other) * (alone[other] + 8 * terms[one, other])
            shares.append(np.maximum(terms.sum() + np.append(0, added), 1e-9))
    if shares:
        # Each wiring is judged on the time scale at which it does best.
        least = np.min(shares, axis=0)
        best, second = np.argsort(least * price)[:2]
        is_clear = (least * price)[best] * 2 < (least * price)[second] or second == 0
        if best and is_clear and least[best] < _MAX_RESIDUAL_SHARE:
            is_reversed[[one[best - 1], other[best - 1]]] = True
    return is_reversed
