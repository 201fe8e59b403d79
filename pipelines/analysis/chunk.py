"""One raw chunk to its results, in memory: calibration, health flags and the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.backend import make_kernels
from intershot.kernels.cpu.activity import N_REFERENCES, coherent_activity
from intershot.kernels.signal.levels import Levels
from intershot.kernels.spec.arrays import Float64
from intershot.kernels.spec.significance import coherence_level
from intershot.kernels.spec.spectra import Spectra
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.analysis.power_scale import is_out_of_range
from intershot.pipelines.analysis.preprocessing import preprocess
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChannelFlag
from intershot.pipelines.ecei import calibration as ecei

_CLIPPED_FRACTION = 0.05
_PILE_UP = 3
_OUT_OF_RANGE = np.uint16(ChannelFlag.POWER_OUT_OF_RANGE)
_FALSE_ALARMS_PER_CHUNK = 0.01
# Below this bin lies drift, which all channels share.
_FIRST_BIN = 2


@dataclass(frozen=True)
class ChunkResults:
    """Arrays by their names in the store."""

    rows: dict[str, NDArray[Any]]
    """Of the small arrays."""
    by_channel: dict[str, NDArray[Any]]
    """`auto_power`, and `preprocessed` if it is kept."""
    pair_groups: Iterator[dict[str, NDArray[Any]]]
    """Each group of pairs is computed when it is asked for, so only one is in memory."""
    n_groups: int
    is_quiet: bool
    """The adaptive analysis leaves out its pairs."""


class ChunkAnalyser:
    def __init__(
        self,
        analysis: Analysis,
        pairs_per_group: int,
        adaptive: bool | float = False,
        backend: str = "cpu",
    ) -> None:
        self._analysis, self._adaptive = analysis, adaptive
        starts = range(0, len(analysis.ref) if analysis.statistics else 0, pairs_per_group)
        groups = [slice(start, start + pairs_per_group) for start in starts]
        self._n_groups = len(groups)
        self._kernels = make_kernels(
            backend,
            analysis.segmenting,
            analysis.extent,
            analysis.statistics,
            [(analysis.ref[group], analysis.cmp[group]) for group in groups],
        )

    def analyse(self, samples: Samples) -> ChunkResults:
        calibration, steps = self._analysis.diagnostic.calibration, self._analysis.steps
        rows: dict[str, NDArray[Any]] = {}
        dtype = self._analysis.preprocessed_dtype
        by_channel = {} if dtype is None else {"preprocessed": np.empty(samples.shape, dtype)}

        def prepare(channels: slice, signal: Float64) -> None:
            preprocess(signal, steps)
            if by_channel:
                by_channel["preprocessed"][channels] = signal

        voltage = ecei.voltage_scale(calibration) if calibration else None
        levels, spectra = self._kernels.transform(
            samples, voltage, prepare if steps or by_channel else None
        )
        if calibration is not None:
            rows["mean_level"] = ecei.mean_level(levels, calibration)
        rows["variance"] = spectra.variance
        rows["channel_flags"] = self._flags(samples, levels, spectra)

        is_quiet = False
        if self._adaptive:
            is_usable = rows["channel_flags"] & ~_OUT_OF_RANGE == 0
            activity = coherent_activity(spectra, is_usable, watched_bins(self._analysis))
            n_segments = self._analysis.segmenting.n_segments(samples.shape[1])
            is_quiet = bool(activity < threshold(self._adaptive, self._analysis, n_segments))
            rows["activity"] = np.array(activity)

        bins, groups = self._analysis.extent.frequencies, range(0 if is_quiet else self._n_groups)
        by_channel["auto_power"] = spectra.auto_power[:, bins.start : bins.stop]
        return ChunkResults(
            rows,
            by_channel,
            (self._kernels.pair_statistics(spectra, group) for group in groups),
            len(groups),
            is_quiet,
        )

    def _flags(self, samples: Samples, levels: Levels, spectra: Spectra) -> NDArray[np.uint16]:
        analysis, calibration = self._analysis, self._analysis.diagnostic.calibration
        has_no_spectrum = np.isnan(spectra.variance)
        is_flat = (levels.lowest == levels.highest) & np.isfinite(levels.lowest)
        is_non_finite = ~(np.isfinite(levels.lowest) & np.isfinite(levels.highest))
        found: dict[ChannelFlag, Any] = {
            ChannelFlag.CLIPPED: _is_clipped(samples, levels) & ~has_no_spectrum,
            ChannelFlag.MARKED_BAD: analysis.marked_bad,
        }
        if calibration is not None:
            mean_level = ecei.mean_level(levels, calibration)
            is_non_finite |= ~is_flat & ((mean_level == 0) | np.isnan(mean_level))  # no dT/T
            found[ChannelFlag.LOW_SIGNAL] = ecei.has_low_signal(samples, levels, calibration)
            found[ChannelFlag.SATURATED] = ecei.is_saturated(levels, calibration)
        if any(statistic.is_power for statistic in analysis.statistics):
            scale = analysis.extent.power_scale
            found[ChannelFlag.POWER_OUT_OF_RANGE] = is_out_of_range(spectra.auto_power, scale)
        found[ChannelFlag.NON_FINITE] = is_non_finite
        found[ChannelFlag.FLAT] = has_no_spectrum & ~is_non_finite

        flags = np.zeros(len(samples), np.uint16)
        for flag, channels in found.items():
            flags[channels] |= flag.value
        return flags


def _is_clipped(samples: Samples, levels: Levels) -> NDArray[np.bool_]:
    clipped = np.asarray(levels.n_at_extreme >= _CLIPPED_FRACTION * samples.shape[1])
    for channel in np.flatnonzero(clipped):
        clipped[channel] = _rests_on_a_rail(samples[channel])
    return clipped


def _rests_on_a_rail(row: NDArray[Any]) -> bool:
    """A sampled sine also keeps reaching its peak, and a coarse digitiser its last level.

    But the sine does not stay there, and the digitiser is as often on the level before.
    """
    values, counts = np.unique(row, return_counts=True)
    inner = counts[1:-1] if len(counts) > 2 else [0]
    stays = row[1:-1][(row[1:-1] == row[:-2]) & (row[1:-1] == row[2:])]
    return any(
        counts[end] >= max(_CLIPPED_FRACTION * len(row), _PILE_UP * inner[end])
        and values[end] in stays
        for end in (0, -1)
    )


def watched_bins(analysis: Analysis) -> range:
    """Without the last of an even nfft, which is real, so that noise is more coherent there."""
    stored = analysis.extent.frequencies
    return range(max(stored.start, _FIRST_BIN), min(stored.stop, (analysis.extent.nfft + 1) // 2))


def threshold(adaptive: bool | float, analysis: Analysis, n_segments: ArrayLike) -> Float64:
    """A chunk with less activity is skipped. For `true` it is the most that noise gives."""
    if adaptive is not True:
        return np.full(np.shape(n_segments), float(adaptive))
    n_trials = (
        N_REFERENCES * len(analysis.diagnostic.channels) * max(1, len(watched_bins(analysis)))
    )
    n_independent = analysis.segmenting.n_independent(n_segments)
    return coherence_level(n_independent, _FALSE_ALARMS_PER_CHUNK / n_trials)
