"""A user's function of two channels' STFTs, run as a statistic."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from intershot.kernels.pairs.statistic import Workspace
from intershot.kernels.spec.arrays import Complex128, Float64
from intershot.kernels.spec.pair_plan import PairBlock

Function: TypeAlias = Callable[[Complex128, Complex128, Float64], ArrayLike]

# The function's temporaries are as large as its arguments, and should stay in cache.
_VALUES_PER_CALL = 2**16


def compute_with(
    function: Function, frequencies: Float64, work: Workspace, block: PairBlock, out: Float64
) -> None:
    """Pairs with a flat or non-finite channel are NaN, and the function never sees them."""
    spectra, has_spectrum = work.once(_physical_spectra), np.isfinite(work.spectra.variance)
    ref, cmp, positions = block.pairs.T
    out[positions] = np.nan
    valid = np.flatnonzero(has_spectrum[ref] & has_spectrum[cmp])
    step = max(1, _VALUES_PER_CALL // spectra[0].size)
    for start in range(0, len(valid), step):
        pairs = valid[start : start + step]
        x, y, shape = spectra[ref[pairs]], spectra[cmp[pairs]], out.shape[1:]
        out[positions[pairs]] = evaluate(function, x, y, frequencies, (len(pairs), *shape))


def evaluate(
    function: Function, x: Complex128, y: Complex128, frequencies: Float64, shape: tuple[int, ...]
) -> Any:
    with np.errstate(all="ignore"):  # a bin without power gives NaN, as in the other statistics
        values = np.asarray(function(x, y, frequencies.copy()))
    if values.dtype.kind not in "biuf":
        raise TypeError(f"it must return real numbers, and returned {values.dtype}")
    if values.shape != shape:
        raise ValueError(
            f"for x of shape {x.shape} it must return the shape {shape}, which its dims declare, "
            f"and returned {values.shape}"
        )
    return values


def _physical_spectra(work: Workspace) -> Complex128:
    """(channel, segment, frequency), such that the mean of X conj(Y) is the one-sided density."""
    bins, power = work.extent.frequencies, work.spectra.auto_power
    _, _, n_segments, _, _ = work.spectra.normalised.shape
    parts = work.spectra.normalised[:, : len(power)].transpose(1, 2, 0, 4, 3)
    unit = np.ascontiguousarray(parts).view(np.complex64).reshape(len(power), n_segments, -1)
    kept = slice(bins.start, bins.stop)
    return np.asarray(unit[..., kept] * np.sqrt(n_segments * power[:, None, kept]))
