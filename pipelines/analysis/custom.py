"""A user's statistic as a kernel, and the trial that shows whether it works and has changed."""

import functools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from intershot.kernels.pairs.custom import compute_with, evaluate
from intershot.kernels.pairs.statistic import Statistic
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.core.errors import InputError, describe

_TRIAL_PAIRS, _TRIAL_SEGMENTS = 3, 16
_TRIAL_TOLERANCE = 1e-6


def as_statistic(custom: CustomStatistic, frequencies: Float64) -> Statistic:
    return Statistic(
        name=custom.name,
        long_name=custom.long_name,
        definition=custom.source,
        units=custom.units,
        axis="frequency" if custom.has_frequency else None,
        full_scale=None,
        compute=functools.partial(compute_with, pickle.loads(custom.pickled), frequencies),
    )


def trial_results(statistics: Sequence[CustomStatistic], frequencies: Float64) -> dict[str, Any]:
    """For each, a few numbers that sum up its result on fixed noise. None if that is random."""
    results = {}
    for custom in statistics:
        first, second = _trial(custom, frequencies), _trial(custom, frequencies)
        results[custom.name] = first if first == second else None
    return results


def same_results(before: list[float] | None, now: list[float] | None) -> bool:
    if before is None or now is None:
        return before is now
    return bool(np.allclose(before, now, rtol=_TRIAL_TOLERANCE, atol=0))


def _trial(custom: CustomStatistic, frequencies: Float64) -> list[float]:
    # NumPy's legacy generator gives the same numbers in every version.
    random = np.random.RandomState(0)
    x, noise = random.normal(size=(2, _TRIAL_PAIRS, _TRIAL_SEGMENTS, 2 * len(frequencies)))
    x, y = x.view(complex), (x + noise).view(complex)
    shape = (_TRIAL_PAIRS, len(frequencies))[: 1 + custom.has_frequency]
    try:
        values = evaluate(pickle.loads(custom.pickled), x, y, frequencies, shape)
    except Exception as error:
        raise InputError(
            f"The statistic {custom.name} failed on a trial with noise: {describe(error)}."
        ) from error
    weighted = np.nan_to_num(values, posinf=0, neginf=0) * random.uniform(0.5, 1, shape)
    parts = (np.maximum(weighted, 0), np.minimum(weighted, 0))
    return [float(np.sum(part / part.size)) for part in parts]
