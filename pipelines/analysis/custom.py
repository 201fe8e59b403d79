"""A user's statistic as a kernel, and the trial that shows whether it works and has changed."""

import functools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from intershot.kernels.pairs.custom import compute_with, evaluate
from intershot.kernels.pairs.statistic import Statistic
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.custom_statistics import OwnStatistic
from intershot.pipelines.core.errors import InputError, describe

_TRIAL_PAIRS, _TRIAL_SEGMENTS = 3, 16
_TRIAL_TOLERANCE = 1e-6


def as_statistic(own: OwnStatistic, frequencies: Float64) -> Statistic:
    return Statistic(
        name=own.name,
        long_name=own.long_name,
        definition=own.source,
        units=own.units,
        axis="frequency" if own.has_frequency else None,
        full_scale=None,
        compute=functools.partial(compute_with, pickle.loads(own.pickled), frequencies),
    )


def trial_results(statistics: Sequence[OwnStatistic], frequencies: Float64) -> dict[str, Any]:
    """For each, a few numbers that sum up its result on fixed noise. None if that is random."""
    results = {}
    for own in statistics:
        first, second = _trial(own, frequencies), _trial(own, frequencies)
        results[own.name] = first if first == second else None
    return results


def same_results(before: list[float] | None, now: list[float] | None) -> bool:
    if before is None or now is None:
        return before is now
    return bool(np.allclose(before, now, rtol=_TRIAL_TOLERANCE, atol=0))


def _trial(own: OwnStatistic, frequencies: Float64) -> list[float]:
    # NumPy's legacy generator gives the same numbers in every version.
    random = np.random.RandomState(0)
    x, noise = random.normal(size=(2, _TRIAL_PAIRS, _TRIAL_SEGMENTS, 2 * len(frequencies)))
    x, y = x.view(complex), (x + noise).view(complex)
    shape = (_TRIAL_PAIRS, len(frequencies))[: 1 + own.has_frequency]
    try:
        values = evaluate(pickle.loads(own.pickled), x, y, frequencies, shape)
    except Exception as error:
        raise InputError(
            f"The statistic {own.name} failed on a trial with noise: {describe(error)}."
        ) from error
    weighted = np.nan_to_num(values, posinf=0, neginf=0) * random.uniform(0.5, 1, shape)
    parts = (np.maximum(weighted, 0), np.minimum(weighted, 0))
    return [float(np.sum(part / part.size)) for part in parts]
