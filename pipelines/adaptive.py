"""Adaptive analysis: which chunks are too quiet for their pairs, and which to fill in."""

import numpy as np
from numpy.typing import ArrayLike

from intershot.kernels.activity import N_REFERENCES
from intershot.kernels.arrays import Float64
from intershot.kernels.significance import coherence_level
from intershot.pipelines.analysis import Analysis, analysis_of
from intershot.pipelines.config import Config
from intershot.pipelines.store.reading import Store

_FALSE_ALARMS_PER_CHUNK = 0.01
# Below this bin lies drift, which all channels share.
_FIRST_BIN = 2


def watched_bins(analysis: Analysis) -> range:
    """Without the last of an even nfft, which is real, so that noise is more coherent there."""
    stored = analysis.extent.frequencies
    return range(max(stored.start, _FIRST_BIN), min(stored.stop, (analysis.extent.nfft + 1) // 2))


def threshold(adaptive: bool | float, analysis: Analysis, n_segments: ArrayLike) -> Float64:
    """A chunk with less activity is skipped. For `true` it is the most that noise gives."""
    if adaptive is not True:
        return np.full(np.shape(n_segments), float(adaptive))
    n_trials = N_REFERENCES * len(analysis.header.channels) * max(1, len(watched_bins(analysis)))
    n_independent = analysis.segmenting.n_independent(n_segments)
    return coherence_level(n_independent, _FALSE_ALARMS_PER_CHUNK / n_trials)


def chunks_to_fill(store: Store, config: Config) -> list[int]:
    """Those that an earlier run skipped as quiet, and this one would not."""
    is_quiet = store.quiet_chunks()
    if not (config.analysis.enabled and is_quiet.any()):
        return []
    least = threshold(config.analysis.adaptive, analysis_of(store), store.read("n_segments"))
    return np.flatnonzero(is_quiet & ~(store.read("activity") < least)).tolist()
