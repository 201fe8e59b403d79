"""A user's function as a `Statistic`, and the trial that shows whether it works or has changed.

A store keeps the result of the trial, and never the function. A later run that brings a function
of the same name may resume the store if the trial gives the same result.
"""

import logging
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from intershot.kernels.reference import check_result, pair_statistic
from intershot.kernels.spec.arrays import Float64
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import Extent, Statistic
from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.core.errors import InputError, describe

_LOG = logging.getLogger(__name__)

_TRIAL_PAIRS, _TRIAL_SEGMENTS = 3, 16
_TRIAL_TOLERANCE = 1e-6


def as_statistic(custom: CustomStatistic, frequencies: Float64) -> Statistic:
    """Declare a user's function to the kernels. `frequencies` are those stored, in Hz."""
    function = pickle.loads(custom.pickled)
    return Statistic(
        name=custom.name,
        long_name=custom.long_name,
        definition=custom.source,
        units=custom.units,
        # The function gets a copy, since it may change its argument.
        from_segments=lambda x, y, axes: function(x, y, frequencies.copy()),
        axis="frequency" if custom.has_frequency else None,
    )


def trial_results(statistics: Sequence[CustomStatistic], frequencies: Float64) -> dict[str, Any]:
    """Sum up each function's result on fixed noise in two numbers, or None if it is random."""
    results = {}
    for custom in statistics:
        first, second = _trial(custom, frequencies), _trial(custom, frequencies)
        results[custom.name] = first if first == second else None
        _LOG.debug("The trial of the statistic %s gave %s", custom.name, results[custom.name])
    return results


def check_formula(statistic: Statistic, segmenting: Segmenting, extent: Extent) -> None:
    """Try a built-in formula on noise, so that a mistake shows once and before a cluster starts."""
    noise = np.random.default_rng(0).standard_normal((2, segmenting.nfft + segmenting.hop))
    ref, cmp = np.triu_indices(len(noise))
    axes = statistic.axes(segmenting, extent.frequencies, extent.lags)
    try:
        pair_statistic(statistic, noise, ref, cmp, axes)
    except Exception as error:
        _LOG.debug("The trial of the statistic %s failed.", statistic.name, exc_info=True)
        raise InputError(
            f"The statistic {statistic.name} failed on a trial with noise: {describe(error)}."
        ) from error


def same_results(before: list[float] | None, now: list[float] | None) -> bool:
    """Tell whether two trials agree. Any two random functions do."""
    if before is None or now is None:
        return before is now
    return bool(np.allclose(before, now, rtol=_TRIAL_TOLERANCE, atol=0))


def _trial(custom: CustomStatistic, frequencies: Float64) -> list[float]:
    """Run the function on noise, and give weighted means of its positive and negative values."""
    # NumPy's legacy generator gives the same numbers in every version.
    random = np.random.RandomState(0)
    x, noise = random.normal(size=(2, _TRIAL_PAIRS, _TRIAL_SEGMENTS, 2 * len(frequencies)))
    x, y = x.view(complex), (x + noise).view(complex)
    shape = (_TRIAL_PAIRS, len(frequencies)) if custom.has_frequency else (_TRIAL_PAIRS,)
    try:
        function = pickle.loads(custom.pickled)
        with np.errstate(all="ignore"):  # as on the workers
            result = function(x, y, frequencies.copy())
        values = check_result(result, shape, f"x of shape {x.shape}", "dims declare")
    except Exception as error:
        raise InputError(
            f"The statistic {custom.name} failed on a trial with noise: {describe(error)}."
        ) from error
    weighted = np.nan_to_num(values, posinf=0, neginf=0) * random.uniform(0.5, 1, shape)
    # The signs are summed apart, since a total near zero could not be compared by its ratio.
    parts = (np.maximum(weighted, 0), np.minimum(weighted, 0))
    return [float(np.sum(part / part.size)) for part in parts]
