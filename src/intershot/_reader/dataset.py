"""A shot as a lazy xarray Dataset."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from intershot._reader.chunk_spectra import chunk_spectra, read_statistic
from intershot._reader.flux import flux_coordinates, relabelled
from intershot._reader.lazy import lazy_variable
from intershot._reader.origin import bins_of, remember_origin, view_of
from intershot._reader.shot import MIXED_UNITS, Shot
from intershot._reader.view import View
from intershot.kernels.reference import concatenate
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.statistics import DEFAULT_STATISTICS, load_statistic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.schema import GAIN, NUMERIC_LABELS, OFFSET, SKETCH

_COORDINATES = ("time", "frequency", "lag", "channel", "ref", "cmp", "R", "z")
_MASKED = {"long_name": "whether the channel's results are hidden", "units": "1"}
_CHUNK = {"long_name": "index of the chunk in the store", "units": "1"}


def make_dataset(shot: Shot) -> xr.Dataset:
    """Present a shot's finished chunks. The large arrays are read only when they are indexed."""
    chunks = shot.finished
    variables = pair_variables(View.whole(shot), chunks, *shot.pairs)
    for name in shot.store.array_names:
        if name not in (*variables, SKETCH, GAIN, OFFSET, *NUMERIC_LABELS):
            variables[name] = _stored_variable(shot, name)
    variables["masked"] = xr.Variable(("time", "channel"), shot.is_masked[chunks], _MASKED)
    labels = (*_COORDINATES, *shot.diagnostic.angles)
    coordinates = {name: variables.pop(name) for name in labels if name in variables}
    coordinates["chunk_index"] = xr.Variable("time", chunks, _CHUNK)
    if (positions := shot.diagnostic.positions) is not None:
        flux = flux_coordinates(shot, "channel", positions)
        coordinates |= {name: flux[name] for name in flux if name not in variables}
    labelled = coordinates | shot.channel_labels(np.arange(len(shot.channels)))
    dataset = xr.Dataset(variables, labelled, shot.flat_attributes)
    remember_origin(dataset, shot)
    return dataset


def select(
    dataset: xr.Dataset, view: View, time: object, band: object, channels: object
) -> xr.Dataset:
    """Narrow `dataset` to `view`, along those axes whose argument is not None."""
    wanted: dict[str, Any] = {}
    if time is not None:
        wanted["time"] = np.isin(dataset["chunk_index"], view.chunks)
        dataset = relabelled(dataset, view.shot, view.shot.chunk_times(view.chunks))
    if band is not None:
        if (bins := bins_of(dataset, view)) is None:
            bins = np.rint(dataset["frequency"].to_numpy() / view.bin_width)
        wanted["frequency"] = np.isin(bins, view.bins)
        if not wanted["frequency"].any():
            raise InputError(f"The Dataset has no frequency in the band {band}.")
    if channels is not None:
        names = view.shot.channels[view.rows]
        wanted["channel"] = np.isin(dataset["channel"], names)
        wanted["pair"] = np.isin(dataset["ref"], names) & np.isin(dataset["cmp"], names)
    return dataset.isel({key: mask for key, mask in wanted.items() if key in dataset.dims})


def main_diagnostic_of(dataset: xr.Dataset) -> xr.Dataset:
    """Select the channels of one diagnostic, if the Dataset has several."""
    if "diagnostic" not in dataset.coords or "channel" not in dataset.dims:
        return dataset
    view = view_of(dataset).of_main_diagnostic()
    return dataset.isel(channel=np.isin(dataset["channel"], view.shot.channels[view.rows]))


def power_variable(
    view: View, chunks: Indices, rows: Indices, attributes: dict[str, Any]
) -> xr.Variable:
    """Make a lazy variable of some channels' auto-power, with the channels on the pair axis."""
    sizes = {"time": len(chunks), "pair": len(rows), "frequency": len(view.bins)}
    return lazy_variable(sizes, float, partial(_read_power, view, chunks, rows), attributes)


def pair_variables(
    view: View, chunks: Indices, ref: Indices, cmp: Indices
) -> dict[str, xr.Variable]:
    """Make lazy variables of the default statistics, stored or not, and of other stored ones."""
    shot = view.shot
    sizes = {"time": len(chunks), "pair": len(ref), "frequency": len(view.bins)}
    sizes["lag"] = len(shot.lags)
    variables = {}
    for name in dict.fromkeys([*DEFAULT_STATISTICS, *shot.statistics]):
        dimensions, attributes = _describe_statistic(shot, name)
        if attributes["units"] == MIXED_UNITS:
            attributes["units"] = shot.power_units(ref, cmp)
        read = partial(_read_statistic, view, name, chunks, ref, cmp)
        shape = {dimension: sizes[dimension] for dimension in dimensions}
        variables[name] = lazy_variable(shape, float, read, attributes)
    return variables


def _describe_statistic(shot: Shot, name: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Give a statistic's dimensions and attributes, from the store or else its declaration."""
    if name in shot.statistics:
        return tuple(shot.store.description(name)["dimension_names"]), shot.about(name)
    statistic = load_statistic(name)
    dimensions = ("time", "pair", statistic.axis) if statistic.axis else ("time", "pair")
    units = statistic.units.replace("{power}", shot.about("auto_power")["units"])
    return dimensions, {"long_name": statistic.long_name, "units": units}


def _stored_variable(shot: Shot, name: str) -> xr.Variable:
    """Make the variable of an array that is no pair statistic. Only small ones are read now."""
    description = shot.store.description(name)
    dimensions, chunks = description["dimension_names"], shot.finished
    in_memory: dict[str, Callable[[], NDArray[Any]]] = {
        "channel": lambda: shot.channels,
        "ref": lambda: shot.channels[shot.pairs[0]],
        "cmp": lambda: shot.channels[shot.pairs[1]],
        "channel_flags": lambda: shot.flags,
        "chunk_status": lambda: shot.statuses.astype(np.int8),
    }
    if name in in_memory or len(dimensions) == 1 or dimensions[0] != "time":
        values = in_memory[name]() if name in in_memory else shot.store.read(name)
        values = values[chunks] if dimensions[0] == "time" else values
        if name == "signal_crc32c":
            shot.check_rows(name, values, chunks)
        return xr.Variable(dimensions, values, shot.about(name))
    sizes = dict(zip(dimensions, description["shape"], strict=True)) | {"time": len(chunks)}
    read = partial(_read_channels, shot, name)
    dtype, attributes = description["data_type"], shot.about(name)
    if name == "signal" and GAIN in shot.store.array_names:
        dtype = shot.store.dtype(name)
        attributes = {"long_name": "samples; valid up to n_samples", "units": shot.diagnostic.units}
    return lazy_variable(sizes, dtype, read, attributes)


def _read_statistic(
    view: View,
    name: str,
    chunks: Indices,
    ref: Indices,
    cmp: Indices,
    times: Indices,
    pairs: Indices,
) -> Float64:
    return read_statistic(view, name, chunks[times], ref[pairs], cmp[pairs])


def _read_power(
    view: View, chunks: Indices, rows: Indices, times: Indices, places: Indices
) -> Float64:
    return concatenate(chunk_spectra(view, chunks[times], rows[places], rows[places])).ref_power


def _read_channels(shot: Shot, name: str, times: Indices, rows: Indices) -> NDArray[Any]:
    """Read (time, channel, ...) of an array. Results are NaN where a channel is masked."""
    chunks = shot.finished[times]
    if name == "auto_power" and not shot.holds(name, chunks).all():
        return concatenate(chunk_spectra(View.whole(shot), chunks, rows, rows)).ref_power
    if name in ("signal", "preprocessed", "auto_power"):
        values = shot.read(name, chunks, rows)
    else:
        shot.check_unchanged()
        values = shot.store.read(name, slice(chunks.min(), chunks.max() + 1))
        values = values[chunks - chunks.min()]
        shot.check_rows(name, values, chunks)
        values = values[:, rows]
    if name in ("preprocessed", "auto_power", "variance"):
        values[shot.is_masked[np.ix_(chunks, rows)]] = np.nan
    return np.asarray(values)
