"""The settings, resolved against one shot's diagnostic into what the kernels need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import Extent, Statistic
from intershot.kernels.statistics import load_statistic
from intershot.pipelines.analysis.custom import as_statistic
from intershot.pipelines.analysis.preprocessing import Step, plan_steps
from intershot.pipelines.analysis.window import BIN_TOLERANCE
from intershot.pipelines.config.model import Config, PairLists, bad_rows
from intershot.pipelines.core.channels import find_channels
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError

_MAX_PAIRS = 5_000_000


@dataclass(frozen=True)
class Analysis:
    """Everything that decides a chunk's results, apart from its samples."""

    diagnostic: Diagnostic
    segmenting: Segmenting
    extent: Extent
    statistics: tuple[Statistic, ...]
    ref: Indices
    """The row of each pair's reference channel, in the store's order of pairs."""
    cmp: Indices
    """The row of each pair's compared channel."""
    marked_bad: list[int]
    """The rows of the channels in `source.bad_channels`."""
    frequencies: Float64
    """The frequencies of the stored bins, in Hz."""
    steps: tuple[Step, ...]
    """The preprocessing steps, in order."""
    preprocessed_dtype: np.dtype[Any] | None
    """The type in which the signal is stored after those steps, or None if it is not stored."""


def plan_analysis(
    config: Config, diagnostic: Diagnostic, window: Float64, power_scale: float
) -> Analysis:
    """Plan a shot's analysis, or raise an InputError for settings that do not suit the shot."""
    segmenting = Segmenting(window, config.stft.hop, config.stft.detrend, diagnostic.sample_rate)
    extent = Extent(
        segmenting.nfft,
        _frequency_bins(config.analysis.frequency_range, segmenting),
        _lags(config.analysis.max_lag, segmenting),
        power_scale,
    )
    ref, cmp = select_pairs(config.analysis.pairs, diagnostic)
    frequencies = np.array(extent.frequencies) * diagnostic.sample_rate / extent.nfft
    custom = [as_statistic(statistic, frequencies) for statistic in config.analysis.custom]
    # dT/T fits float32, and other units may not.
    signal_dtype = np.dtype("f4" if diagnostic.is_calibrated else "f8")
    return Analysis(
        diagnostic=diagnostic,
        segmenting=segmenting,
        extent=extent,
        statistics=(*map(load_statistic, config.analysis.built_in), *custom),
        ref=ref,
        cmp=cmp,
        marked_bad=bad_rows(config.source, diagnostic.channels),
        frequencies=frequencies,
        steps=plan_steps(config.preprocess, diagnostic.sample_rate),
        preprocessed_dtype=signal_dtype if config.preprocess.keep else None,
    )


def _frequency_bins(limits: tuple[float, float] | None, segmenting: Segmenting) -> range:
    """Convert `analysis.frequency_range`, in Hz, to the bins that are stored."""
    if limits is None:
        return range(segmenting.n_frequencies)
    step = segmenting.sample_rate / segmenting.nfft
    bins = np.arange(segmenting.n_frequencies)
    low, high = limits[0] / step - BIN_TOLERANCE, limits[1] / step + BIN_TOLERANCE
    kept = bins[(bins >= low) & (bins <= high)]
    if not kept.any():  # the bin at 0 Hz alone is refused too
        raise InputError(
            f"analysis.frequency_range [{limits[0]:g}, {limits[1]:g}] Hz holds no frequency "
            f"above 0: they run from 0 to {bins[-1] * step:g} Hz in steps of {step:g} Hz."
        )
    return range(int(kept[0]), int(kept[-1]) + 1)


def _lags(max_lag: float | None, segmenting: Segmenting) -> range:
    """Convert `analysis.max_lag`, in s, to the lags in samples that are stored."""
    nfft, sample_rate = segmenting.nfft, segmenting.sample_rate
    if max_lag is not None and max_lag >= 1 and max_lag * sample_rate > nfft:
        raise InputError(
            f"analysis.max_lag is in seconds, and lags reach only {nfft // 2 / sample_rate:g} s. "
            f"For {max_lag:g} samples, set it to {max_lag / sample_rate:g}."
        )
    reach = nfft if max_lag is None else math.floor(max_lag * sample_rate + BIN_TOLERANCE)
    return range(-min(reach, nfft // 2), min(reach + 1, nfft - nfft // 2))


def select_pairs(
    choice: str | PairLists | tuple[PairLists, ...], diagnostic: Diagnostic
) -> tuple[Indices, Indices]:
    """Convert `analysis.pairs` to the ref and the cmp row of every pair, in the store's order."""
    channels = diagnostic.channels
    if not isinstance(choice, str):
        return _listed_pairs(choice if isinstance(choice, tuple) else (choice,), channels)
    if choice == "all":
        _check_count(len(channels) * (len(channels) + 1) // 2)
        ref, cmp = np.triu_indices(len(channels))
        return ref, cmp
    pairs = diagnostic.neighbours()
    if not pairs:
        raise InputError('analysis.pairs is "neighbours", but no two channels are adjacent.')
    ref, cmp = np.array(pairs).T
    return ref, cmp


def _listed_pairs(tables: Sequence[PairLists], channels: Sequence[str]) -> tuple[Indices, Indices]:
    """Combine each table's refs with its cmps, and keep the first of any repeated pair.

    Unless a table has `both_orders`, (b, a) counts as a repeat of (a, b).
    """
    # A pair's key is ref * n_channels + cmp.
    n_channels, n_listed, listed = len(channels), 0, []
    tables = list(dict.fromkeys(tables))
    for table in tables:
        refs = find_channels(table.ref, channels, "analysis.pairs.ref")
        cmps = find_channels(table.cmp, channels, "analysis.pairs.cmp")
        _check_count(n_listed := n_listed + len(refs) * len(cmps))
        listed.append(np.add.outer(np.multiply(refs, n_channels), cmps).ravel())
    keys = np.concatenate(listed)
    ref, cmp = np.divmod(keys, n_channels)
    is_wanted = np.repeat([table.both_orders for table in tables], list(map(len, listed)))
    is_wanted[np.unique(np.minimum(keys, cmp * n_channels + ref), return_index=True)[1]] = True
    keys = keys[is_wanted]
    keys = keys[np.sort(np.unique(keys, return_index=True)[1])]
    return keys // n_channels, keys % n_channels


def _check_count(n_pairs: int) -> None:
    if n_pairs > _MAX_PAIRS:
        raise InputError(
            f"That would be {n_pairs:,} pairs, over the limit of {_MAX_PAIRS:,}: "
            "select fewer with analysis.pairs or source.channels."
        )
