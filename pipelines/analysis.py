"""The configuration, resolved against one shot's header into what the kernels need."""

import math
from dataclasses import dataclass

import numpy as np

from intershot.kernels.arrays import Float64, Indices
from intershot.kernels.segmenting import Segmenting
from intershot.kernels.statistic import Extent, Statistic
from intershot.kernels.statistics import load_statistic
from intershot.pipelines.channels import match_channels, select_pairs
from intershot.pipelines.config import Config, StftConfig
from intershot.pipelines.errors import InputError
from intershot.pipelines.source import Header

MIN_SEGMENTS = 2
"""The coherence of a single segment is 1 by construction, so shorter chunks are not analysed."""

# A limit typed with a few digits still includes the bin or the lag that it names.
_BIN_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Analysis:
    header: Header
    segmenting: Segmenting
    extent: Extent
    statistics: tuple[Statistic, ...]
    ref: Indices
    cmp: Indices
    marked_bad: list[int]


def make_window(stft: StftConfig) -> Float64:
    if stft.window == "hann":  # SciPy's to the last bit, without the second that its import takes
        return 0.5 + 0.5 * np.cos(np.linspace(-np.pi, np.pi, stft.nfft + 1)[:-1])
    from scipy.signal import get_window

    try:
        window = np.asarray(get_window(stft.window, stft.nfft), np.float64)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"Bad setting stft.window = {stft.window!r}: {str(error).rstrip('.')}. Use a name that "
            'scipy.signal.get_window knows, with any parameters in a list: ["kaiser", 14].'
        ) from None
    if not (np.isfinite(window).all() and window.any()):
        raise InputError(f"Bad setting stft.window = {stft.window!r}: it is zero or not finite.")
    return window


def plan_analysis(config: Config, header: Header, window: Float64, power_scale: float) -> Analysis:
    segmenting = Segmenting(window, config.stft.hop, config.stft.detrend, header.sample_rate)
    extent = Extent(
        segmenting.nfft,
        _frequency_bins(config.analysis.frequency_range, segmenting),
        _lags(config.analysis.max_lag, segmenting),
        power_scale,
    )
    ref, cmp = select_pairs(config.analysis.pairs, header.channels, header.is_ecei)
    return Analysis(
        header,
        segmenting,
        extent,
        tuple(map(load_statistic, config.analysis.statistics)),
        ref,
        cmp,
        [
            row
            for name in config.source.bad_channels
            for row in match_channels(name, header.channels)
        ],
    )


def _frequency_bins(limits: tuple[float, float] | None, segmenting: Segmenting) -> range:
    if limits is None:
        return range(segmenting.n_frequencies)
    step = segmenting.sample_rate / segmenting.nfft
    bins = np.arange(segmenting.n_frequencies)
    kept = bins[
        (bins >= limits[0] / step - _BIN_TOLERANCE) & (bins <= limits[1] / step + _BIN_TOLERANCE)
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
    reach = nfft if max_lag is None else math.floor(max_lag * sample_rate + _BIN_TOLERANCE)
    return range(-min(reach, nfft // 2), min(reach + 1, nfft - nfft // 2))
