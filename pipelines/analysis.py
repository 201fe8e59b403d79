"""The configuration, resolved against one shot's header into what the kernels need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intershot.kernels.arrays import Float64, Indices
from intershot.kernels.segmenting import Segmenting
from intershot.kernels.statistic import Extent, Statistic
from intershot.kernels.statistics import load_statistic, statistic_names
from intershot.pipelines.channels import match_channels, select_pairs
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.own_analysis import as_statistic
from intershot.pipelines.own_statistics import OwnStatistic
from intershot.pipelines.preprocessing import Step, plan_steps
from intershot.pipelines.source import Header
from intershot.pipelines.store.reading import Store
from intershot.pipelines.windowing import BIN_TOLERANCE


@dataclass(frozen=True)
class Analysis:
    header: Header
    segmenting: Segmenting
    extent: Extent
    statistics: tuple[Statistic, ...]
    ref: Indices
    cmp: Indices
    marked_bad: list[int]
    frequencies: Float64
    """Of the stored bins, in Hz."""
    steps: tuple[Step, ...]
    preprocessed_dtype: np.dtype[Any] | None
    """Set if the signal is stored after those steps."""


def analysis_of(store: Store, own: Sequence[OwnStatistic] = ()) -> Analysis:
    """Without those of its users' statistics that are not in `own`: a store holds no code."""
    config = store.config
    config = config.model_copy(update={"analysis": config.analysis.with_own(own)})
    return plan_analysis(config, store.header(), store.read("stft_window"), store.power_scale)


def plan_analysis(config: Config, header: Header, window: Float64, power_scale: float) -> Analysis:
    segmenting = Segmenting(window, config.stft.hop, config.stft.detrend, header.sample_rate)
    extent = Extent(
        segmenting.nfft,
        _frequency_bins(config.analysis.frequency_range, segmenting),
        _lags(config.analysis.max_lag, segmenting),
        power_scale,
    )
    ref, cmp = select_pairs(config.analysis.pairs, header.channels, header.is_ecei)
    frequencies = np.array(extent.frequencies) * header.sample_rate / extent.nfft
    built_in = [name for name in config.analysis.statistics if name in statistic_names()]
    own = [as_statistic(statistic, frequencies) for statistic in config.analysis.own]
    return Analysis(
        header,
        segmenting,
        extent,
        (*map(load_statistic, built_in), *own),
        ref,
        cmp,
        [
            row
            for name in config.source.bad_channels
            for row in match_channels(name, header.channels)
        ],
        frequencies,
        plan_steps(config.preprocess, header.sample_rate),
        # dT/T fits float32, and other units may not.
        np.dtype("f4" if header.is_ecei else "f8") if config.preprocess.keep else None,
    )


def _frequency_bins(limits: tuple[float, float] | None, segmenting: Segmenting) -> range:
    if limits is None:
        return range(segmenting.n_frequencies)
    step = segmenting.sample_rate / segmenting.nfft
    bins = np.arange(segmenting.n_frequencies)
    kept = bins[
        (bins >= limits[0] / step - BIN_TOLERANCE) & (bins <= limits[1] / step + BIN_TOLERANCE)
    ]
    if not kept.any():
        raise InputError(
            f"analysis.frequency_range [{limits[0]:g}, {limits[1]:g}] Hz holds no frequency "
            "above 0: "
            f"they run from 0 to {bins[-1] * step:g} Hz in steps of {step:g} Hz."
        )
    return range(int(kept[0]), int(kept[-1]) + 1)


def _lags(max_lag: float | None, segmenting: Segmenting) -> range:
    nfft, sample_rate = segmenting.nfft, segmenting.sample_rate
    if max_lag is not None and max_lag >= 1 and max_lag * sample_rate > nfft:
        raise InputError(
            f"analysis.max_lag is in seconds, and lags reach only {nfft // 2 / sample_rate:g} s. "
            f"For {max_lag:g} samples, set it to {max_lag / sample_rate:g}."
        )
    reach = nfft if max_lag is None else math.floor(max_lag * sample_rate + BIN_TOLERANCE)
    return range(-min(reach, nfft // 2), min(reach + 1, nfft - nfft // 2))
