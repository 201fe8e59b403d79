"""Which arrays a store has, and how each is divided into files.

Both follow from the analysis and the list of chunks. docs/store.md describes the arrays for users.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.spec.sketch import BLOCK_SAMPLES, SKETCH_WIDTH, needs_sketches
from intershot.kernels.spec.statistic import PACKED_MAX, PACKED_NAN, Statistic
from intershot.kernels.statistics import statistic_names
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.core.timeline import Span

# These are the groups within a store.
TIMINGS = "timings"
SLOW_VALUES = "slow_values"
# This array only speeds up the search for modes. No custom statistic can have such a name.
SKETCH = "search-sketch"
# These arrays came after the first release, so a custom statistic may have one's name.
COIL_ARRAYS = ("phi", "theta", "channel_gain", "transfer_frequency", "transfer_function_phase")
# With these, `signal` holds a digitiser's counts. No statistic's name can have a hyphen.
GAIN, OFFSET = "signal-gain", "signal-offset"
# These repeat `channel`, `ref` and `cmp` as numbers, for readers that know no Zarr strings, such as
# TensorStore. Stores of the first release lack them.
CHANNEL_BYTES, REF_INDEX, CMP_INDEX = NUMERIC_LABELS = ("channel-utf8", "ref-index", "cmp-index")

# An array is of one of three kinds. The fixed ones have their values before any chunk is analysed.
# Some of those come from the input, and the others follow from these and the settings.
CHANNEL_FACTS = (
    "channel", "R", "z", "volts_per_count", "dark_level", "dark_noise", GAIN, OFFSET, *COIL_ARRAYS,
)  # fmt: skip
CHUNK_FACTS = ("t_start", "n_samples")
# Every store has these, whatever its diagnostic, its settings and its release.
COMMON_FIXED_ARRAYS = ("channel", *CHUNK_FACTS, "time", "frequency", "stft_window", "ref", "cmp")
FIXED_ARRAYS = tuple(dict.fromkeys((*CHANNEL_FACTS, *COMMON_FIXED_ARRAYS, "lag", *NUMERIC_LABELS)))
# The journal's arrays have a short row for each chunk. All other arrays have shards.
JOURNAL_ARRAYS = (
    "chunk_status", "signal_crc32c", "n_segments", "channel_flags", "variance", "mean_level",
    "activity",
)  # fmt: skip
# These attributes of an array say what its stored numbers mean.
PACKING = ("scale_factor", "add_offset")

_MAX_SHARD_PAIRS = 32_768
# One shard of every statistic is in a worker's memory at a time.
_MAX_SHARD_SET_BYTES = 64_000_000
# An inner chunk is read as a whole. This size is small enough to read one pair over a whole shot
# quickly, and large enough to write a shard in few calls.
_INNER_BYTES = 200_000
# The actor rewrites a whole block of a small array to change one row of it.
_SMALL_BLOCK_BYTES = 32_768
_TIME_AND_CHANNEL = ("time", "channel")
# No custom statistic may have these names: they are dimensions, or variables that the reader adds.
_RESERVED_NAMES = (
    "pair",
    "sample",
    "stft_sample",
    "chunk_index",
    "masked",
    "ref_power",
    "cmp_power",
)


@dataclass(frozen=True)
class ArraySpec:
    """Everything that is needed to create one array."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: Any
    attributes: dict[str, Any]
    block_shape: tuple[int, ...]
    """The shape of the part that one file holds."""
    inner_shape: tuple[int, ...] | None = None
    """The shape of a shard's inner chunks, or None if the array is not sharded."""
    values: NDArray[Any] | None = field(default=None, repr=False)
    """The array's values, if they are known before the run."""

    @property
    def is_pair_statistic(self) -> bool:
        return self.dimensions[:2] == ("time", "pair")


class Column(NamedTuple):
    """One quantity of a group whose arrays all have the same shape, such as `timings`."""

    name: str
    dtype: str
    fill_value: Any
    long_name: str
    units: str

    def spec(
        self, dimensions: tuple[str, ...], shape: tuple[int, ...], block_shape: tuple[int, ...]
    ) -> ArraySpec:
        dtype, labels = np.dtype(self.dtype), _labels(self.long_name, self.units)
        return ArraySpec(self.name, dimensions, shape, dtype, self.fill_value, labels, block_shape)


def array_specs(
    analysis: Analysis,
    spans: Sequence[Span],
    growing_to: int | None = None,
    inner_pairs: int | None = None,
) -> list[ArraySpec]:
    """Describe every array of a store with these chunks.

    If the store will get more chunks, `growing_to` is the most samples that one of them may have.
    `inner_pairs` is the setting `store.inner_pairs`.
    """
    diagnostic, n_chunks = analysis.diagnostic, len(spans)
    longest = growing_to or max(span.n_samples for span in spans)
    units = diagnostic.analysed_units
    squared = _squared(units)
    power = f"{squared}/Hz"
    per_chunk, per_channel = (n_chunks,), (n_chunks, len(diagnostic.channels))
    not_evaluated, pending = ChannelFlag.NOT_EVALUATED.value, ChunkStatus.PENDING.value
    specs = [
        *_coordinates(analysis, spans),
        *_statistics(analysis, n_chunks, power, inner_pairs),
        _per_channel_shards(
            "auto_power", "frequency", (*per_channel, len(analysis.extent.frequencies)),
            np.dtype(np.float64), _labels("auto-power spectral density", power),
        ),
        *_signal(diagnostic, (*per_channel, longest)),
        _small_array("variance", per_channel, "f8", np.nan, _labels("windowed variance", squared)),
        _small_array("channel_flags", per_channel, "u2", not_evaluated, _flag_attributes()),
        _small_array("activity", per_chunk, "f8", np.nan, _labels("highest coherence found")),
        _small_array("n_segments", per_chunk, "i4", 0, _labels("STFT segments in the chunk")),
        _small_array("signal_crc32c", per_chunk, "u4", 0, _labels("CRC-32C of the valid samples")),
        _small_array("chunk_status", per_chunk, "i1", pending, _status_attributes()),
    ]  # fmt: skip
    if (dtype := analysis.preprocessed_dtype) is not None:
        quantity = "dT/T" if diagnostic.is_calibrated else "signal"
        labels = _labels(f"{quantity} after preprocessing", units)
        shape = (*per_channel, longest)
        specs.append(_per_channel_shards("preprocessed", "sample", shape, dtype, labels))
    n_samples = math.inf if growing_to else sum(span.n_samples for span in spans)
    if longest == BLOCK_SAMPLES and needs_sketches(len(diagnostic.channels), n_samples):
        shape, labels = (*per_channel, SKETCH_WIDTH), _labels("internal, for the search for modes")
        specs.append(_per_channel_shards(SKETCH, "sketch-column", shape, np.dtype("f4"), labels))
    if diagnostic.calibration is not None:
        specs += _calibration(diagnostic.calibration, diagnostic.units, per_channel)
    _check_statistic_names(analysis, specs)
    taken = {spec.name.casefold() for spec in specs}
    specs += [spec for spec in _coil_arrays(diagnostic) if spec.name not in taken]
    return list(map(_with_room_to_grow, specs)) if growing_to else specs


def time_rows(spans: Sequence[Span], sample_rate: float) -> dict[str, NDArray[Any]]:
    """Return these chunks' rows of the arrays that say when each chunk lies."""
    t_start = np.array([span.t_start for span in spans], np.float64)
    n_samples = np.array([span.n_samples for span in spans], np.int64)
    centre = t_start + (n_samples - 1) / (2 * sample_rate)
    return {"time": centre, "t_start": t_start, "n_samples": n_samples}


def optional_array_names() -> list[str]:
    """Name the arrays and groups that one store has and another may not."""
    ecei = ["volts_per_count", "dark_level", "dark_noise", "mean_level"]
    arrays = [*statistic_names(), "R", "z", "preprocessed", SKETCH, *ecei, GAIN, OFFSET]
    return [*arrays, TIMINGS, SLOW_VALUES]


def known_array(
    name: str, dimension: str, values: ArrayLike, long_name: str, units: str = "1"
) -> ArraySpec:
    """Describe an array of one dimension whose values are known before the run."""
    array = np.asarray(values)
    fill_value = {"f": np.nan, "T": ""}.get(array.dtype.kind, 0)  # "T" is text
    labels = _labels(long_name, units)
    return ArraySpec(
        name, (dimension,), array.shape, array.dtype, fill_value, labels, array.shape, values=array
    )


def _check_statistic_names(analysis: Analysis, specs: Sequence[ArraySpec]) -> None:
    """Refuse a statistic whose name another array has, or may have."""
    # Some file systems ignore letter case.
    names = Counter(spec.name.casefold() for spec in specs)
    names.update(name.casefold() for name in (*optional_array_names(), *_RESERVED_NAMES))
    for statistic in analysis.statistics:
        # A built-in statistic is among the optional arrays too.
        n_expected = 2 if statistic.name in statistic_names() else 1
        if names[statistic.name.casefold()] > n_expected:
            raise InputError(f"The name {statistic.name} is taken. Rename your statistic.")


def _labels(long_name: str, units: str = "1") -> dict[str, Any]:
    return {"long_name": long_name, "units": units}


def _squared(units: str) -> str:
    if units == "1":
        return "1"
    return f"{units}^2" if units.isalpha() else f"({units})^2"


def _flag_attributes() -> dict[str, Any]:
    return _labels("channel health; 0 is healthy") | {
        "flag_masks": [flag.value for flag in ChannelFlag],
        "flag_meanings": " ".join(flag.name.lower() for flag in ChannelFlag),
    }


def _status_attributes() -> dict[str, Any]:
    return _labels("state of the chunk") | {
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
        *_numeric_labels(analysis),
    ]


def _numeric_labels(analysis: Analysis) -> list[ArraySpec]:
    encoded = np.array([name.encode() for name in analysis.diagnostic.channels])
    letters = encoded.view(np.uint8).reshape(len(encoded), -1)
    names = known_array(CHANNEL_BYTES, "channel", letters, "name in UTF-8, padded with zeros")
    return [
        replace(names, dimensions=("channel", "name-byte")),
        known_array(REF_INDEX, "pair", analysis.ref.astype("i4"), "index of the reference channel"),
        known_array(CMP_INDEX, "pair", analysis.cmp.astype("i4"), "index of the compared channel"),
    ]


def _positions(diagnostic: Diagnostic) -> list[ArraySpec]:
    if diagnostic.positions is None:
        return []
    return [
        known_array("R", "channel", diagnostic.positions[0], "major radius", "m"),
        known_array("z", "channel", diagnostic.positions[1], "height", "m"),
    ]


def _signal(diagnostic: Diagnostic, shape: tuple[int, int, int]) -> list[ArraySpec]:
    """Describe `signal`, and if it holds a digitiser's counts, the arrays that scale them."""
    units, digitiser = diagnostic.units, diagnostic.digitiser
    if digitiser is None:
        labels = _labels("samples as received; valid up to n_samples", units)
        return [_per_channel_shards("signal", "sample", shape, diagnostic.dtype, labels)]
    labels = _labels(f"counts, to be scaled by {GAIN} and {OFFSET}; valid up to n_samples", "count")
    labels["scaled_type"] = diagnostic.dtype.name
    return [
        _per_channel_shards("signal", "sample", shape, digitiser.dtype, labels),
        known_array(GAIN, "channel", digitiser.gain, "value of one count of signal", units),
        known_array(OFFSET, "channel", digitiser.offset, "value at zero counts", units),
    ]


def _coil_arrays(diagnostic: Diagnostic) -> list[ArraySpec]:
    """Describe the arrays that mode numbers need, as far as the diagnostic has them."""
    per_channel = [
        ("phi", diagnostic.phi, "toroidal angle", "rad"),
        ("theta", diagnostic.theta, "poloidal angle", "rad"),
        ("channel_gain", diagnostic.gain, "gain; not applied to the samples or spectra", "1"),
    ]
    specs = [
        known_array(name, "channel", values, long_name, units)
        for name, values, long_name, units in per_channel
        if values is not None
    ]
    if (transfer := diagnostic.transfer) is None:
        return specs
    axis = "transfer_frequency"
    frequencies = known_array(axis, axis, transfer.frequencies, "frequency", "Hz")
    phases = known_array(
        "transfer_function_phase", "channel", transfer.phases, "phase of output over input", "rad"
    )
    return [*specs, frequencies, replace(phases, dimensions=("channel", axis))]


def _calibration(
    calibration: Calibration, signal_units: str, per_channel: tuple[int, int]
) -> list[ArraySpec]:
    units = "V" if calibration.has_dark_level else signal_units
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
        _small_array(
            "mean_level", per_channel, "f8", np.nan, _labels("mean above the dark level", units)
        ),
    ]


def _statistics(
    analysis: Analysis, n_chunks: int, power_units: str, inner_pairs: int | None
) -> list[ArraySpec]:
    """Describe the arrays of the pair statistics, in which each pair is a row."""
    if not analysis.statistics:
        return []
    extent, n_pairs = analysis.extent, len(analysis.ref)
    rows = [statistic.row_sizes(extent) for statistic in analysis.statistics]
    row_bytes = [
        math.prod(row.values()) * statistic.dtype.itemsize
        for statistic, row in zip(analysis.statistics, rows, strict=True)
    ]
    shard, inner = _divide_pairs(n_pairs, row_bytes, inner_pairs)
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


def _divide_pairs(n_pairs: int, row_bytes: list[int], inner_pairs: int | None) -> tuple[int, int]:
    """Return the number of pairs in a shard, and that in an inner chunk.

    `row_bytes` is what one pair takes in each statistic. All statistics divide the pairs alike,
    since they are computed together.
    """
    max_shard = min(_MAX_SHARD_PAIRS, max(1, _MAX_SHARD_SET_BYTES // sum(row_bytes)))
    max_inner = min(max_shard, inner_pairs or max(1, _INNER_BYTES // max(row_bytes)))
    inner = _even_part(n_pairs, max_inner)
    inner_chunks_per_shard = _even_part(math.ceil(n_pairs / inner), max_shard // inner)
    return inner * inner_chunks_per_shard, inner


def _statistic_attributes(
    statistic: Statistic, power_units: str, power_scale: float
) -> dict[str, Any]:
    attributes = _labels(statistic.long_name, statistic.units.replace("{power}", power_units))
    attributes["definition"] = statistic.definition
    if statistic.full_scale is not None:
        attributes |= {"scale_factor": statistic.full_scale / PACKED_MAX, "_FillValue": PACKED_NAN}
    elif statistic.is_power and power_scale != 1:
        attributes["scale_factor"] = power_scale
    return attributes


def _even_part(total: int, most: int) -> int:
    """Return the size of the fewest equal parts, none above `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))


def _per_channel_shards(
    name: str, axis: str, shape: tuple[int, int, int], dtype: np.dtype[Any], labels: dict[str, Any]
) -> ArraySpec:
    """Describe an array of (time, channel, `axis`), with one shard for each time chunk."""
    _, n_channels, length = shape
    inner = _even_part(n_channels, max(1, _INNER_BYTES // (length * dtype.itemsize)))
    block_shape = (1, inner * math.ceil(n_channels / inner), length)
    fill_value = np.nan if dtype.kind == "f" else 0
    dimensions = (*_TIME_AND_CHANNEL, axis)
    return ArraySpec(
        name, dimensions, shape, dtype, fill_value, labels, block_shape, (1, inner, length)
    )


def _small_array(
    name: str, shape: tuple[int, ...], dtype: str, fill_value: Any, labels: dict[str, Any]
) -> ArraySpec:
    """Describe one of the journal's arrays, which is of (time) or of (time, channel)."""
    block_shape = (min(shape[0], _small_block_rows(shape, np.dtype(dtype))), *shape[1:])
    dimensions = _TIME_AND_CHANNEL[: len(shape)]
    return ArraySpec(name, dimensions, shape, np.dtype(dtype), fill_value, labels, block_shape)


def _small_block_rows(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, _SMALL_BLOCK_BYTES // (math.prod(shape[1:]) * dtype.itemsize))


def _with_room_to_grow(spec: ArraySpec) -> ArraySpec:
    """Give a small array blocks of the full size, however few chunks the store has so far."""
    if spec.dimensions[0] != "time" or spec.inner_shape is not None:
        return spec
    return replace(spec, block_shape=(_small_block_rows(spec.shape, spec.dtype), *spec.shape[1:]))
