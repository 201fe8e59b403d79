"""The significance level and the error bar, against how often simulated signals exceed them."""

import itertools

import numpy as np
import pytest

import intershot
from support.physics import Plasma


@pytest.mark.parametrize(
    ("stft", "n_chunks", "tolerance"),
    [
        ({"overlap": 0.0}, 1, 0.1),
        ({"overlap": 0.5}, 1, 0.1),
        ({"overlap": 0.75}, 4, 0.1),
        ({"overlap": 0.9, "window": "boxcar"}, 4, 0.15),
    ],
)
def test_noise_exceeds_the_level_and_phases_scatter_as_stated(store_of, stft, n_chunks, tolerance):
    """Rows 0 to 19 are unrelated. Rows 20 to 39 are ten pairs of coherence 0.6 and phase 0."""
    plasma = Plasma(n_chunks, 40, 1)
    common = plasma.rng.standard_normal((10, len(plasma.time)))
    plasma.signal[20:] += np.sqrt(1.5) * np.repeat(common, 2, axis=0)
    settings = {"stft": stft, "analysis.statistics": ["coherence", "cross_phase"]}
    accessor, names = intershot.open(store_of(plasma, settings)).intershot, plasma.names

    def averages(pairs):
        return [accessor.average(ref, cmp, band=(2e3, 248e3)) for ref, cmp in pairs]

    unrelated = averages([*itertools.combinations(names[:20], 2)][::2])
    exceeding = np.mean([mean.coherence > mean.significance_level for mean in unrelated])
    assert exceeding == pytest.approx(0.05, rel=2 * tolerance)

    related = averages(zip(names[20::2], names[21::2], strict=True))
    scores = np.array([mean.cross_phase / mean.phase_error for mean in related])
    assert np.mean(np.abs(scores) < 1) == pytest.approx(0.683, abs=0.3 * tolerance)
    assert np.std(scores) == pytest.approx(1, abs=tolerance)
