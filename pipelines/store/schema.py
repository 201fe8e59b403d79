"""The store's arrays, as they follow from an analysis and a list of chunks."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.pairs.statistic import Statistic
from intershot.kernels.spec.packing import PACKED_MAX, PACKED_NAN
from intershot.kernels.statistics import statistic_names
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.core.timeline import Span

TIMINGS = "timings"
SLOW_VALUES = "slow_values"

_MAX_SHARD_PAIRS = 32_768
# One shard of every statistic is in a worker's memory at a time.
_MAX_GROUP_BYTES = 64_000_000
# Small enough to read one pair over a whole shot quickly, large enough to write in few calls.
_INNER_BYTES = 200_000
# The actor rewrites a whole block of a small array to change one row of it.
_SMALL_BLOCK_BYTES = 32_768
_CHANNEL_PLANE = ("time", "channel")
# Dimensions, and what readers add.
_RESERVED = ("pair", "sample", "stft_sample", "chunk_index", "masked", "ref_power", "cmp_power")


@dataclass(frozen=True)
class ArraySpec:
    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: Any
    attributes: dict[str, Any]
    block_shape: tuple[int, ...]
    """What one file holds."""
    inner_shape: tuple[int, ...] | None = None
    """Set for a sharded array."""
    values: NDArray[Any] | None = field(default=None, repr=False)
    """Set for an array that is known before the run."""


def array_specs(
    analysis: Analysis,
    spans: Sequence[Span],
    growing_to: int | None = None,
    inner_pairs: int | None = None,
) -> list[ArraySpec]:
    """`growing_to` is the most samples in a chunk, for a store that will have more chunks."""
    diagnostic, n_chunks = analysis.diagnostic, len(spans)
    longest = growing_to or max(span.n_samples for span in spans)
    units = diagnostic.analysed_units
    squared = "1" if units == "1" else f"{units}^2" if units.isalpha() else f"({units})^2"
    power = f"{squared}/Hz"
    per_channel = (n_chunks, len(diagnostic.channels))
    not_evaluated = ChannelFlag.NOT_EVALUATED.value
    specs = [
        *_coordinates(analysis, spans),
        *_statistics(analysis, n_chunks, power, inner_pairs),
        _per_channel_shards(
            "auto_power", "frequency", (*per_channel, len(analysis.extent.frequencies)),
            np.dtype(np.float64), _about("auto-power spectral density", power),
        ),
        _per_channel_shards(
            "signal", "sample", (*per_channel, longest),
            diagnostic.dtype,
            _about("samples as received; valid up to n_samples", diagnostic.units),
        ),
        _small("variance", per_channel, "f8", np.nan, _about("windowed variance", squared)),
        _small("channel_flags", per_channel, "u2", not_evaluated, _flag_attributes()),
        _small("activity", (n_chunks,), "f8", np.nan, _about("highest coherence found")),
        _small("n_segments", (n_chunks,), "i4", 0, _about("STFT segments in the chunk")),
        _small("signal_crc32c", (n_chunks,), "u4", 0, _about("CRC-32C of the valid samples")),
        _small("chunk_status", (n_chunks,), "i1", ChunkStatus.PENDING.value, _status_attributes()),
    ]  # fmt: skip
    if (dtype := analysis.preprocessed_dtype) is not None:
        about = _about(
            f"{'dT/T' if diagnostic.is_calibrated else 'signal'} after preprocessing", units
        )
        shape = (*per_channel, longest)
        specs.append(_per_channel_shards("preprocessed", "sample", shape, dtype, about))
    if diagnostic.calibration is not None:
        specs += _calibration(diagnostic.calibration, per_channel)
    _check_custom_names(analysis, specs)
    return list(map(_with_room_to_grow, specs)) if growing_to else specs


def time_rows(spans: Sequence[Span], sample_rate: float) -> dict[str, NDArray[Any]]:
    t_start = np.array([span.t_start for span in spans], np.float64)
    n_samples = np.array([span.n_samples for span in spans], np.int64)
    centre = t_start + (n_samples - 1) / (2 * sample_rate)
    return {"time": centre, "t_start": t_start, "n_samples": n_samples}


def optional_array_names() -> list[str]:
    """The arrays and groups that one store has and another may not."""
    ecei = ["volts_per_count", "dark_level", "dark_noise", "mean_level"]
    return [*statistic_names(), "R", "z", "preprocessed", *ecei, TIMINGS, SLOW_VALUES]


def _check_custom_names(analysis: Analysis, specs: Sequence[ArraySpec]) -> None:
    # Without regard to case, as on some file systems.
    names = Counter(spec.name.casefold() for spec in specs)
    names.update(name.casefold() for name in (*optional_array_names(), *_RESERVED))
    for statistic in analysis.statistics:
        if statistic.name not in statistic_names() and names[statistic.name.casefold()] > 1:
            raise InputError(f"The name {statistic.name} is taken. Rename your statistic.")


def _about(long_name: str, units: str = "1") -> dict[str, Any]:
    return {"long_name": long_name, "units": units}


def _flag_attributes() -> dict[str, Any]:
    return _about("channel health; 0 is healthy") | {
        "flag_masks": [flag.value for flag in ChannelFlag],
        "flag_meanings": " ".join(flag.name.lower() for flag in ChannelFlag),
    }


def _status_attributes() -> dict[str, Any]:
    return _about("state of the chunk") | {
        "flag_values": [status.value for status in ChunkStatus],
        "flag_meanings": " ".join(status.name.lower() for status in ChunkStatus),
    }


def _coordinates(analysis: Analysis, spans: Sequence[Span]) -> list[ArraySpec]:
    diagnostic, extent = analysis.diagnostic, analysis.extent
    rate = diagnostic.sample_rate
    rows = time_rows(spans, rate)
    names = np.array(diagnostic.channels, np.dtypes.StringDType())
    return [
        known_array("time", "time", rows["time"], "centre of the chunk", "s"),
        known_array("t_start", "time", rows["t_start"], "time of the chunk's first sample", "s"),
        known_array("n_samples", "time", rows["n_samples"], "samples in the chunk"),
        known_array("frequency", "frequency", analysis.frequencies, "frequency", "Hz"),
        known_array("lag", "lag", np.array(extent.lags) / rate, "time lag", "s"),
        known_array("channel", "channel", names, "channel"),
        known_array("ref", "pair", names[analysis.ref], "reference channel"),
        known_array("cmp", "pair", names[analysis.cmp], "compared channel"),
        known_array("stft_window", "stft_sample", analysis.segmenting.window, "STFT window"),
        *_positions(diagnostic),
    ]


def _positions(diagnostic: Diagnostic) -> list[ArraySpec]:
    if diagnostic.positions is None:
        return []
    return [
        known_array("R", "channel", diagnostic.positions[0], "major radius", "m"),
        known_array("z", "channel", diagnostic.positions[1], "height", "m"),
    ]


def _calibration(calibration: Calibration, per_channel: tuple[int, int]) -> list[ArraySpec]:
    return [
        known_array(
            "volts_per_count", "channel", calibration.volts_per_count, "unit of signal", "V"
        ),
        known_array(
            "dark_level", "channel", calibration.dark_level, "median in the dark window", "V"
        ),
        known_array(
            "dark_noise", "channel", calibration.dark_noise, "deviation in the dark window", "V"
        ),
        _small("mean_level", per_channel, "f8", np.nan, _about("mean above the dark level", "V")),
    ]


def _statistics(
    analysis: Analysis, n_chunks: int, power_units: str, inner_pairs: int | None
) -> list[ArraySpec]:
    if not analysis.statistics:
        return []
    extent, n_pairs = analysis.extent, len(analysis.ref)
    rows = [statistic.row_sizes(extent) for statistic in analysis.statistics]
    row_bytes = [
        math.prod(row.values()) * statistic.dtype.itemsize
        for statistic, row in zip(analysis.statistics, rows, strict=True)
    ]
    # All statistics split the pairs alike, since they are computed together.
    most = min(_MAX_SHARD_PAIRS, max(1, _MAX_GROUP_BYTES // sum(row_bytes)))
    inner = _even_part(n_pairs, min(most, inner_pairs or max(1, _INNER_BYTES // max(row_bytes))))
    shard = inner * _even_part(math.ceil(n_pairs / inner), most // inner)
    return [
        ArraySpec(
            statistic.name,
            ("time", "pair", *row),
            (n_chunks, n_pairs, *row.values()),
            statistic.dtype,
            np.nan if statistic.full_scale is None else PACKED_NAN,
            _statistic_attributes(statistic, power_units, extent.power_scale),
            block_shape=(1, shard, *row.values()),
            inner_shape=(1, inner, *row.values()),
        )
        for statistic, row in zip(analysis.statistics, rows, strict=True)
    ]


def _statistic_attributes(
    statistic: Statistic, power_units: str, power_scale: float
) -> dict[str, Any]:
    attributes = _about(statistic.long_name, statistic.units.replace("{power}", power_units))
    attributes["definition"] = statistic.definition
    if statistic.full_scale is not None:
        attributes |= {"scale_factor": statistic.full_scale / PACKED_MAX, "_FillValue": PACKED_NAN}
    elif statistic.is_power and power_scale != 1:
        attributes["scale_factor"] = power_scale
    return attributes


def _even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts, none above `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))


def _per_channel_shards(
    name: str, axis: str, shape: tuple[int, int, int], dtype: np.dtype[Any], about: dict[str, Any]
) -> ArraySpec:
    _, n_channels, length = shape
    inner = _even_part(n_channels, max(1, _INNER_BYTES // (length * dtype.itemsize)))
    block_shape = (1, inner * math.ceil(n_channels / inner), length)
    fill_value = np.nan if dtype.kind == "f" else 0
    dimensions = (*_CHANNEL_PLANE, axis)
    return ArraySpec(
        name, dimensions, shape, dtype, fill_value, about, block_shape, (1, inner, length)
    )


def _small(
    name: str, shape: tuple[int, ...], dtype: str, fill_value: Any, about: dict[str, Any]
) -> ArraySpec:
    block_shape = (min(shape[0], _small_block_rows(shape, np.dtype(dtype))), *shape[1:])
    dimensions = _CHANNEL_PLANE[: len(shape)]
    return ArraySpec(name, dimensions, shape, np.dtype(dtype), fill_value, about, block_shape)


def _small_block_rows(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, _SMALL_BLOCK_BYTES // (math.prod(shape[1:]) * dtype.itemsize))


def _with_room_to_grow(spec: ArraySpec) -> ArraySpec:
    if spec.dimensions[0] != "time" or spec.inner_shape is not None:
        return spec
    return replace(spec, block_shape=(_small_block_rows(spec.shape, spec.dtype), *spec.shape[1:]))


def known_array(
    name: str, dimension: str, values: ArrayLike, long_name: str, units: str = "1"
) -> ArraySpec:
    array = np.asarray(values)
    fill_value = {"f": np.nan, "T": ""}.get(array.dtype.kind, 0)
    about = _about(long_name, units)
    return ArraySpec(
        name, (dimension,), array.shape, array.dtype, fill_value, about, array.shape, values=array
    )
