"""What an export holds, whatever its format. Large arrays are read only as they are written."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from intershot._reader.dataset import make_dataset, pair_variables
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.config.types import as_names
from intershot.pipelines.core.channels import find_channels
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.store.slow_values import Series, read_slow_values

_PER_CHANNEL = ("auto_power", "variance", "channel_flags")
_LABELS = (
    "time", "t_start", "n_samples", "n_segments", "chunk_index", "frequency", "lag", "channel",
    "R", "z",
)  # fmt: skip


@dataclass(frozen=True)
class Selection:
    shot: Shot
    labels: dict[str, xr.Variable]
    """Each has one dimension. Those with a dimension's name are its axis."""
    results: dict[str, xr.Variable]
    dtypes: dict[str, np.dtype[Any]]
    """In which each result is written."""
    slow_values: dict[str, Series]
    span: tuple[float, float]
    """From the first sample to the end of the last, in s."""
    left_out: ChunkSet
    """The chunks in the selected time that have no results."""

    @property
    def n_bytes(self) -> int:
        return sum(it.size * self.dtypes[name].itemsize for name, it in self.results.items())

    @property
    def provenance(self) -> dict[str, Any]:
        """The store's attributes, with the nested ones as JSON."""
        return {
            key: json.dumps(value) if isinstance(value, dict) else value
            for key, value in self.shot.store.attributes.items()
            if key not in ("format", "format_version", "coordinates")
        }

    def __str__(self) -> str:
        n_chunks, n_pairs = len(self.labels["time"]), len(self.labels["pair"])
        names = ", ".join(name for name in self.results if name not in _PER_CHANNEL[1:])
        slow = ", and slow values" * bool(self.slow_values)
        return f"{names} for {n_chunks:,} chunks and {n_pairs:,} pairs{slow}"


def select(
    shot: Shot,
    time: tuple[float, float] | None,
    pairs: Sequence[tuple[str, str]],
    statistics: str | None,
) -> Selection:
    view = View.whole(shot).narrowed(time=time)
    chunks = view.chunks
    ref, cmp = _find_pairs(shot, pairs) if pairs else shot.pairs
    rows = np.union1d(ref, cmp) if pairs else view.rows
    dataset = make_dataset(shot).isel(time=np.searchsorted(shot.finished, chunks), channel=rows)

    offered = pair_variables(view, chunks, ref, cmp)
    names = shot.statistics if statistics is None else as_names(statistics.lower())
    if statistics is not None and not names:
        raise InputError(f"--statistics is empty. Choose among {', '.join(offered)}.")
    results = {}
    for name in (it for it in names if it not in _PER_CHANNEL):
        known = {other.lower(): other for other in offered}
        if name.lower() not in known:
            raise InputError(
                f"--statistics names '{name}', and {shot.store.path} offers "
                f"{', '.join(offered)}.{suggest(name, list(offered))}"
            )
        results[known[name.lower()]] = offered[known[name.lower()]]
    if results.keys() & shot.store.custom_statistics and (shot.find_pairs(ref, cmp) < 0).any():
        raise InputError(
            "A statistic of your own is known only for the stored pairs, in their stored order. "
            "Choose those, or leave it out with --statistics."
        )
    dtypes = {name: _compact_dtype(shot, name) for name in results}
    for name in _PER_CHANNEL:
        results[name], dtypes[name] = dataset.variables[name], dataset[name].dtype

    labels = {name: dataset.variables[name] for name in _LABELS if name in dataset.variables}
    labels["pair"] = xr.Variable("pair", np.arange(len(ref)), {"long_name": "pair", "units": "1"})
    for name, side in (("ref", ref), ("cmp", cmp)):
        labels[name] = xr.Variable("pair", shot.channels[side], shot.about(name))
    start, end = view.interval
    is_wanted = (shot.times >= start) & (shot.times <= end)
    left_out = ChunkSet.of(np.setdiff1d(np.flatnonzero(is_wanted), chunks).tolist())
    span = float(shot.t_start[chunks[0]]), float(shot.t_end[chunks[-1]])
    covered = span if time else (-math.inf, math.inf)
    slow = {name: _during(it, *covered) for name, it in read_slow_values(shot.store.path).items()}
    slow = {name: series for name, series in slow.items() if len(series.time)}
    return Selection(shot, labels, results, dtypes, slow, span, left_out)


def _find_pairs(shot: Shot, pairs: Sequence[tuple[str, str]]) -> tuple[Indices, Indices]:
    found: dict[tuple[int, int], None] = {}
    for sides in pairs:
        refs, cmps = (
            find_channels(as_names(it), shot.diagnostic.channels, "--pair") for it in sides
        )
        if not (refs and cmps):
            raise InputError("--pair takes two channels, such as --pair GT1203 GT1303.")
        found |= dict.fromkeys((ref, cmp) for ref in refs for cmp in cmps)
    ref, cmp = np.array(list(found)).T
    return ref, cmp


def _compact_dtype(shot: Shot, name: str) -> np.dtype[Any]:
    """float32 holds all that the store has, except where that needed more range."""
    is_scaled = name == "cross_power" and shot.store.power_scale != 1
    return np.dtype("f8" if is_scaled or name in shot.store.custom_statistics else "f4")


def _during(series: Series, start: float, end: float) -> Series:
    """With the last reading before `start`, which still holds then."""
    first = max(0, int(np.searchsorted(series.time, start, "right")) - 1)
    part = slice(first, int(np.searchsorted(series.time, end, "right")))
    return Series(series.time[part], series.value[part])
