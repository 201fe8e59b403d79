"""Choosing what an export holds, whatever its format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from intershot._reader.dataset import make_dataset, pair_variables
from intershot._reader.shot import Shot
from intershot._reader.slips import span_slips, widening_slips
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices
from intershot.kernels.statistics import load_statistic
from intershot.pipelines.config.types import as_names
from intershot.pipelines.core.channels import find_channels
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.store.slow_values import Series, read_slow_values

# Every export has these results, whichever statistics it is asked for.
_PER_CHANNEL = ("auto_power", "variance", "channel_flags")
_NOT_IN_SUMMARY = ("variance", "channel_flags")
_COORDINATES = (
    "time", "t_start", "n_samples", "n_segments", "chunk_index", "frequency", "lag", "channel",
    "R", "z",
)  # fmt: skip


@dataclass(frozen=True)
class Selection:
    """The part of a store that is exported."""

    shot: Shot
    coordinates: dict[str, xr.Variable]
    """Each has one dimension. One that is named after its dimension is that dimension's axis."""
    results: dict[str, xr.Variable]
    """These are lazy, and are read only as they are written."""
    dtypes: dict[str, np.dtype[Any]]
    """Each result is written in this type."""
    slow_values: dict[str, Series]
    span: tuple[float, float]
    """These are the times of the first sample and of the end of the last, in s."""
    left_out: ChunkSet
    """These chunks lie in the selected time, but have no results."""
    slips: list[str]
    """These are warnings that the selection may not be what was meant."""

    @property
    def n_bytes(self) -> int:
        """The size of the results in the file."""
        return sum(
            result.size * self.dtypes[name].itemsize for name, result in self.results.items()
        )

    @property
    def provenance(self) -> dict[str, Any]:
        """The store's attributes, without those that name the store's own format."""
        attributes = self.shot.flat_attributes.items()
        return {key: value for key, value in attributes if key not in ("format", "format_version")}

    def __str__(self) -> str:
        n_chunks, n_pairs = len(self.coordinates["time"]), len(self.coordinates["pair"])
        names = ", ".join(name for name in self.results if name not in _NOT_IN_SUMMARY)
        summary = f"{names} for {n_chunks:,} chunks and {n_pairs:,} pairs"
        return f"{summary}, and slow values" if self.slow_values else summary


def select(
    shot: Shot,
    time: tuple[float, float] | None,
    pairs: Sequence[tuple[str, str]],
    statistics: str | None,
) -> Selection:
    """Select what --time, --pair and --statistics ask for. Each defaults to all that is stored."""
    view = View.whole(shot).narrowed(time=time)
    chunks = view.chunks
    ref, cmp = _find_pairs(shot, pairs) if pairs else shot.pairs
    rows = np.union1d(ref, cmp) if pairs else view.rows
    dataset = make_dataset(shot).isel(time=np.searchsorted(shot.finished, chunks), channel=rows)

    results = _choose_statistics(shot, pair_variables(view, chunks, ref, cmp), statistics)
    has_custom_statistic = bool(results.keys() & shot.store.custom_statistics)
    if has_custom_statistic and (shot.find_pairs(ref, cmp) < 0).any():
        raise InputError(
            "A statistic of your own is known only for the stored pairs, in their stored order. "
            "Choose those, or leave it out with --statistics."
        )
    dtypes = {name: _compact_dtype(shot, name) for name in results}
    for name in _PER_CHANNEL:
        results[name] = dataset.variables[name]
        dtypes[name] = dataset[name].dtype

    labels = [*_COORDINATES, *shot.diagnostic.angles]
    if shot.diagnostic.gain is not None:
        labels.append("channel_gain")
    coordinates = {name: dataset.variables[name] for name in labels if name in dataset.variables}
    pair_attributes = {"long_name": "pair", "units": "1"}
    coordinates["pair"] = xr.Variable("pair", np.arange(len(ref)), pair_attributes)
    for name, side in (("ref", ref), ("cmp", cmp)):
        coordinates[name] = xr.Variable("pair", shot.channels[side], shot.about(name))

    start, end = view.interval
    wanted = np.flatnonzero((shot.times >= start) & (shot.times <= end))
    left_out = ChunkSet.of(np.setdiff1d(wanted, chunks).tolist())
    span = float(shot.t_start[chunks[0]]), float(shot.t_end[chunks[-1]])
    slow_values = _slow_values_during(shot, span if time else (-math.inf, math.inf))
    slips = [*span_slips(view, "--time"), *widening_slips(view, "--time")]
    return Selection(shot, coordinates, results, dtypes, slow_values, span, left_out, slips)


def _find_pairs(shot: Shot, pairs: Sequence[tuple[str, str]]) -> tuple[Indices, Indices]:
    """Return the rows of each pair's two channels, in the order given and without repeats.

    Either side of a --pair may name several channels, and each is paired with all of the other's.
    """
    found: list[tuple[int, int]] = []
    channels = shot.diagnostic.channels
    for pair in pairs:
        refs, cmps = (
            find_channels([text] if text in channels else as_names(text), channels, "--pair")
            for text in pair
        )
        if not (refs and cmps):
            raise InputError("--pair takes two channels, such as --pair GT1203 GT1303.")
        found += [(ref, cmp) for ref in refs for cmp in cmps]
    ref, cmp = np.array(list(dict.fromkeys(found))).T
    return ref, cmp


def _choose_statistics(
    shot: Shot, offered: dict[str, xr.Variable], statistics: str | None
) -> dict[str, xr.Variable]:
    """Return the pair statistics that --statistics names in any letter case, or those stored."""
    names = shot.statistics if statistics is None else as_names(statistics.lower())
    if statistics is not None and not names:
        raise InputError(f"--statistics is empty. Choose among {', '.join(offered)}.")
    spellings = {name.lower(): name for name in offered}
    chosen = {}
    for name in names:
        if name in _PER_CHANNEL:
            continue
        if (spelling := spellings.get(name.lower())) is None:
            raise InputError(
                f"--statistics names '{name}', and {shot.store.path} offers "
                f"{', '.join(offered)}.{suggest(name, list(offered))}"
            )
        chosen[spelling] = offered[spelling]
    return chosen


def _compact_dtype(shot: Shot, name: str) -> np.dtype[Any]:
    """Return float32, unless the store holds float64, or a power whose scale needs more range."""
    is_scaled = shot.store.power_scale != 1
    if name in shot.statistics:
        stored = shot.store.dtype(name)
        is_wide = stored == np.float64 or (stored == np.float32 and is_scaled)
    else:
        is_wide = load_statistic(name).is_power and is_scaled
    return np.dtype("f8" if is_wide else "f4")


def _slow_values_during(shot: Shot, interval: tuple[float, float]) -> dict[str, Series]:
    """Return each source's readings in the interval, and the last before it, which still holds."""
    start, end = interval
    selected = {}
    for source, series in read_slow_values(shot.store.path).items():
        first = max(0, int(np.searchsorted(series.time, start, "right")) - 1)
        stop = int(np.searchsorted(series.time, end, "right"))
        if first < stop:
            selected[source] = Series(series.time[first:stop], series.value[first:stop])
    return selected
