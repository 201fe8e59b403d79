"""The analysis of one chunk in memory, from its raw samples to the arrays that are stored.

`ChunkAnalyser.analyse` is the whole sequence. The arithmetic is in `intershot.kernels`, and this
file decides what to ask of it: the calibration, the health flags and whether to compute the pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.backend import make_kernels
from intershot.kernels.pairs.activity import N_REFERENCES, coherent_activity
from intershot.kernels.signal.levels import Levels
from intershot.kernels.spec.arrays import Float64, batches
from intershot.kernels.spec.significance import coherence_level
from intershot.kernels.spec.spectra import Spectra
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.analysis.power_scale import is_out_of_range
from intershot.pipelines.analysis.preprocessing import preprocess
from intershot.pipelines.analysis.residue import is_rounding_residue
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChannelFlag
from intershot.pipelines.ecei import calibration as ecei

# A clipped channel has at least this fraction of its samples at its lowest or highest value...
_CLIPPED_FRACTION = 0.05
# ...and at least this many times as many there as at the next value.
_PILE_UP = 3

# With `analysis.adaptive = true`, this is the chance that a chunk of noise counts as active.
_FALSE_ALARMS_PER_CHUNK = 0.01
# The search for activity starts at this bin. Below it lies drift, which all channels share.
_FIRST_BIN = 2


@dataclass(frozen=True)
class ChunkResults:
    """One chunk's results. Each dict holds arrays under their names in the store."""

    rows: dict[str, NDArray[Any]]
    """The chunk's row of each small array, such as `variance` and `channel_flags`."""
    by_channel: dict[str, NDArray[Any]]
    """The large arrays with a row for each channel: `auto_power`, and `preprocessed` if kept."""
    pair_groups: Iterator[dict[str, NDArray[Any]]]
    """The statistics of each group of pairs. It computes them on demand, to hold only one."""
    n_groups: int
    is_quiet: bool
    """Whether the adaptive analysis found no activity, and so left out all pairs."""


class ChunkAnalyser:
    """Analyses the chunks of one shot. Several threads may use it at once.

    `pairs_per_group` is the number of pairs in one shard of the store. `adaptive` and `backend`
    are the settings of those names in `[analysis]`.
    """

    def __init__(
        self,
        analysis: Analysis,
        pairs_per_group: int,
        adaptive: bool | float = False,
        backend: str = "cpu",
    ) -> None:
        self._analysis, self._adaptive = analysis, adaptive
        n_pairs = len(analysis.ref) if analysis.statistics else 0
        groups = batches(n_pairs, item_size=1, most=pairs_per_group)
        pair_groups = [(analysis.ref[pairs], analysis.cmp[pairs]) for pairs in groups]
        self._n_groups = len(pair_groups)
        self._kernels = make_kernels(
            backend,
            analysis.segmenting,
            analysis.extent,
            analysis.statistics,
            pair_groups,
            keeps_stft=bool(pair_groups or adaptive),
        )

    def analyse(self, samples: Samples) -> ChunkResults:
        """Analyse one chunk's raw samples, of shape (channel, sample)."""
        analysis = self._analysis

        # 1. Calibrate and preprocess each channel, and take its STFT.
        levels, spectra, preprocessed = self._transform(samples)
        if (is_dead := is_rounding_residue(levels, samples.dtype)).any():
            # This is rare, so it pays to start again with those channels made exactly flat.
            samples = np.where(is_dead[:, np.newaxis], samples[:, :1], samples)
            levels, spectra, preprocessed = self._transform(samples)

        # 2. Collect the results for single channels.
        flags = _health_flags(analysis, samples, levels, spectra)
        rows: dict[str, NDArray[Any]] = {}
        if (calibration := analysis.diagnostic.calibration) is not None:
            rows["mean_level"] = ecei.mean_level(levels, calibration)
        rows["variance"] = spectra.variance
        rows["channel_flags"] = flags
        by_channel = {} if preprocessed is None else {"preprocessed": preprocessed}
        bins = analysis.extent.frequencies
        by_channel["auto_power"] = spectra.auto_power[:, bins.start : bins.stop]

        # 3. In an adaptive analysis, find out whether the pairs are worth computing.
        is_quiet = False
        if self._adaptive:
            activity = _activity(analysis, spectra, flags)
            is_quiet = bool(activity < threshold(self._adaptive, analysis, spectra.n_segments))
            rows["activity"] = np.array(activity)

        # 4. Compute each group of pairs when the caller asks for it.
        n_groups = 0 if is_quiet else self._n_groups
        pair_groups = (self._kernels.pair_statistics(spectra, group) for group in range(n_groups))
        return ChunkResults(rows, by_channel, pair_groups, n_groups, is_quiet)

    def _transform(self, samples: Samples) -> tuple[Levels, Spectra, NDArray[Any] | None]:
        """Give the raw samples' levels, the STFT and, if it is stored, the preprocessed signal."""
        analysis, calibration = self._analysis, self._analysis.diagnostic.calibration
        voltage = None if calibration is None else ecei.voltage_scale(calibration)
        dtype = analysis.preprocessed_dtype
        kept = None if dtype is None else np.empty(samples.shape, dtype)

        def preprocess_and_keep(channels: slice, signal: Float64) -> None:
            preprocess(signal, analysis.steps)
            if kept is not None:
                kept[channels] = signal

        # A callback forces the CUDA back end to calibrate on the host, so none is passed idly.
        is_needed = bool(analysis.steps) or kept is not None
        levels, spectra = self._kernels.transform(
            samples, voltage, preprocess_and_keep if is_needed else None
        )
        return levels, spectra, kept


def _health_flags(
    analysis: Analysis, samples: Samples, levels: Levels, spectra: Spectra
) -> NDArray[np.uint16]:
    """Give each channel's `ChannelFlag` bits, which are 0 for a healthy one."""
    has_no_spectrum = np.isnan(spectra.variance)
    is_constant = (levels.lowest == levels.highest) & np.isfinite(levels.lowest)
    is_non_finite = ~(np.isfinite(levels.lowest) & np.isfinite(levels.highest))
    flagged: dict[ChannelFlag, Any] = {
        ChannelFlag.CLIPPED: _is_clipped(samples, levels, ~has_no_spectrum),
        ChannelFlag.MARKED_BAD: analysis.marked_bad,
    }
    if (calibration := analysis.diagnostic.calibration) is not None:
        mean_level = ecei.mean_level(levels, calibration)
        # dT/T divides by the mean level.
        is_non_finite |= ~is_constant & ((mean_level == 0) | np.isnan(mean_level))
        flagged[ChannelFlag.LOW_SIGNAL] = ecei.has_low_signal(samples, levels, calibration)
        flagged[ChannelFlag.SATURATED] = ecei.is_saturated(levels, calibration)
    if any(statistic.is_power for statistic in analysis.statistics):
        scale = analysis.extent.power_scale
        flagged[ChannelFlag.POWER_OUT_OF_RANGE] = is_out_of_range(spectra.auto_power, scale)
    flagged[ChannelFlag.NON_FINITE] = is_non_finite
    flagged[ChannelFlag.FLAT] = has_no_spectrum & ~is_non_finite

    flags = np.zeros(len(samples), np.uint16)
    for flag, channels in flagged.items():
        flags[channels] |= flag.value
    return flags


def _is_clipped(samples: Samples, levels: Levels, is_live: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find the clipped channels. Only those with many samples at an extreme get a closer look."""
    is_clipped = np.asarray(is_live & (levels.n_at_extreme >= _CLIPPED_FRACTION * samples.shape[1]))
    for channel in np.flatnonzero(is_clipped):
        is_clipped[channel] = _rests_on_a_rail(samples[channel])
    return is_clipped


def _rests_on_a_rail(row: NDArray[Any]) -> bool:
    """Tell whether a channel piles up at its lowest or highest value, and stays there.

    A sampled sine also keeps reaching its peak, but does not stay for three samples. A coarse
    digitiser also keeps reaching its last level, but is as often on the level before.
    """
    low, high = row.min(), row.max()
    for rail, other_rail, innermost in (low, high, np.min), (high, low, np.max):
        is_on = row == rail
        count = np.count_nonzero(is_on)
        if count >= _CLIPPED_FRACTION * len(row) and (is_on[:-2] & is_on[1:-1] & is_on[2:]).any():
            inner = innermost(np.where(is_on, other_rail, row))
            if inner == other_rail or count >= _PILE_UP * np.count_nonzero(row == inner):
                return True
    return False


def _activity(analysis: Analysis, spectra: Spectra, flags: NDArray[np.uint16]) -> float:
    """Find the highest coherence among the healthy channels."""
    # A power that does not fit float32 leaves the coherence intact.
    faults = flags & ~np.uint16(ChannelFlag.POWER_OUT_OF_RANGE)
    return coherent_activity(spectra, faults == 0, _searched_bins(analysis))


def threshold(adaptive: bool | float, analysis: Analysis, n_segments: ArrayLike) -> Float64:
    """Give the activity below which a chunk is quiet. For `True`, noise seldom exceeds it."""
    if adaptive is not True:
        return np.full(np.shape(n_segments), float(adaptive))
    n_bins = max(1, len(_searched_bins(analysis)))
    n_trials = N_REFERENCES * len(analysis.diagnostic.channels) * n_bins
    n_independent = analysis.segmenting.n_independent(n_segments)
    return coherence_level(n_independent, _FALSE_ALARMS_PER_CHUNK / n_trials)


def _searched_bins(analysis: Analysis) -> range:
    """Give the stored bins in which activity counts.

    The bin at the Nyquist frequency is left out. It is real, which makes noise more coherent.
    """
    stored, n_complex = analysis.extent.frequencies, (analysis.extent.nfft + 1) // 2
    return range(max(stored.start, _FIRST_BIN), min(stored.stop, n_complex))
